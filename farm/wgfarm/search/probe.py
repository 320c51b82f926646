"""Learns what a variant's tunables do for one case and profile, by planning them."""

from collections.abc import Iterable, Sequence

from wgfarm.search.grid import Point, Space, Value, identity
from wgfarm_kernels.cases import Case
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.profile import Profile


class Probe:
    """A point need only name the values that differ from the variant's defaults."""

    def __init__(self, planner: Planner, case: Case, profile: Profile, variant: str) -> None:
        self._planner, self._case, self._profile = planner, case, profile
        self.variant = variant
        self.defaults = planner.defaults(variant)
        self.names = sorted(planner.tunables_read(variant) - case.tunables.keys())
        self._seen: dict[frozenset[object], Candidate | None] = {}

    def at(self, point: Point) -> Candidate | None:
        """None if not eligible. Values that the package cannot digest are no fault of the package."""
        key = frozenset((name, identity(value)) for name, value in point.items())
        if key not in self._seen:
            try:
                self._seen[key] = self._planner.candidate(self._case, self._profile, self.variant, point)
            except PackageError:
                self._seen[key] = None
        return self._seen[key]

    def plan(self, point: Point) -> str | None:
        """The plan's hash, if there is a plan."""
        candidate = self.at(point)
        return candidate.plan.hash if candidate and candidate.plan else None

    def first_planned(self, points: Iterable[Point]) -> Point | None:
        return next(filter(self.plan, points), None)

    def contexts(self, base: Point, space: Space) -> list[Point]:
        """`base`, and `base` with each tunable at its ends, and at the ends of what can be planned.

        A value that does nothing at `base`, or is refused there, may be useful beside one of these.
        """
        found = [base]
        for name, values in space.items():
            moves = [{**base, name: value} for value in in_order(values)]
            for move in (moves[0], moves[-1], self.first_planned(moves), self.first_planned(moves[::-1])):
                if move and move not in found:
                    found.append(move)
        return found

    def adds_plan(self, name: str, value: Value, others: Sequence[Value], contexts: Sequence[Point]) -> bool:
        """Whether, in some context, `value` gives a plan that none of `others` gives."""
        return any(
            (plan := self.plan({**context, name: value}))
            and all(plan != self.plan({**context, name: other}) for other in others)
            for context in contexts
        )


def in_order(values: Iterable[Value]) -> list[Value]:
    """Numbers from the lowest, then texts."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))
