"""A Gaussian process over a grid, on SciPy's linear algebra and optimiser.

A score is a level, a slope along each scale, a mix of what earlier samples showed, and a smooth rest.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize, special

from wgfarm.search.grid import Floats, Grid, Row, Rows

MOST_ROWS = 192  # Bounds the time of a fit, which grows with the cube of the rows.

# Priors, on scores whose variance is 1.
NOISE_VARIANCE = 0.04
SLOPE_SPREAD = 0.25
TOTAL_WEIGHT = 2.4
TREND_SHARE = 0.5
TREND_VARIANCE = 0.4

BOLDNESS = 0.85  # Below 1, because a search ends after a few batches and must refine its best by then.


@dataclass(frozen=True)
class Sample:
    """Rows, best first, with scores made from their ranks, so that the unit of time does not matter."""

    rows: Rows
    scores: Floats

    @classmethod
    def of(cls, grid: Grid, times: Mapping[Row, float | None]) -> Self:
        """Failures share the last rank. Of a large sample it keeps the best rows and a spread of the rest."""
        costs = np.array([time or np.inf for time in times.values()])
        order = costs.argsort(kind="stable")
        costs = costs[order]
        ranks = (costs.searchsorted(costs, "left") + costs.searchsorted(costs, "right")) / 2
        scores = -special.ndtri(ranks / len(costs))
        keep = np.arange(len(costs))
        if len(costs) > MOST_ROWS:
            half = MOST_ROWS // 2
            keep = np.concatenate([keep[:half], np.linspace(half, len(costs) - 1, half).astype(int)])
        return cls(grid.stack(list(times))[order[keep]], scores[keep])


def _basis(grid: Grid, rows: Rows) -> Floats:
    """The level and the slopes, as functions by rows."""
    return np.vstack([np.ones(len(rows)), SLOPE_SPREAD * grid.coordinates(rows)])


class Kernel:
    """How alike two rows are: exp(-distance), where each trait's distance has its own weight."""

    def __init__(self, grid: Grid, weights: Floats | float) -> None:
        self.grid = grid
        self._weights = np.full(len(grid.traits), weights)
        self._tables = [np.zeros((length, length)) for length in grid.shape]
        for weight, (axis, table) in zip(self._weights, grid.traits, strict=True):
            self._tables[axis] -= weight * table

    @classmethod
    def prior(cls, grid: Grid) -> Self:
        return cls(grid, TOTAL_WEIGHT / max(len(grid.traits), 8))

    def __call__(self, few: Rows, many: Rows) -> Floats:
        total = np.zeros((len(many), len(few)))
        for axis, table in enumerate(self._tables):
            total += table[:, few[:, axis]][many[:, axis]]
        return np.exp(total, out=total).T

    def fitted(self, samples: Sequence[Sample]) -> "Kernel":
        """A few steps from these weights towards the likeliest. Their prior is log-normal."""
        likelihoods = [_Likelihood(self.grid, s) for s in samples if len(s.rows) > 3 and s.scores.any()]
        if not likelihoods:
            return self
        centre = np.log(self.prior(self.grid)._weights)

        def cost(logs: Floats) -> tuple[float, Floats]:
            values, slopes = zip(*(each.cost(np.exp(logs)) for each in likelihoods), strict=True)
            stray = logs - centre
            return sum(values) + stray @ stray / 2, sum(slopes) + stray

        found = optimize.minimize(
            cost,
            np.log(self._weights),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-7.0, 3.0)] * len(centre),
            options={"maxfun": 8},
        )
        return Kernel(self.grid, np.exp(found.x))


class _Likelihood:
    def __init__(self, grid: Grid, sample: Sample) -> None:
        rows, self._scores = sample.rows, sample.scores
        self._distances = np.array([t[rows[:, axis]][:, rows[:, axis]].ravel() for axis, t in grid.traits])
        basis = _basis(grid, rows)
        self._fixed = basis.T @ basis + NOISE_VARIANCE * np.eye(len(rows))

    def cost(self, weights: Floats) -> tuple[float, Floats]:
        """Minus the log likelihood at the best overall variance, and its slope in the weights' logs."""
        n = len(self._scores)
        alike = np.exp(-weights @ self._distances).reshape(n, n)
        factor = linalg.cho_factor(alike + self._fixed, check_finite=False)
        inverse = linalg.cho_solve(factor, np.eye(n), check_finite=False)
        alpha = inverse @ self._scores
        variance = self._scores @ alpha / n
        pull = (np.outer(alpha, alpha) / variance - inverse) * alike
        value = n / 2 * np.log(variance) + np.log(factor[0].diagonal()).sum()
        return value, weights * (self._distances @ pull.ravel()) / 2


