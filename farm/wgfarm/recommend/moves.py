"""Finds, on the table, where handing some cells to one setting would pay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from wgfarm.recommend.fleet import Flags, Floats, Scope
from wgfarm.recommend.judge import Judge
from wgfarm.recommend.routing import Routing
from wgfarm.recommend.scoring import Ballot, sigmas_needed
from wgfarm.recommend.shapes import Condition
from wgfarm.recommend.table import Table

LEAST_GAIN = 0.0025
CONDITION_PRICE = 0.0005
# Scores are gains, which are well under 10, plus these.
_MENDED, _FORBIDDEN = 10.0, -1e6
_BEAM = 8
# A condition that fits the measured cases may not fit others, so general rules go first, as the fallback.
_TRUST = 0.7
_MOVES = 6


@dataclass(frozen=True)
class Move:
    """A setting takes the `cells` in a scope where the conditions hold and it is eligible.

    It displaces selections of priority `level` or less; with None, only those of its own variant.
    `held_out` is the gain on cases left out one at a time while the rule was chosen again.
    """

    setting: int
    scope: Scope
    conditions: tuple[Condition, ...]
    level: float | None
    cells: Flags
    time: Floats
    score: float
    held_out: float | None
    sigmas_needed: float


@dataclass(frozen=True)
class _Level:
    """What each setting would gain on each case, as it is and with what is forbidden marked."""

    level: float | None
    takes: Flags
    gains: Floats
    scores: Floats
    mends: Floats


class MoveFinder:
    """`voters` are the views whose gain counts, and no cell may take longer than its `ceiling`.

    A `hopeful` finder takes a missing result for a harmless one.
    """

    def __init__(self, judge: Judge, table: Table, conditions: Sequence[Condition], hopeful: bool) -> None:
        self._judge, self._table, self._conditions = judge, table, conditions
        self._masks = np.array([c.holds for c in conditions], dtype=float)
        self._barred = table.blocked if hopeful else table.blocked | table.pending
        self._variants = np.array([setting.variant for setting in table.settings])
        self._scopes = len(judge.fleet.scopes())

    def moves(self, routing: Routing, scope: Scope, voters: Flags, ceiling: Floats) -> list[Move]:
        """The best few, best first. Each is worth an edit, clear of noise, and gains on held-out cases."""
        judge, table = self._judge, self._table
        if not table.settings:
            return []
        rows = judge.fleet.rows(scope)
        weights = (judge.fleet.weights * voters[:, None])[rows]
        ballot = Ballot(judge.options.objective, routing.time[rows], judge.best[rows], weights)
        whole = judge.ballot(routing, voters)
        drafts = [
            (score, setting, conditions, level)
            for level in self._levels(routing, rows, ballot, ceiling[rows], voters[rows])
            for score, setting, conditions in self._drafts(level, ballot, rows)
        ]
        drafts.sort(key=lambda draft: -round(draft[0] * _TRUST ** len(draft[2]), 9))
        found: dict[bytes, Move] = {}
        for _, setting, conditions, level in drafts:
            cells = np.zeros_like(routing.broken)
            cells[rows] = reduce(np.logical_and, (c.holds for c in conditions), level.takes[setting])
            time = np.where(cells & np.isfinite(table.time[setting]), table.time[setting], routing.time)
            mended = 0 if conditions else level.mends[setting].sum()
            rank, worth = whole.merit(time)
            price = CONDITION_PRICE * len(conditions)
            tries = len(table.settings) * self._scopes * max(len(self._conditions), 1) ** len(conditions)
            needed, held_out = sigmas_needed(tries), None
            if not mended:
                sigmas = whole.sigmas(time, routing.error, table.error[setting], judge.same_device)
                if worth < LEAST_GAIN + price or sigmas < needed:
                    continue
                if conditions and (held_out := _held_out(level, conditions)) <= 0:
                    continue
            score = _MENDED * mended + rank * _TRUST ** len(conditions) - price
            move = Move(setting, scope, conditions, level.level, cells, time, score, held_out, needed)
            found.setdefault(time.tobytes() + table.pending[setting][cells].tobytes(), move)
            if len(found) == _MOVES and not ballot.minimax:
                break
        return sorted(found.values(), key=lambda move: -round(move.score, 9))[:_MOVES]

    def _levels(
        self, routing: Routing, rows: Flags, ballot: Ballot, ceiling: Floats, voters: Flags
    ) -> Iterator[_Level]:
        table = self._table
        time, usable, broken = table.time[:, rows], table.usable[:, rows], table.broken[:, rows]
        barred = self._barred[:, rows] | (time > ceiling) | (broken & ~routing.broken[rows])
        mends = routing.broken[rows] & ~broken & voters[:, None] & self._judge.fleet.unpinned
        gains = ballot.cell_gains(time)
        levels = routing.level[rows]
        selected = np.array(
            [
                [r.pick.variant if r.pick else "" for r in routing.rows[i].readings]
                for i in np.flatnonzero(rows).tolist()
            ]
        )
        for level in [None, *(np.unique(levels[np.isfinite(levels)]).tolist() or [0.0])]:
            takes = usable & (selected == self._variants[:, None, None] if level is None else levels <= level)
            by_case = (gains * takes).sum(axis=1)
            scores = by_case + _FORBIDDEN * (takes & barred).any(axis=1)
            yield _Level(level, takes, by_case, scores, (takes & mends).sum(axis=1))

    def _drafts(
        self, level: _Level, ballot: Ballot, rows: Flags
    ) -> Iterator[tuple[float, int, tuple[Condition, ...]]]:
        """Promising rules of no, one and two conditions, with rough scores."""
        totals = level.scores.sum(axis=1) + _MENDED * level.mends.sum(axis=1)
        yield from ((totals[setting], setting, ()) for setting in _top(totals))
        if ballot.minimax:
            worst = ballot.worst_gain(np.where(level.takes, self._table.time[:, rows], np.nan))
            worst[totals < _FORBIDDEN / 2] = 0
            yield from ((worst[setting], setting, ()) for setting in _top(worst + totals / 1e6))
        if not self._conditions:
            return
        masks, conditions = self._masks, self._conditions
        wins = (level.scores > 0).astype(float)
        hopes = np.maximum(level.scores, 0).sum(axis=1) * (wins.sum(axis=1) > 1)
        single = np.where(wins @ masks.T > 1, level.scores @ masks.T - CONDITION_PRICE, 0)
        pairs = {(setting, int(single[setting].argmax())) for setting in _top(single.max(axis=1))}
        pairs |= {(int(single[:, index].argmax()), index) for index in _top(single.max(axis=0))}
        yield from ((single[s, index], s, (conditions[index],)) for s, index in sorted(pairs))
        for setting in _top(hopes, 2 * _BEAM):
            scores = level.scores[setting]
            # The first condition may let in a few losses, for the second to cut off.
            firsts = _top(masks @ np.maximum(scores, -hopes[setting] / len(scores)), 2 * _BEAM)
            double = np.where(
                (masks[firsts] * wins[setting]) @ masks.T > 1, (masks[firsts] * scores) @ masks.T, 0
            )
            for place in _top(double.ravel(), 1):
                first, second = divmod(place, len(conditions))
                both = (conditions[firsts[first]], conditions[second])
                yield double[first, second] - 2 * CONDITION_PRICE, setting, both


def _top(scores: Floats, count: int = _BEAM) -> list[int]:
    """The places of the highest positive scores; of equal ones, the first."""
    order = np.argsort(-scores.round(9), kind="stable")[:count]
    return [place for place in order.tolist() if scores[place] > 0]


def _held_out(level: _Level, conditions: Sequence[Condition]) -> float:
    """Leave out each case in turn, choose setting and thresholds again, and sum what the case gains."""
    masks = conditions[0].nearby
    for other in conditions[1:]:
        masks = (masks[:, None] & other.nearby).reshape(-1, masks.shape[1])
    scores = level.scores @ masks.T
    total = 0.0
    for case in np.flatnonzero(level.gains.any(axis=0) & masks.any(axis=0)):
        without = scores - np.outer(level.scores[:, case], masks[:, case])
        if without.max() > 1e-9:
            settings, rules = np.nonzero(without >= without.max() - 1e-9)
            total += float(np.mean(level.gains[settings, case] * masks[rules, case]))
    return total
