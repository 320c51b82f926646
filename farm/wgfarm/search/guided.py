"""Chooses which points of a space to measure next. It knows nothing of GPUs."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from wgfarm.search.grid import Grid, Point, Row, Rows, Value
from wgfarm.search.model import Forecast, Kernel, Sample, Trend

History = Sequence[tuple[Point, float | None]]

BATCH = 8
POOL = 1500
LEADERS = 6
MOST_EARLIER = 8
INHERIT = 1


class Search:
    """Bayesian optimisation in batches.

    `valid` may be costly: it is asked only about points that are about to be proposed, once each.
    Each history of `earlier` has its own time scale. A time of None is a failure.
    """

    def __init__(
        self,
        space: Mapping[str, Sequence[Value]],
        *,
        valid: Callable[[Point], bool],
        earlier: Sequence[History] = (),
        seed: int = 0,
    ) -> None:
        self._grid = grid = Grid(space)
        self.size = grid.size
        self._valid = valid
        self._rng = np.random.default_rng(seed)
        self._times: dict[Row, float | None] = {}
        self._closed: set[Row] = set()
        self.refused = 0
        known = [
            {row: time for point, time in history if (row := grid.row(point)) is not None}
            for history in earlier
        ]
        samples = [Sample.of(grid, times) for times in known if any(times.values())][:MOST_EARLIER]
        self._prior = self._kernel = Kernel(grid).fitted(samples, Kernel(grid))
        self._trends = [Trend(self._prior, sample) for sample in samples]
        if not INHERIT:
            self._prior = self._kernel = Kernel(grid)

    def tell(self, point: Point, time: float | None) -> None:
        row = self._grid.row(point)
        if row is None:
            raise ValueError(f"{dict(point)} is not in the space")
        if time is not None and not 0 < time < math.inf:
            raise ValueError(f"{time} is not a time")
        self._times[row] = time
        self._closed.add(row)

    def ask(self, n: int) -> list[dict[str, Value]]:
        """Up to `n` new valid points, the most promising first."""
        return [self._grid.point(row) for row in itertools.islice(self._proposals(), n)]

    def _admit(self, row: Row) -> bool:
        self._closed.add(row)
        return self._valid(self._grid.point(row))

    def _proposals(self) -> Iterator[Row]:
        sample = (
            Sample.of(self._grid, self._times) if self._times else Sample(self._grid.stack([]), np.empty(0))
        )
        self._kernel = self._kernel.fitted([sample], self._prior)
        pool = self._pool(sample)
        if not pool:
            return
        forecast = Forecast(self._kernel, self._trends, sample, self._grid.stack(pool))
        winners = {tuple(trend.rows[0].tolist()) for trend in self._trends}
        first = np.array([row in winners for row in pool])
        left = np.ones(len(pool), bool)
        gains = forecast.gains()
        while left.any():
            i = int(np.argmax(np.where(left, gains + 1e3 * first, -1)))
            left[i] = False
            if self._admit(pool[i]):
                yield pool[i]
                forecast.assume(i)
                gains = forecast.gains()

    def _pool(self, sample: Sample) -> list[Row]:
        grid, rng = self._grid, self._rng
        leaders = np.concatenate([sample.rows[:LEADERS], *(trend.rows[:2] for trend in self._trends)])
        blocks = [grid.sample(rng, POOL)]
        if len(leaders):
            blocks += [grid.neighbours(leaders), grid.mutations(rng, leaders, POOL)]
        rows = dict.fromkeys(map(tuple, np.concatenate(blocks).tolist()))
        return [row for row in rows if row not in self._closed]