class Trend:
    """What an earlier sample says about any row.

    A search measures good rows, so those far from all of them are taken to be worse than its average.
    """

    def __init__(self, kernel: Kernel, sample: Sample) -> None:
        self._kernel, self.rows = kernel, sample.rows
        covariance = kernel(self.rows, self.rows) + NOISE_VARIANCE * np.eye(len(self.rows))
        self._alpha = linalg.cho_solve(linalg.cho_factor(covariance), sample.scores + 1)

    def __call__(self, rows: Rows) -> Floats:
        return np.asarray(self._alpha @ self._kernel(self.rows, rows))


class Forecast:
    """The scores of a pool of rows. The sample decides how far each trend holds here, if at all."""

    def __init__(self, kernel: Kernel, trends: Sequence[Trend], sample: Sample, pool: Rows) -> None:
        n = len(sample.rows)
        rows = np.concatenate([sample.rows, pool])
        basis, mean = _basis(kernel.grid, rows), np.zeros(len(rows))
        if trends:
            shapes = np.array([trend(rows) for trend in trends])
            basis = np.vstack([basis, shapes * np.sqrt(TREND_VARIANCE / len(trends))])
            mean += TREND_SHARE * shapes.mean(axis=0)
        mean += (sample.scores - mean[:n]).sum() / max(n, 1)
        covariance = kernel(sample.rows, rows) + basis[:, :n].T @ basis
        factor = linalg.cholesky(covariance[:, :n] + NOISE_VARIANCE * np.eye(n), lower=True)
        surprise = linalg.solve_triangular(factor, sample.scores - mean[:n], lower=True)

        self._kernel, self._pool, self._basis = kernel, pool, basis[:, n:]
        self._explained = linalg.solve_triangular(factor, covariance[:, n:], lower=True, check_finite=False)
        self._assumed = np.empty((0, len(pool)))
        self._mean = mean[n:] + surprise @ self._explained
        self._variance = 1 + (self._basis**2).sum(axis=0) - (self._explained**2).sum(axis=0)
        self._scale = BOLDNESS * np.sqrt((surprise @ surprise + 1) / (n + 1))
        self._best = sample.scores[0] if n else self._mean.max()

    def gains(self) -> Floats:
        """The expected improvement on the best score."""
        spread = self._scale * np.sqrt(np.maximum(self._variance, 1e-9))
        z = (self._mean - self._best) / spread
        return np.asarray(spread * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))

    def assume(self, i: int) -> None:
        """Takes row `i` of the pool as measured at its forecast, so that a batch spreads out."""
        shared = self._kernel(self._pool[i : i + 1], self._pool)[0] + self._basis[:, i] @ self._basis
        shared -= self._explained[:, i] @ self._explained + self._assumed[:, i] @ self._assumed
        shared /= np.sqrt(max(shared[i], 0) + NOISE_VARIANCE)
        self._assumed = np.vstack([self._assumed, shared])
        self._variance -= shared**2
        self._best = max(self._best, self._mean[i])


class Odds:
    """The chance that each row of a pool is valid, by a vote of the nearby rows that were asked about."""

    def __init__(self, grid: Grid, accepted: Sequence[Row], refused: Sequence[Row], pool: Rows) -> None:
        self._kernel, self._pool = Kernel(grid, 1.0), pool
        self._votes = {
            valid: self._kernel(grid.stack(rows[-MOST_ROWS:]), pool).sum(axis=0)
            for valid, rows in ((True, accepted), (False, refused))
        }
        self._votes[True] += 0.5

    def learn(self, i: int, valid: bool) -> None:
        self._votes[valid] += self._kernel(self._pool[i : i + 1], self._pool)[0]

    def chances(self) -> Floats:
        return np.asarray(self._votes[True] / (self._votes[True] + self._votes[False]))
