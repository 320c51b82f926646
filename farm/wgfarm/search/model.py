"""A Gaussian process over a grid. Its kernel is exp(-distance), with a learned weight for each trait."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, optimize, special

from wgfarm.search.grid import Floats, Grid, Row, Rows

NOISE = 0.01
LEVEL_VARIANCE = 1.0
MOST_ROWS = 192
WEIGHT = 0.15
WEIGHT_SPREAD = 1.0
FIT_STEPS = 8
WARP = "eff"
POWER = 1.0


@dataclass(frozen=True)
class Sample:
    """Rows, best first, with standardised scores: higher is faster, and a failure is as the slowest."""

    rows: Rows
    scores: Floats

    @classmethod
    def of(cls, grid: Grid, times: Mapping[Row, float | None]) -> Self:
        rows = sorted(times, key=lambda row: times[row] or np.inf)
        speeds = np.array([1 / (times[row] or np.inf) for row in rows])
        if speeds.any():
            speeds = np.maximum(speeds, speeds[speeds > 0].min()) / speeds[0]
            rank = (
                (np.searchsorted(-speeds, -speeds, "left") + np.searchsorted(-speeds, -speeds, "right"))
                / 2
                / len(rows)
            )
            if WARP == "eff":
                speeds = speeds**POWER
            elif WARP == "log":
                speeds = np.log(speeds)
            elif WARP == "normal":
                speeds = -special.ndtri(rank)
            elif WARP == "exp":
                speeds = -np.log(rank)
        scores = (speeds - speeds.mean()) / (speeds.std() or 1)
        keep = np.arange(len(rows))
        if len(rows) > MOST_ROWS:
            half = MOST_ROWS // 2
            keep = np.concatenate([keep[:half], np.linspace(half, len(rows) - 1, half).astype(int)])
        return cls(grid.stack(rows)[keep], scores[keep])


class Kernel:
    def __init__(self, grid: Grid, weights: Floats | None = None) -> None:
        self.grid = grid
        self.weights = np.full(len(grid.traits), WEIGHT) if weights is None else weights
        self._offsets = np.cumsum([0, *grid.shape])[:-1]
        tables = [np.zeros((length, length)) for length in grid.shape]
        for weight, (axis, table) in zip(self.weights, grid.traits, strict=True):
            tables[axis] -= weight * table
        self._tables = tables

    def __call__(self, few: Rows, many: Rows) -> Floats:
        total = np.zeros((len(many), len(few)))
        for axis, table in enumerate(self._tables):
            total += table[:, few[:, axis]][many[:, axis]]
        return np.exp(total, out=total).T

    def fitted(self, samples: Sequence[Sample], prior: "Kernel") -> "Kernel":
        """A few steps from these weights towards the likeliest, held near those of `prior`."""
        samples = [s for s in samples if len(s.rows) > 3 and s.scores.any()]
        if not samples:
            return self
        distances = [
            np.array([t[s.rows[:, axis]][:, s.rows[:, axis]].ravel() for axis, t in self.grid.traits])
            for s in samples
        ]

        def cost(logs: Floats) -> tuple[float, Floats]:
            weights, stray = np.exp(logs), (logs - np.log(prior.weights)) / WEIGHT_SPREAD
            value, slope = stray @ stray / 2, stray / WEIGHT_SPREAD
            for sample, distance in zip(samples, distances, strict=True):
                n = len(sample.rows)
                near = np.exp(-weights @ distance).reshape(n, n)
                factor = linalg.cho_factor(near + LEVEL_VARIANCE + NOISE * np.eye(n), check_finite=False)
                inverse = linalg.cho_solve(factor, np.eye(n), check_finite=False)
                alpha = inverse @ sample.scores
                variance = sample.scores @ alpha / n
                value += n / 2 * np.log(variance) + np.log(factor[0].diagonal()).sum()
                pull = (np.outer(alpha, alpha) / variance - inverse) * near
                slope += weights * (distance @ pull.ravel()) / 2
            return value, slope

        bounds = [(-7.0, 3.0)] * len(self.weights)
        found = optimize.minimize(
            cost,
            np.log(self.weights),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            options={"maxfun": FIT_STEPS},
        )
        return Kernel(self.grid, np.exp(found.x))


class Trend:
    """What an earlier sample says about any row."""

    def __init__(self, kernel: Kernel, sample: Sample) -> None:
        self._kernel, self.rows = kernel, sample.rows
        covariance = kernel(self.rows, self.rows) + NOISE * np.eye(len(self.rows))
        self._alpha = linalg.solve(covariance, sample.scores + PESSIMISM, assume_a="pos")

    def __call__(self, rows: Rows) -> Floats:
        return self._alpha @ self._kernel(self.rows, rows)


PESSIMISM = 1.0
TRUST = 0.5
TREND_VARIANCE = 0.1
EXPLORE = 1.0


class Forecast:
    """Scores of a pool of rows, given a sample: a level, a mix of the trends, and a smooth rest."""

    def __init__(self, kernel: Kernel, trends: Sequence[Trend], sample: Sample, pool: Rows) -> None:
        n = len(sample.rows)
        self._kernel, self._pool = kernel, pool
        rows = np.concatenate([sample.rows, pool])
        shapes = np.array([trend(rows) for trend in trends]).reshape(len(trends), len(rows))
        prior = TRUST * shapes.sum(axis=0) / max(len(trends), 1)
        basis = np.vstack(
            [np.full(len(rows), LEVEL_VARIANCE**0.5), shapes * (TREND_VARIANCE / max(len(trends), 1)) ** 0.5]
        )
        covariance = kernel(sample.rows, rows) + basis[:, :n].T @ basis
        factor = linalg.cholesky(covariance[:, :n] + NOISE * np.eye(n), lower=True)
        rest = sample.scores - prior[:n]
        if n:
            prior += rest.mean()
            rest -= rest.mean()
        surprise = linalg.solve_triangular(factor, rest, lower=True)
        self._explained = linalg.solve_triangular(factor, covariance[:, n:], lower=True, check_finite=False)
        self._basis = basis[:, n:]
        self._assumed = np.empty((0, len(pool)))
        self._scale = (surprise @ surprise + 1) / (n + 1) * EXPLORE
        self._mean = prior[n:] + surprise @ self._explained
        self._variance = (
            1 + (self._basis**2).sum(axis=0) - np.einsum("ij,ij->j", self._explained, self._explained)
        )
        self._best = sample.scores[0] if n else self._mean.max()

    def gains(self) -> Floats:
        """The expected improvement on the best score."""
        spread = np.sqrt(self._scale * np.maximum(self._variance, 1e-9))
        z = (self._mean - self._best) / spread
        return spread * (z * special.ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi))

    def assume(self, i: int) -> None:
        """Takes row `i` of the pool as measured at its forecast, so that a batch spreads out."""
        shared = self._kernel(self._pool[i : i + 1], self._pool)[0] + self._basis[:, i] @ self._basis
        shared -= self._explained[:, i] @ self._explained + self._assumed[:, i] @ self._assumed
        shared /= np.sqrt(max(shared[i], 0) + NOISE)
        self._assumed = np.vstack([self._assumed, shared])
        self._variance -= shared**2
        self._best = max(self._best, self._mean[i])
