"""One step of the search: from a list of edits to the list with the best next edit, by the judge's figures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from wgfarm.recommend.fleet import Flags, Floats, Scope
from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.moves import CONDITION_PRICE, LEAST_GAIN, Move, MoveFinder
from wgfarm.recommend.prediction import Missing
from wgfarm.recommend.proposals import Proposals
from wgfarm.recommend.routing import Routing, Row
from wgfarm.recommend.shapes import Condition
from wgfarm.recommend.table import Table
from wgfarm_kernels.edits import Copy, Edit
from wgfarm_kernels.errors import PackageError

_RUNNERS_UP = 3
# A short edit is judged in full if it makes this much of the move's gain on the view that gains most.
_PROMISE = 0.6


def price(edit: Edit) -> float:
    """The gain, on the devices it is for, that pays for an edit's lines."""
    return LEAST_GAIN * (2 if isinstance(edit, Copy) else 1) + CONDITION_PRICE * len(edit.reach.shapes)


@dataclass(frozen=True, eq=False)
class Electorate:
    """The views that an edit in `scope` is to help, and those that it may not slow at all."""

    scope: Scope
    voters: Flags
    spared: Flags
    share: float

    def ceiling(self, routing: Routing) -> Floats:
        return np.where(self.spared[:, None], routing.time, np.inf)


@dataclass(frozen=True)
class State:
    edits: Edits
    routing: Routing


@dataclass(frozen=True)
class Step:
    """`rivals` are the results that the runners-up to this step's last edit lack."""

    state: State
    electorate: Electorate
    held_out: float | None
    rivals: list[Missing] = field(default_factory=list)


class Stepper:
    """A `hopeful` one takes a missing result for a harmless one."""

    def __init__(self, judge: Judge, table: Table, conditions: Sequence[Condition], hopeful: bool) -> None:
        self._judge, self._table, self._hopeful = judge, table, hopeful
        self._finder = MoveFinder(judge, table, conditions, hopeful)
        self._queues: dict[tuple[Electorate, tuple[Row, ...]], list[Move]] = {}

    def trial(self, edits: Edits, now: State) -> State | None:
        """These edits, if they are safe and break no case that works now."""
        try:
            violations, missing = self._judge.objections(edits)
        except PackageError:
            return None
        if violations or (missing and not self._hopeful):
            return None
        routing = self._judge.route(edits)
        if (routing.broken & ~now.routing.broken).any():
            return None
        return State(edits, routing.assuming(now.routing))

    def step(self, now: State, electorates: Sequence[Electorate]) -> Step | None:
        queues = [(electorate, self._queue(now.routing, electorate)) for electorate in electorates]
        while queues := [pair for pair in queues if pair[1]]:
            electorate, queue = max(queues, key=lambda pair: round(pair[1][0].score * pair[0].share, 9))
            move = queue[0]
            if state := self._carry_out(now, move, electorate):
                blocked = self._table.missing(move.setting, move.cells)
                rivals = queue[1 : 1 + _RUNNERS_UP] if blocked else []
                wanted = [m for rival in rivals for m in self._table.missing(rival.setting, rival.cells)]
                return Step(state, electorate, move.held_out, wanted)
            queue.pop(0)
        return None

    def _queue(self, routing: Routing, electorate: Electorate) -> list[Move]:
        """The moves that have not failed yet. They stand for as long as the scope's selections do."""
        scope = electorate.scope
        key = (
            electorate,
            tuple(routing.rows[index] for index in np.flatnonzero(self._judge.fleet.rows(scope)).tolist()),
        )
        if key not in self._queues:
            self._queues[key] = self._finder.moves(
                routing, scope, electorate.voters, electorate.ceiling(routing)
            )
        return self._queues[key]

    def _carry_out(self, now: State, move: Move, electorate: Electorate) -> State | None:
        """With the edit for this move that gains most for its lines."""
        before = now.routing
        proposals = Proposals(self._judge, self._table, now.edits, before, move)
        ballot = self._judge.ballot(before, electorate.voters)
        mendable, hoped = int((move.cells & before.broken).sum()), ballot.merit(move.time)[0]
        best: tuple[tuple[int, float], State] | None = None
        for edit in [*self._promising(now, proposals, move, electorate), *proposals.copies()]:
            if best and isinstance(edit, Copy) and best[0] >= (mendable, hoped - price(edit) - 1e-9):
                break
            state = None if edit in now.edits else self.trial((*now.edits, edit), now)
            if state is None or (state.routing.time > electorate.ceiling(before)).any():
                continue
            after = state.routing
            mended = int((before.broken & ~after.broken).sum())
            rank, worth = ballot.merit(after.time)
            real = self._judge.sigmas(before, after, electorate.voters) >= move.sigmas_needed
            if mended or (worth >= price(edit) and real and before.is_beaten(after, electorate.voters)):
                net = (mended, rank - price(edit))
                best = (net, state) if best is None or net > best[0] else best
        return best[1] if best else None

    def _promising(self, now: State, proposals: Proposals, move: Move, electorate: Electorate) -> list[Edit]:
        """The two best short edits, by planning one view."""
        judge, before = self._judge, now.routing
        ballot = judge.ballot(before, electorate.voters)
        hoped = ballot.cell_gains(move.time).sum(axis=1) + (move.cells & before.broken).sum(axis=1)
        index = int(hoped.argmax())
        slowest = np.fmax(judge.original.time[index] * judge.options.slowest_ratio, before.time[index])
        gains = {}
        for edit in dict.fromkeys(proposals.short()):
            try:
                row = Routing([judge.row(index, (*now.edits, edit))], len(judge.cases))
            except PackageError:
                continue
            time = before.time.copy()
            time[index] = row.time[0]
            mended = before.broken[index].sum() - row.broken.sum()
            if mended > 0 or not (time[index] > slowest).any():
                gains[edit] = ballot.cell_gains(time).sum() + mended
        enough = min(_PROMISE * hoped[index], hoped[index]) - 1e-9
        return sorted((edit for edit in gains if gains[edit] >= enough), key=lambda edit: -gains[edit])[:2]
