"""The model-guided search, on plain functions."""

import itertools
import math
import random
import statistics

import pytest

from wgfarm.search import Search, batch_size
from wgfarm_kernels.errors import WgfarmError

POWERS = [1, 2, 4, 8, 16, 32, 64, 128]
SPACE = {
    "a": POWERS,
    "b": POWERS,
    "c": [0, 1, 2, 3, 4],
    "layout": ["row", "column", "tile"],
    "pad": [False, True],
}
BEST = {"a": 16, "b": 4, "c": 3, "layout": "column", "pad": True}


def bowl(point, best=BEST):
    distance = sum(math.log2(point[n] / best[n]) ** 2 for n in "ab") + abs(point["c"] - best["c"])
    return (1 + distance / 4) * math.prod(1 if point[n] == best[n] else 1.3 for n in ("layout", "pad"))


def anything(point):
    return True


def run(search, time_of, evaluations, until=None):
    history = []
    while len(history) < evaluations and (batch := search.ask(batch_size(len(history)))):
        for point in batch:
            history.append((point, time_of(point)))
            search.tell(*history[-1])
            if point == until:
                return history
    return history


def test_it_finds_the_best_of_1920_points_with_a_few_dozen():
    counts = [len(run(Search(SPACE, valid=anything, seed=s), bowl, 200, BEST)) for s in range(5)]
    assert statistics.median(counts) <= 64


def test_a_seed_fixes_the_points():
    first, again, other = (run(Search(SPACE, valid=anything, seed=s), bowl, 24) for s in (1, 1, 2))
    assert first == again != other


def test_every_valid_point_comes_once_and_validity_is_asked_once():
    asked = []

    def valid(point):
        asked.append((point["a"], point["b"]))
        return point["a"] * point["b"] <= 64

    search = Search({"a": POWERS, "b": POWERS}, valid=valid)
    history = run(search, lambda point: point["a"] + point["b"], 1000)
    expected = [(a, b) for a, b in itertools.product(POWERS, POWERS) if a * b <= 64]
    assert sorted((p["a"], p["b"]) for p, _ in history) == expected
    assert len(asked) == len(set(asked)) == search.size == 64
    assert search.ask(4) == []


def test_the_only_valid_point_of_thousands_is_found():
    only = {"a": 17, "b": 59}
    assert Search({"a": range(70), "b": range(70)}, valid=only.__eq__).ask(2) == [only]


def test_points_that_are_told_or_still_out_are_not_asked_for():
    search = Search({"a": [1, 2, 3, 4]}, valid=anything)
    search.tell({"a": 2}, 1.0)
    assert sorted(p["a"] for p in search.ask(2) + search.ask(2)) == [1, 3, 4]


@pytest.mark.parametrize(
    ("space", "size"),
    [
        ({}, 1),
        ({"a": []}, 0),
        ({"a": [7, 7]}, 1),
        ({"a": [1, True, "1", 0.5, -3]}, 5),
        ({"a": [-1, 0, 2.5]}, 3),
    ],
)
@pytest.mark.parametrize("time", [None, 1.0])
def test_odd_spaces_are_exhausted_even_if_all_results_are_alike(space, size, time):
    search = Search(space, valid=anything)
    points = []
    while batch := search.ask(1):
        points += batch
        search.tell(batch[0], time)
    assert len(set(map(repr, points))) == len(points) == search.size == size


def test_it_steers_away_from_failures():
    history = run(Search(SPACE, valid=anything), lambda p: None if p["a"] > 16 else bowl(p), 96)
    assert sum(time is None for _, time in history) < 96 * 3 / 8 / 2
    assert (BEST, 1) in history


def test_a_space_of_a_hundred_million_points_needs_few_questions():
    asked = []

    def valid(point):
        asked.append(point)
        return point["x0"] * point["x1"] <= 64 and point["x2"] >= point["x3"]

    def time_of(point):
        return 1 + sum(math.log2(value / 8) ** 2 for value in point.values())

    space = {f"x{i}": POWERS for i in range(9)}
    search = Search(space, valid=valid)
    history = run(search, time_of, 160)
    assert search.size == 8**9 and len(asked) < 20 * len(history)
    rng = random.Random(0)
    blind = min(time_of({name: rng.choice(POWERS) for name in space}) for _ in range(1600))
    assert min(time for _, time in history) < blind


def test_it_gives_up_on_a_huge_space_where_nothing_is_valid():
    asked = []
    search = Search({f"x{i}": POWERS for i in range(30)}, valid=lambda p: bool(asked.append(p)), patience=50)
    assert search.ask(8) == search.ask(8) == []
    assert len(asked) == 50


def test_earlier_winners_come_first_and_their_unit_of_time_does_not_matter():
    earlier = run(Search(SPACE, valid=anything), bowl, 200, BEST)
    scaled = [(point, time * 1024) for point, time in earlier]
    batches = [Search(SPACE, valid=anything, earlier=[each]).ask(8) for each in (earlier, scaled)]
    assert batches[0] == batches[1] and batches[0][0] == BEST


def test_a_similar_device_shortens_the_search():
    near = BEST | {"a": 32}

    def total(share):
        count = 0
        for seed in range(5):
            earlier = run(Search(SPACE, valid=anything, seed=seed), lambda p: bowl(p, near), 48 * share)
            count += len(run(Search(SPACE, valid=anything, earlier=[earlier], seed=seed), bowl, 200, BEST))
        return count

    assert total(share=True) < total(share=False) * 0.6


def test_a_misleading_device_does_not_hide_the_best():
    earlier = run(Search(SPACE, valid=anything), lambda point: 1 / bowl(point), 64)
    assert run(Search(SPACE, valid=anything, earlier=[earlier]), bowl, 128, BEST)[-1][0] == BEST


def test_useless_histories_change_nothing():
    earlier = [[], [(BEST, None)], [(BEST | {"a": 3}, 1.0), ({"other": 1}, 2.0)]]
    assert Search(SPACE, valid=anything, earlier=earlier).ask(8) == Search(SPACE, valid=anything).ask(8)


@pytest.mark.parametrize(
    ("point", "time"), [(BEST | {"a": 3}, 1), (BEST, 0), (BEST, math.nan), (BEST, math.inf)]
)
def test_impossible_results_are_refused(point, time):
    with pytest.raises(ValueError, match=r"not in the space|positive and finite"):
        Search(SPACE, valid=anything).tell(point, time)


def test_too_long_an_axis_is_refused():
    with pytest.raises(WgfarmError, match="a has 5,000 values"):
        Search({"a": range(5000)}, valid=anything)
