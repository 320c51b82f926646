"""Chooses which points of a space to measure next. It knows nothing of GPUs."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from threadpoolctl import ThreadpoolController

from wgfarm.search.grid import Grid, Point, Row, Space, Value
from wgfarm.search.model import Forecast, Kernel, Odds, Sample, Trend

History = Sequence[tuple[Point, float | None]]

LARGEST_BATCH = 16
POOL = 1500
LEADERS = 6
MOST_EARLIER = 8

# The matrices are small: more threads than one only wait for each other.
_THREADS = ThreadpoolController()


def batch_size(tried: int) -> int:
    """Small while each result still changes the model a lot, then large enough to keep a device busy."""
    return min(max(tried, LARGEST_BATCH) // 2, LARGEST_BATCH)


class Search:
    """Bayesian optimisation in batches. A time of None is a failure.

    `valid` may be costly: it is asked only about points that are about to be proposed, once each. After
    `patience` refusals in a row the space counts as exhausted.

    Each history of `earlier` has its own time scale. Points outside the space are left out. Put the most
    relevant histories first, since only the first few count.
    """

    def __init__(
        self,
        space: Space,
        *,
        valid: Callable[[Point], bool],
        earlier: Sequence[History] = (),
        seed: int = 0,
        patience: int = 20_000,
    ) -> None:
        self._grid = grid = Grid(space)
        self.size = grid.size
        self._valid = valid
        self._rng = np.random.default_rng(seed)
        self._times: dict[Row, float | None] = {}
        self._closed: set[Row] = set()
        self._refused: list[Row] = []
        self._patience, self._refusals = patience, 0
        self._kernel = Kernel.prior(grid)
        known = (
            {row: time for point, time in history if (row := grid.row(point)) is not None}
            for history in earlier
        )
        useful = itertools.islice((times for times in known if any(times.values())), MOST_EARLIER)
        samples = [Sample.of(grid, times) for times in useful]
        with _THREADS.limit(limits=1):
            kernel = self._kernel.fitted(samples)
            self._trends = [Trend(kernel, sample) for sample in samples]

    def __contains__(self, point: Point) -> bool:
        return self._grid.row(point) is not None

    def ask(self, n: int) -> list[dict[str, Value]]:
        """Up to `n` new valid points, the most promising first. Fewer means that none are left."""
        with _THREADS.limit(limits=1):
            return [self._grid.point(row) for row in itertools.islice(self._proposals(), n)]

    def tell(self, point: Point, time: float | None) -> None:
        """The point need not have come from `ask`."""
        row = self._grid.row(point)
        if row is None:
            raise ValueError(f"{dict(point)} is not in the space")
        if time is not None and not 0 < time < math.inf:
            raise ValueError(f"a time must be positive and finite, not {time}")
        self._times[row] = time
        self._closed.add(row)

    def _proposals(self) -> Iterator[Row]:
        sample = Sample.of(self._grid, self._times)
        self._kernel = self._kernel.fitted([sample])
        while len(self._closed) < self.size and self._refusals < self._patience:
            if pool := self._pool(sample):
                yield from self._best_of(pool, sample)

    def _best_of(self, pool: list[Row], sample: Sample) -> Iterator[Row]:
        """The winners of earlier histories, then by expected gain."""
        rows = self._grid.stack(pool)
        forecast = Forecast(self._kernel, self._trends, sample, rows)
        odds = Odds(self._grid, list(self._times), self._refused, rows)
        winners = {tuple(trend.rows[0].tolist()) for trend in self._trends}
        head_start = np.array([1e3 * (row in winners) for row in pool])
        gains = forecast.gains()
        for _ in pool:
            i = int(np.argmax(head_start + gains * odds.chances()))
            head_start[i] = -np.inf
            self._closed.add(pool[i])
            accepted = self._valid(self._grid.point(pool[i]))
            odds.learn(i, accepted)
            if accepted:
                self._refusals = 0
                yield pool[i]
                forecast.assume(i)
                gains = forecast.gains()
            else:
                self._refused.append(pool[i])
                self._refusals += 1
                if self._refusals >= self._patience:
                    return

    def _pool(self, sample: Sample) -> list[Row]:
        """Rows not yet looked at: some from anywhere, and some near the best known."""
        grid, rng = self._grid, self._rng
        if self.size - len(self._closed) <= 2 * POOL:
            rows = rng.permutation(grid.stack(list(np.ndindex(grid.shape))))
        else:
            rows = grid.sample(rng, POOL)
            leaders = np.concatenate([sample.rows[:LEADERS], *(trend.rows[:2] for trend in self._trends)])
            if len(leaders):
                rows = np.concatenate([rows, grid.neighbours(leaders), grid.mutations(rng, leaders, POOL)])
        return [row for row in dict.fromkeys(map(tuple, rows.tolist())) if row not in self._closed]
