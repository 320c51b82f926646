"""Builds a short list of edits: mend what is broken, add the best next edit, drop what no longer pays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from wgfarm.recommend.fleet import Flags, Floats, Scope
from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.moves import LEAST_GAIN, Move, MoveFinder
from wgfarm.recommend.prediction import Missing
from wgfarm.recommend.proposals import Proposals
from wgfarm.recommend.routing import Routing, Row
from wgfarm.recommend.shapes import Condition
from wgfarm.recommend.table import Table
from wgfarm_kernels.edits import Copy, Devices, Edit, Exclude
from wgfarm_kernels.errors import PackageError

_MOST_STEPS = 200
_RUNNERS_UP = 3
# A short edit is judged in full if it makes this much of the move's gain on the view that gains most.
_PROMISE = 0.6


def price(edit: Edit) -> float:
    """The gain, on the devices it is for, that pays for an edit's lines."""
    return 2 * LEAST_GAIN if isinstance(edit, Copy) else LEAST_GAIN


@dataclass(frozen=True)
class _Electorate:
    """The views that an edit in `scope` is to help, and those that it may not slow at all."""

    scope: Scope
    voters: Flags
    spared: Flags
    share: float


class Search:
    """A `hopeful` search takes missing results for harmless ones, and notes in `wanted` what it lacks."""

    def __init__(self, judge: Judge, table: Table, conditions: Sequence[Condition], hopeful: bool) -> None:
        self._judge, self._table, self._hopeful = judge, table, hopeful
        self._finder = MoveFinder(judge, table, conditions, hopeful)
        self._routing = judge.original
        self._queues: dict[tuple[int, Scope], tuple[list[Row], list[Move]]] = {}
        self.edits: Edits = ()
        self.held_out: dict[Edit, float | None] = {}
        self.wanted: list[Missing] = []
        # Dawn's devices have the first say. Those that must share their answer get what is left.
        followers = judge.fleet.followers
        self._rounds = [
            self._electorates(~followers, followers & False),
            self._electorates(followers, ~followers),
        ]

    def run(self) -> "Search":
        for _ in range(_MOST_STEPS):
            if not (self._exclude() or self._add(0) or self._add(1) or self._drop()):
                break
        self.wanted = self._judge.objections(self.edits)[1] + self.wanted
        return self

    def _electorates(self, allowed: Flags, spared: Flags) -> list[_Electorate]:
        fleet = self._judge.fleet
        say = fleet.weights.sum(axis=1)
        voters = {scope: fleet.voters(scope) & allowed for scope in fleet.scopes()}
        return [
            _Electorate(scope, rows, spared, say[rows].sum() / (say.sum() or 1))
            for scope, rows in voters.items()
            if rows.any()
        ]

    def _trial(self, edits: Edits) -> Routing | None:
        """The selections under these edits, if they are safe and break no case that works now."""
        try:
            violations, missing = self._judge.objections(edits)
        except PackageError:
            return None
        if violations or (missing and not self._hopeful):
            return None
        routing = self._judge.route(edits)
        return None if (routing.broken & ~self._routing.broken).any() else routing.assuming(self._routing)

    def _exclude(self) -> bool:
        for edit in self._exclusions():
            if edit not in self.edits and (routing := self._trial((*self.edits, edit))):
                self.edits, self._routing = (*self.edits, edit), routing
                return True
        return False

    def _exclusions(self) -> Iterator[Exclude]:
        """For each selected variant that fails: its vendor if all of its architectures do, else each of those."""
        judge, fleet = self._judge, self._judge.fleet
        failing: dict[str, set[Devices]] = {}
        for view, row in zip(fleet.views, judge.original.rows, strict=True):
            for pick, standing, _ in row.readings:
                if pick and pick.entry.plan and standing == "broken":
                    failing.setdefault(pick.variant, set()).add(Devices.of(view.profile))
        for variant, kinds in failing.items():
            covered = np.zeros_like(fleet.own)
            for scope in filter(None, fleet.scopes()):
                rows = fleet.rows(scope)
                inside = {Devices.of(fleet.views[index].profile) for index in np.flatnonzero(rows)}
                if (
                    (inside <= kinds or scope in kinds)
                    and fleet.voters(scope).any()
                    and not covered[rows].all()
                ):
                    covered |= rows
                    yield Exclude(variant, scope)

    def _ceiling(self, electorate: _Electorate) -> Floats:
        return np.where(electorate.spared[:, None], self._routing.time, np.inf)

    def _queue(self, turn: int, electorate: _Electorate) -> list[Move]:
        """The moves not yet tried. They stand for as long as the scope's selections do."""
        scope, routing = electorate.scope, self._routing
        rows = [routing.rows[index] for index in np.flatnonzero(self._judge.fleet.rows(scope))]
        if (turn, scope) not in self._queues or self._queues[turn, scope][0] != rows:
            moves = self._finder.moves(routing, scope, electorate.voters, self._ceiling(electorate))
            self._queues[turn, scope] = rows, moves
        return self._queues[turn, scope][1]

    def _add(self, turn: int) -> bool:
        queues = [(electorate, self._queue(turn, electorate)) for electorate in self._rounds[turn]]
        while queues := [pair for pair in queues if pair[1]]:
            electorate, queue = max(queues, key=lambda pair: round(pair[1][0].score * pair[0].share, 9))
            move = queue.pop(0)
            if chosen := self._carry_out(move, electorate):
                edit, self._routing = chosen
                self.edits = (*self.edits, edit)
                self.held_out[edit] = move.held_out
                if self._hopeful and self._table.missing(move.setting, move.cells):
                    for rival in queue[:_RUNNERS_UP]:
                        self.wanted += self._table.missing(rival.setting, rival.cells)
                return True
        return False

    def _carry_out(self, move: Move, electorate: _Electorate) -> tuple[Edit, Routing] | None:
        """The edit for this move that gains most for its lines, by the judge's figures."""
        proposals = Proposals(self._judge, self._table, self.edits, self._routing, move)
        ballot = self._judge.ballot(self._routing, electorate.voters)
        hoped = (int((move.cells & self._routing.broken).sum()), ballot.merit(move.time)[0])
        best: tuple[tuple[int, float], Edit, Routing] | None = None
        for edit in [*self._promising(proposals, move, electorate), *proposals.copies()]:
            if best and isinstance(edit, Copy) and best[0] >= (hoped[0], hoped[1] - price(edit) - 1e-9):
                break
            routing = None if edit in self.edits else self._trial((*self.edits, edit))
            if routing is None or (routing.time > self._ceiling(electorate)).any():
                continue
            mended = int((self._routing.broken & ~routing.broken).sum())
            rank, worth = ballot.merit(routing.time)
            if mended or (worth >= price(edit) and self._is_real(routing, move, electorate)):
                net = (mended, rank - price(edit))
                best = (net, edit, routing) if best is None or net > best[0] else best
        return best[1:] if best else None

    def _promising(self, proposals: Proposals, move: Move, electorate: _Electorate) -> list[Edit]:
        """The two best short edits, by planning one view."""
        before = self._routing
        ballot = self._judge.ballot(before, electorate.voters)
        hoped = ballot.cell_gains(move.time).sum(axis=1) + (move.cells & before.broken).sum(axis=1)
        index = int(hoped.argmax())
        gains = {}
        for edit in dict.fromkeys(proposals.short()):
            try:
                row = Routing([self._judge.row(index, (*self.edits, edit))], len(self._judge.cases))
            except PackageError:
                continue
            time = before.time.copy()
            time[index] = row.time[0]
            too_slow = (
                time[index] > self._judge.original.time[index] * self._judge.options.slowest_ratio
            ) & (time[index] > before.time[index])
            mended = before.broken[index].sum() - row.broken.sum()
            if mended > 0 or not too_slow.any():
                gains[edit] = ballot.cell_gains(time).sum() + mended
        enough = min(_PROMISE * hoped[index], hoped[index]) - 1e-9
        return sorted((edit for edit in gains if gains[edit] >= enough), key=lambda edit: -gains[edit])[:2]

    def _is_real(self, routing: Routing, move: Move, electorate: _Electorate) -> bool:
        judge = self._judge
        if judge.sigmas(self._routing, routing, electorate.voters) < move.sigmas_needed:
            return False
        return (
            self._hopeful
            and self._routing.unknown.any()
            or any(change.verdict == "faster" for change in judge.changes(self._routing, routing))
        )

    def _drop(self) -> bool:
        """Remove an edit whose work later ones have taken over."""
        for edit in self.edits:
            rest = tuple(other for other in self.edits if other != edit)
            routing = None if isinstance(edit, Exclude) else self._trial(rest)
            if routing is None:
                continue
            # An edit stays for any kind of device that it helps, lest it be added again for that one.
            losses = (
                self._judge.ballot(routing, electorate.voters).merit(self._routing.time)[1]
                for electorates in self._rounds
                for electorate in electorates
            )
            if max(losses, default=0) < LEAST_GAIN:
                self.edits, self._routing = rest, routing
                return True
        return False
