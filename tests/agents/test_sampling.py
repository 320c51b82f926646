import random
from statistics import median

import pytest

from wgfarm_agents.sampling import FINALISTS, race
from wgfarm_agents.sentinel import HARDWARE, History, has_settled
from wgfarm_agents.stopwatch import durations


class Track:
    def __init__(self, truth, noise=0.007, seed=0):
        self.truth, self.noise, self.rng = truth, noise, random.Random(seed)

    def draw(self, plans, count):
        return {
            plan: [self.truth[plan] * self.rng.lognormvariate(0, self.noise) for _ in range(count)]
            for plan in plans
        }

    def race(self, favourites=(), in_budget=True, first=None):
        self.first = self.draw(self.truth, 2) | (first or {})
        return race(self.first, favourites, self.draw, lambda: in_budget)


def winner(samples):
    return min(samples, key=lambda plan: median(samples[plan]))


FIELD = {f"p{n}": 100 * 1.1**n for n in range(20)}


def test_clear_losers_stop_early_and_keep_their_samples():
    track = Track(FIELD)
    samples = track.race()
    assert samples.keys() == FIELD.keys()
    assert samples["p19"] == track.first["p19"]
    assert all(len(samples[f"p{n}"]) >= 5 for n in range(FINALISTS))


def test_a_favourite_is_measured_like_a_finalist_however_slow():
    track = Track(FIELD)
    samples = track.race(favourites={"p19"})
    assert len(samples["p19"]) == len(samples["p0"])
    assert not set(samples["p19"]) & set(track.first["p19"])


def test_a_lucky_start_does_not_win():
    assert winner(Track(FIELD).race(first={"p9": [90.0, 90.0]})) == "p0"


def test_one_hiccup_does_not_put_the_best_plan_out():
    assert winner(Track(FIELD).race(first={"p0": [100.0, 3000.0]})) == "p0"


@pytest.mark.parametrize("seed", range(30))
def test_the_winner_has_only_fresh_samples(seed):
    track = Track(dict.fromkeys(FIELD, 100), noise=0.2, seed=seed)
    samples = track.race()
    assert not set(samples[winner(samples)]) & set(track.first[winner(samples)])


def test_the_winner_of_a_close_field_is_within_two_percent():
    truth = {f"p{n}": 100 + n / 2 for n in range(40)}
    winners = [winner(Track(truth, noise=0.02, seed=seed).race()) for seed in range(200)]
    assert sum(truth[plan] <= 102 for plan in winners) >= 196


def test_noise_gets_more_samples_until_the_budget_ends():
    counts = [
        len(Track({"p": 100}, noise).race(in_budget=in_budget)["p"])
        for noise, in_budget in ((0.001, True), (0.2, True), (0.2, False))
    ]
    assert counts == [5, 80, 5]


def test_zero_reversed_and_impossibly_long_timestamps_are_rejected():
    stamps = [1000, 3000, 0, 0, 0, 5000, 7000, 7000, 9000, 8000, 9000, 2**64 - 1]
    assert durations(stamps, tick_ns=2.0, elapsed_us=100) == [4.0, None, None, None, None, None]


def test_clocks_that_still_rise_have_not_settled():
    assert not has_settled([100, 100])
    assert not has_settled([130, 110, 104, 100])
    assert has_settled([130, 100.5, 100, 100.2])


def test_a_slow_spell_is_a_disturbance_until_it_lasts():
    history = History(HARDWARE)
    for reading in [100] * 64 + [120] * 10:
        history.add(reading)
    assert history.is_disturbed(120)
    assert not history.is_disturbed(102)
    assert (history.slowdown(120), history.slowdown(102)) == (1.2, 1)
    for _ in range(54):
        history.add(120)
    assert not history.is_disturbed(120)
