"""The edits that might carry out a move, from the shortest to a copy of the variant, which always can."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.moves import Move
from wgfarm.recommend.routing import Routing
from wgfarm.recommend.table import Table
from wgfarm_kernels.edits import (
    Copy,
    Demote,
    Edit,
    Guard,
    SetDefaults,
    SetPriority,
    SetThreshold,
    Undemote,
    draft_of,
    expressions,
)
from wgfarm_kernels.edits.draft import Value, copied_from, declared, derives
from wgfarm_kernels.profile import DEFAULT_LIMITS, RAISED_LIMITS

_THRESHOLD_FACTORS = (0.5, 2, 0.25, 4)


class Proposals:
    def __init__(self, judge: Judge, table: Table, edits: Edits, routing: Routing, move: Move) -> None:
        self._judge, self._table, self._move = judge, table, move
        self._draft = draft_of(judge.catalog.package, edits)
        self._guard = Guard(move.scope, tuple(condition.text for condition in move.conditions))
        self._name, values = table.settings[move.setting]
        self._variant = self._draft.variant(self._name)
        self._shared = declared(self._draft.json)
        current = self._shared | declared(self._variant)
        wanted = {**judge.catalog.planner.defaults(self._name), **dict(values)}
        read = judge.catalog.planner.tunables_read(self._name)
        self._values = {name: v for name, v in wanted.items() if name in read and v != current[name]}
        won = move.cells & ((move.time < routing.time) | routing.broken)
        displaced = Counter(pick.variant for pick in routing.picks(won))
        originals = {name for name, variant in self._draft.variants.items() if not copied_from(variant)}
        self._displaced = [name for name, _ in displaced.most_common(2) if name in originals - {self._name}]

    def short(self) -> Iterator[Edit]:
        """Edits of a line or two. They often reach more or fewer cases than the move."""
        if self._values and self._guard == Guard():
            if self._values.keys() <= self._shared.keys():
                yield SetDefaults(self._values)
            yield SetDefaults(self._values, self._name)
        yield from self._thresholds()
        if self._values:
            return
        if self._guard == Guard() and self._move.level is not None:
            yield SetPriority(self._name, self._priority(self._move.level))
        guard = Guard(self._move.scope, tuple(condition.infallible for condition in self._move.conditions))
        if "demoteWhen" in self._variant:
            yield Undemote(self._name, guard)
        for name in self._displaced:
            if self._draft.variant(name).get("priority", 0) >= self._variant.get("priority", 0):
                yield Demote(name, guard)

    def copies(self) -> Iterator[Edit]:
        level = self._move.level
        priority = None if level is None else self._priority(level)
        yield Copy(self._name, self._values, self._guard, priority, limits=self._limits())
        if level is not None and "demoteWhen" in self._variant:
            yield Copy(self._name, self._values, self._guard, priority, False, self._limits())

    def _thresholds(self) -> Iterator[Edit]:
        rivals = [self._variant, *map(self._draft.variant, self._displaced)]
        clauses = expressions.references([[v.get("when"), v.get("demoteWhen")] for v in rivals])
        routing = expressions.sources(derives(self._draft.json), clauses)
        in_templates = set().union(*map(self._draft.template_words, self._draft.variants.values()))
        scope = self._move.scope
        for name, default in self._shared.items():
            if name in in_templates or self._values.keys() - {name}:
                continue
            routes = expressions.tunable(name) in routing
            values = [self._values[name]] if self._values and (routes or not self._guard.shapes) else []
            if routes and self._move.level is not None:
                values += self._other_values(name, default)
            for value in dict.fromkeys(values):
                yield SetThreshold(name, value, scope) if scope else SetDefaults({name: value})

    def _other_values(self, name: str, default: Value) -> list[Value]:
        """A threshold needs no measurements of its own, as it only chooses among measured plans."""
        listed = self._judge.catalog.package.benches.tunable_space.get(name, ())
        scaled = [round(default * f) for f in _THRESHOLD_FACTORS] if type(default) is int else []
        return [value for value in listed or scaled if value != default]

    def _priority(self, level: float) -> int | float:
        """Above `level`, and below whatever is above it now."""
        others = (variant.get("priority", 0) for variant in self._draft.variants.values())
        above = min((priority for priority in others if priority > level), default=level + 32)
        middle = (level + above) / 2
        return math.floor(middle) if math.floor(middle) > level else middle

    def _limits(self) -> dict[str, int]:
        """If the setting is beyond some view's limits, the least of those under which it ran."""
        judge, index = self._judge, self._move.setting
        rows = judge.fleet.rows(self._move.scope)
        beyond = rows & self._table.over_limit[index].any(axis=1)
        fitting = np.flatnonzero(self._move.cells.any(axis=1) & ~beyond)
        if not beyond.any() or not len(fitting):
            return {}
        names = [name for name in RAISED_LIMITS if name.startswith("maxCompute")]
        least = {name: min(judge.fleet.views[i].profile.limits[name] for i in fitting) for name in names}
        return {name: value for name, value in least.items() if value > DEFAULT_LIMITS[name]}
