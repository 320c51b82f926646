from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wgfarm_agents.protocol import Estimate
from wgfarm_agents.sentinel import SOFTWARE
from wgfarm_agents.statistics import compare, estimate, p_value, same_state, spread

times = st.lists(st.floats(1e-3, 1e9), min_size=1, max_size=40)


def noisy(rng, count, sigma, memory=0.0, between=0.0):
    """Samples around 100 that remember their predecessor, in a run that has a speed of its own."""
    level, offset, samples = rng.normal(), rng.normal(0, between), []
    for _ in range(count):
        level = memory * level + rng.normal() * (1 - memory**2) ** 0.5
        samples.append(100 * np.exp(offset + sigma * level))
    return samples


@given(times)
def test_the_interval_holds_the_median_and_is_never_a_point(samples):
    time = estimate(samples)
    assert time.median == pytest.approx(np.median(samples))
    assert time.low < time.median < time.high


@given(times, times)
def test_a_comparison_reads_the_same_from_both_sides(a, b):
    a, b = estimate(a), estimate(b)
    mirror = {"faster": "slower", "slower": "faster"}
    assert compare(b, a) == mirror.get(compare(a, b), compare(a, b))
    assert same_state(a, b) == same_state(b, a)
    assert p_value(a, b) == p_value(b, a)


@pytest.mark.parametrize("count", [5, 10, 20])
def test_the_interval_covers_the_true_median(count):
    rng = np.random.default_rng(0)
    found = [estimate(noisy(rng, count, 0.05)) for _ in range(1000)]
    assert np.mean([time.low <= 100 <= time.high for time in found]) > 0.93


@pytest.mark.parametrize("count", [2, 3, 5, 10, 20])
def test_noisy_runs_of_one_kernel_are_rarely_told_apart(count):
    rng = np.random.default_rng(1)

    def run():
        return estimate(noisy(rng, count, 0.1 if count < 5 else 0.2, 0.5, between=0.07), SOFTWARE.drift)

    verdicts = Counter(compare(run(), run()) for _ in range(2000))
    assert verdicts["faster"] + verdicts["slower"] < 20
    assert verdicts["same"] == 0


def test_a_steady_device_shows_a_slowdown_of_five_percent():
    rng = np.random.default_rng(2)
    runs = [noisy(rng, 5, 0.007, between=0.002) for _ in range(1000)]
    pairs = list(zip(runs[::2], runs[1::2], strict=True))
    slowed = Counter(compare(estimate([1.05 * x for x in a]), estimate(b)) for a, b in pairs)
    alike = Counter(compare(estimate(a), estimate(b)) for a, b in pairs)
    assert slowed["slower"] >= 475
    assert alike["same"] >= 475
    assert alike["faster"] + alike["slower"] == 0


def test_small_p_values_are_no_more_common_than_they_claim():
    rng = np.random.default_rng(3)
    runs = [estimate(noisy(rng, 10, 0.03, 0.3)) for _ in range(4000)]
    values = np.array([p_value(a, b) for a, b in zip(runs[::2], runs[1::2], strict=True)])
    for level in (0.05, 0.01, 0.001):
        assert np.mean(values < level) <= level


def test_the_p_value_falls_as_the_gap_grows():
    base = Estimate(100, 99, 101)
    values = [p_value(Estimate(x, x * 0.99, x * 1.01), base) for x in (100, 101.5, 103, 110)]
    assert values == sorted(values, reverse=True)
    assert values[0] == 1
    assert values[-1] < 1e-9


def test_a_throttled_sentinel_is_another_state():
    assert same_state(Estimate(100, 99.5, 100.5), Estimate(101.5, 101, 102))
    assert not same_state(Estimate(100, 99.5, 100.5), Estimate(105, 104.5, 105.5))


def test_spread_ignores_a_lone_outlier():
    assert spread([100]) == 0
    assert spread([100, 121]) == pytest.approx(0.1)
    assert spread([100, 100, 100, 100, 900]) == 0
