"""The arithmetic of gains and noise, on arrays of times in which NaN is unknown."""

import math
from statistics import NormalDist

import numpy as np

from wgfarm.recommend.fleet import Flags, Floats
from wgfarm.recommend.options import Objective
from wgfarm.recommend.prediction import Efficiency
from wgfarm_agents.protocol import Estimate

# The worst case is approached through a power mean, which still gains when two cases tie for worst.
_POWERS: dict[Objective, int] = {"arithmetic": -1, "mean": 0, "worst": 8}
_FALSE_EDIT_RATE = 0.002
_LEAST_ERROR = 0.003
# What a case gains while its efficiency is below this pays for an edit's lines three times over.
_LAGGING, _LAGGING_BONUS = 0.9, 2


def error_of(time: Estimate) -> float:
    """The standard error of the time's logarithm. No interval covers all that differs between two runs."""
    return max(math.log(time.high / time.low) / (2 * 1.96), _LEAST_ERROR)


def sigmas_needed(tries: int) -> float:
    """The best of many equal candidates always looks faster, so the bar rises with their number."""
    return NormalDist().inv_cdf(1 - _FALSE_EDIT_RATE / max(tries, 1))


def efficiency(time: Floats, best: Floats, weights: Floats, broken: Flags, unknown: Flags) -> Efficiency:
    counted = (weights > 0) & np.isfinite(time) & np.isfinite(best)
    counts = int(counted.sum()), int(broken.sum()), int(unknown.sum())
    if not counted.any():
        return Efficiency(None, None, None, *counts)
    shares, weights = np.minimum(best[counted] / time[counted], 1), weights[counted]
    mean = math.exp(np.average(np.log(shares), weights=weights))
    return Efficiency(mean, float(shares.min()), float(np.average(shares, weights=weights)), *counts)


class Ballot:
    """Judges new times against `time` for one objective. A gain of 0.01 is an objective 1% better.

    Methods take arrays shaped like `time`, with any leading axes. An unknown time is no change.
    """

    def __init__(self, objective: Objective, time: Floats, best: Floats, weights: Floats) -> None:
        counted = np.isfinite(time) & np.isfinite(best) & (weights > 0)
        self.power = _POWERS[objective]
        self.minimax = objective == "worst"
        self.weights = np.where(counted, weights, 0.0)
        self.time, self.best = np.where(counted, time, 1.0), np.where(counted, best, 1.0)
        pull = self.weights * (self.time / self.best) ** self.power
        self.pull: Floats = pull / (pull.sum() or 1)

    def _ratios(self, time: Floats) -> Floats:
        return np.where(np.isfinite(time) & (self.weights > 0), time / self.time, 1.0)

    def cell_gains(self, time: Floats) -> Floats:
        """Each cell's part in the gain: exact in rank, and in size while gains are small."""
        ratios = self._ratios(time)
        gains: Floats = self.pull * ((1 - ratios**self.power) / self.power if self.power else -np.log(ratios))
        return gains

    def gain(self, time: Floats) -> float:
        if not self.power:
            return float(self.cell_gains(time).sum())
        total = float((self.pull * self._ratios(time) ** self.power).sum())
        return -math.log(total or 1) / self.power

    def worst_gain(self, time: Floats) -> Floats:
        slowness = self.time / self.best
        gain: Floats = np.log(slowness.max() / (slowness * self._ratios(time)).max(axis=(-2, -1)))
        return gain

    def merit(self, time: Floats) -> tuple[float, float]:
        """The gain by which edits are ranked, and the gain that has to pay for an edit's lines."""
        gain = self.gain(time)
        if not self.minimax:
            return gain, gain + _LAGGING_BONUS * self._catching_up(time)
        worst = float(self.worst_gain(time))
        return (worst + gain / 1000, max(worst, gain)) if worst > -1e-9 else (worst, worst)

    def _catching_up(self, time: Floats) -> float:
        lag = _LAGGING * self.time / self.best
        return float((self.pull * np.log(np.maximum(lag, 1) / np.maximum(lag * self._ratios(time), 1))).sum())

    def sigmas(self, time: Floats, old_error: Floats, new_error: Floats, devices: Floats) -> float:
        """The gain in standard errors. `devices` sums the views of each device, which share measurements."""
        logs = -np.log(self._ratios(time))
        errors = np.where(logs != 0, self.pull * np.hypot(old_error, new_error), 0.0)
        noise = float(np.linalg.norm(devices @ errors))
        return float((self.pull * logs).sum()) / noise if noise else 0.0
