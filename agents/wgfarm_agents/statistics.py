"""From samples to intervals, and from intervals to verdicts. All widths are ratios, as timing noise is."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Literal

from wgfarm_agents.protocol import Estimate

Comparison = Literal["faster", "slower", "same", "unsure"]

# No interval is narrower: two runs differ by this much however many samples they take.
_FLOOR = 0.005
# The range of so few samples says little of their noise, so their intervals are at least this wide.
_FEW_SAMPLES_FLOOR = {1: 0.5, 2: 0.1, 3: 0.015, 4: 0.01}
# Neighbouring samples share their luck. This many count as one independent sample.
_CORRELATED = 2
# A gap between two intervals that is smaller than this is no difference.
_MARGIN = 0.01
# Two times are the same if they cannot differ by more than this.
_SAME = 0.04
_SAME_STATE = 0.02
_Z95 = 1.96


def median(samples: Sequence[float]) -> float:
    ordered = sorted(samples)
    return (ordered[(len(ordered) - 1) // 2] + ordered[len(ordered) // 2]) / 2


def spread(values: Sequence[float]) -> float:
    """The share by which the quartiles lie from their middle. Under four values, the ends do."""
    ordered = sorted(values)
    return math.sqrt(ordered[-1 - len(ordered) // 4] / ordered[len(ordered) // 4]) - 1


def estimate(samples: Sequence[float], drift: float = 0.0) -> Estimate:
    """The median with a distribution-free 95% interval.

    `drift` is the share by which the device's speed varies between runs, which one run's samples cannot show.
    """
    ordered = sorted(samples)
    middle = median(ordered)
    rank = _rank(len(ordered))
    floor = 1 + _FEW_SAMPLES_FLOOR.get(len(ordered), _FLOOR)
    below, above = (
        max(floor, ratio) * (1 + drift) for ratio in (middle / ordered[rank], ordered[-1 - rank] / middle)
    )
    return Estimate(middle, middle / below, middle * above)


def compare(a: Estimate, b: Estimate) -> Comparison:
    """`a` against `b`. The answer is "unsure" unless the intervals are apart, or together and narrow."""
    if a.high * (1 + _MARGIN) < b.low:
        return "faster"
    if b.high * (1 + _MARGIN) < a.low:
        return "slower"
    if max(a.high / b.low, b.high / a.low) <= 1 + _SAME:
        return "same"
    return "unsure"


def p_value(a: Estimate, b: Estimate) -> float:
    """The chance of a gap this wide if the true times are within 1% of each other. Two-sided."""
    fast, slow = sorted((a, b), key=lambda time: time.median)
    gap = math.log(slow.median / fast.median) - math.log1p(_MARGIN)
    reaches = (math.log(fast.high / fast.median), math.log(slow.median / slow.low))
    error = math.hypot(*(max(reach, _FLOOR) for reach in reaches)) / _Z95
    return math.erfc(max(gap, 0.0) / error / math.sqrt(2))


def same_state(sentinel_a: Estimate, sentinel_b: Estimate) -> bool:
    """Whether times taken beside these two sentinels can be compared."""
    fast, slow = sorted((sentinel_a, sentinel_b), key=lambda time: time.median)
    return slow.median <= fast.median * (1 + _SAME_STATE) or slow.low <= fast.high


@cache
def _rank(count: int) -> int:
    """How many samples lie outside the interval on each side."""
    return max(0, math.floor(count / 2 - _Z95 / 2 * math.sqrt(count * _CORRELATED)))
