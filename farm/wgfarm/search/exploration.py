"""Shares a budget of evaluations among the variants of one case on one device."""

import functools
import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence

from wgfarm.search.grid import Grid, Point, Row, Space, distinct
from wgfarm.search.guided import LARGEST_BATCH, History, Search, batch_size
from wgfarm.search.probe import Probe
from wgfarm_kernels.cases import Case
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.profile import Profile

GAIN = 0.99  # A time below this share of a variant's best counts as progress.
PATIENCE_PER_AXIS = 10  # Guided evaluations without progress, for each tunable, that end a variant's search.
MOST_REFUSALS = 500  # Points in a row without a new plan after which a variant counts as exhausted.


def _points(axes: Space) -> Iterator[Point]:
    return (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))


def _count(axes: Space) -> int:
    return math.prod(map(len, axes.values()))


class _Contender:
    """One variant: the part of the space that it reads, and how it has done."""

    def __init__(self, probe: Probe, space: Space, earlier: Sequence[History]) -> None:
        self.probe = probe
        self.axes = {name: space[name] for name in probe.names if name in space}
        self.defaults = {name: probe.defaults[name] for name in self.axes if name in probe.defaults}
        self.best = math.inf
        self._visited: set[Row] = set()
        self._grid = Grid(self.axes)
        self._earlier = earlier
        self._results: list[tuple[Point, float | None]] = []
        self._search: Search | None = None
        self._stale = 0
        self._exhausted = self.barren = False

    def narrow(self) -> None:
        """Holds still each tunable that only routes, and gives up a variant for which no point is found."""
        rng = random.Random(0)
        moves = ({**self.defaults, name: value} for name, values in self.axes.items() for value in values)
        draws = ({n: rng.choice(v) for n, v in self.axes.items()} for _ in range(MOST_REFUSALS))
        base = self.probe.first_planned(itertools.chain([self.defaults], moves, draws))
        if base is None:
            self.barren = True
            return
        contexts = self.probe.contexts(base, self.axes)
        for name, values in self.axes.items():
            held = [base[name]] if name in base else []
            if held and not any(self.probe.adds_plan(name, value, held, contexts) for value in values):
                self.axes[name] = held
        self._grid = Grid(self.axes)

    def part(self, declared: Space) -> Space:
        """The declared values on its axes. Other tunables stay at their defaults."""
        shared = {n: [v for v in values if v in declared.get(n, ())] for n, values in self.axes.items()}
        return {name: values for name, values in shared.items() if values}

    @property
    def unseen(self) -> int:
        return 0 if self.barren else self._grid.size - len(self._visited)

    def visit(self, point: Point) -> Candidate | None:
        point = {**self.defaults, **point}
        if (row := self._grid.row(point)) is not None:
            self._visited.add(row)
        return self.probe.at(point)

    def promise(self, best: float) -> float:
        """Above 1 if it may still beat `best`. What tuning may yet gain shrinks with each evaluation."""
        free = sum(len(values) > 1 for values in self.axes.values())
        if self.barren or self._exhausted or self._stale >= max(PATIENCE_PER_AXIS * free, LARGEST_BATCH):
            return 0
        headroom = 1 + 12 / (len(self._results) + 2)
        if self.best == math.inf:
            return headroom if self._stale < LARGEST_BATCH else 0
        return headroom * best / self.best

    def search(self, room: int, take: Callable[[Point], bool]) -> None:
        """Offers `take` the most promising points until it has accepted a batch."""
        if self._search is None:
            earlier = [[({**self.defaults, **p}, time) for p, time in each] for each in self._earlier]
            held = {name: values[0] for name, values in self.axes.items() if len(values) == 1}
            free = {name: values for name, values in self.axes.items() if name not in held}
            self._search = Search(
                free, valid=lambda point: take({**held, **point}), earlier=earlier, patience=MOST_REFUSALS
            )
        for point, time in self._results:
            if point in self._search:
                self._search.tell(point, time)
        wanted = min(room, batch_size(len(self._results)))
        self._exhausted = len(self._search.ask(wanted)) < wanted

    def record(self, point: Point, time: float | None) -> None:
        self._results.append(({**self.defaults, **point}, time))
        if time is not None and time < GAIN * self.best:
            self._stale = 0
        elif self._search is not None:
            self._stale += 1
        self.best = min(self.best, time or math.inf)


class Exploration:
    """Call `ask`, measure the batch, `tell` each result, and repeat until a batch is empty.

    `space` overlays the declared space. Each variant's defaults come first. Then comes the whole space if
    it fits `evaluations`; else the declared part if that fits, and up to `evaluations` guided candidates.
    Every candidate asked for has a plan, and no two have the same.
    """

    def __init__(
        self,
        planner: Planner,
        case: Case,
        profile: Profile,
        space: Space,
        earlier: Mapping[str, Sequence[History]],
        evaluations: int,
    ) -> None:
        selected = planner.select(case, profile)
        declared = planner.package.space(case)
        space = {name: distinct(values) for name, values in {**declared, **space}.items() if values}
        variants = sorted(planner.variants, key=lambda name: not (selected and name == selected.variant))
        self._contenders = {
            name: _Contender(Probe(planner, case, profile, name), space, earlier.get(name, ()))
            for name in variants
        }
        self._asked: set[str] = set()
        self._told: set[str] = set()
        self._batch: list[Candidate] = []
        contenders = self._contenders.values()
        if self.size > evaluations:
            for contender in contenders:
                contender.narrow()
        fits = self.size <= evaluations
        self._left = 0 if fits else evaluations
        sweeps = [(c, c.axes if fits else c.part(declared)) for c in contenders if not c.barren]
        if sum(_count(axes) for _, axes in sweeps) > evaluations:
            sweeps = []
        self._listed = itertools.chain(
            ((c, c.defaults) for c in contenders), ((c, p) for c, axes in sweeps for p in _points(axes))
        )

    @property
    def tried(self) -> int:
        """The distinct plans with a result."""
        return len(self._told)

    @property
    def size(self) -> int:
        """At most this many distinct plans exist. It falls as points turn out to add none."""
        return len(self._asked) + sum(contender.unseen for contender in self._contenders.values())

    def ask(self) -> list[Candidate]:
        self._batch = []
        for contender, point in self._listed:
            if self._take(contender, point) and len(self._batch) == LARGEST_BATCH:
                break
        while not self._batch and self._left:
            best = min((contender.best for contender in self._contenders.values()), default=math.inf)
            leader = max(self._contenders.values(), key=lambda contender: contender.promise(best))
            if leader.promise(best) <= 1:
                break
            leader.search(self._left, functools.partial(self._take, leader))
            self._left -= len(self._batch)
        return self._batch

    def tell(self, candidate: Candidate, time: float | None) -> None:
        """`time` is None for a candidate that failed, or that cannot count as the best."""
        if candidate.plan and candidate.plan.hash not in self._told:
            self._asked.add(candidate.plan.hash)
            self._told.add(candidate.plan.hash)
            self._contenders[candidate.variant].record(candidate.tunables, time or None)

    def _take(self, contender: _Contender, point: Point) -> bool:
        """Adds the point to the batch if it gives a new plan."""
        candidate = contender.visit(point)
        if candidate is None or candidate.plan is None or candidate.plan.hash in self._asked:
            return False
        self._asked.add(candidate.plan.hash)
        self._batch.append(candidate)
        return True
