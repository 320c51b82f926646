"""Proposing and exploring on real planners, with made-up times."""

import math

import pytest

from tests.kernels.packages import NEG, case, manifest, package, variant
from wgfarm.search import Exploration, propose
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.sources import load_packages

SMALL, LARGE = EXAMPLE_PROFILES["example-defaults"], EXAMPLE_PROFILES["example-nvidia"]


def subject(*variants, tunables=None, shaders=None, space=None, pinned=None):
    """A planner and its case of 5,000 elements. `shaders` are lines that go in front of Neg's template."""
    defaults = {"WORKGROUP_SIZE": 64} | (tunables or {})
    content = manifest(*variants, tunables={name: {"default": value} for name, value in defaults.items()})
    templates = {f"{name}.wgsl.jinja": f"{text}\n{NEG}" for name, text in (shaders or {}).items()}
    made = package(content, templates, [case(shape=(5000,), tunables=pinned or {})], space=space)
    return Planner(made), made.tests.cases[0]


def constants(*names):
    return "\n".join(f"const {name} = {{{{ tunables.{name} }}}};" for name in names)


def rivals(**keys):
    """Two variants with 4 tunables each."""
    return subject(
        variant("left", "left.wgsl.jinja"),
        variant("right", "right.wgsl.jinja"),
        tunables=dict.fromkeys("ABCDEF", 16),
        shaders={"left": constants(*"ABC"), "right": constants(*"DEF")},
        **keys,
    )


def bowl(tunables, centre=32):
    return 1 + sum(math.log2(value / centre) ** 2 for value in tunables.values()) / 8


def explore(planner, case, time_of, space=None, earlier=None, evaluations=256, profile=LARGE):
    space = propose(planner, case, profile) if space is None else space
    exploration = Exploration(planner, case, profile, space, earlier or {}, evaluations)
    asked = []
    while batch := exploration.ask():
        for candidate in batch:
            exploration.tell(candidate, time_of(candidate))
        asked += batch
    assert len({candidate.plan.hash for candidate in asked}) == len(asked) == exploration.tried
    assert exploration.tried <= exploration.size
    return exploration, asked


def test_sizes_reach_the_devices_limit_and_no_further():
    assert propose(*subject(), SMALL) == {"WORKGROUP_SIZE": [16, 32, 64, 128, 256]}
    assert propose(*subject(), LARGE) == {"WORKGROUP_SIZE": [16, 32, 64, 128, 256, 512, 1024]}


def test_declared_values_are_kept():
    assert 96 in propose(*subject(space={"WORKGROUP_SIZE": [96]}), SMALL)["WORKGROUP_SIZE"]


def test_pinned_unread_and_idle_tunables_are_left_out():
    idle = "{% if numel(shapes.y) < 10 %}// {{ tunables.IDLE }}{% endif %}"
    made = subject(tunables={"UNREAD": 4, "IDLE": 4}, shaders={"neg": idle}, pinned={"WORKGROUP_SIZE": 32})
    assert propose(*made, LARGE) == {}


@pytest.mark.parametrize(
    ("key", "clause", "default", "flip"),
    [
        ("when", "numel(shapes.y) >= tunables.Q", 1 << 24, 5000),
        ("when", "numel(shapes.y) >= tunables.Q", 2, 5001),
        ("when", "numel(shapes.y) >= tunables.Q", 2**53 - 1, 5000),
        ("when", "numel(shapes.y) * 1000000 < tunables.Q", 100, 5_000_000_001),
        ("demoteWhen", "numel(shapes.y) > tunables.Q", 8, 5000),
    ],
)
def test_a_threshold_gets_the_value_at_which_routing_flips(key, clause, default, flip):
    made = subject(variant("gated", priority=1, **{key: [clause]}), variant(), tunables={"Q": default})
    assert propose(*made, LARGE)["Q"] == sorted([default, flip])


def test_a_distant_threshold_inside_a_template_is_found():
    text = "{% if numel(shapes.y) > tunables.Q %}const wide = true;{% endif %}"
    assert propose(*subject(tunables={"Q": 3}, shaders={"neg": text}), LARGE)["Q"] == [3, 5000]


def test_switches_and_texts_get_their_other_values():
    text = """const a = {{ 1 if tunables.FLAG else 0 }} + {{ 1 if tunables.SWITCH else 0 }};
    const b = {{ 1 if tunables.MODE == "fast" else 2 if tunables.MODE == 'exact' else 3 }};"""
    space = propose(
        *subject(tunables={"FLAG": True, "SWITCH": 1, "MODE": "auto"}, shaders={"neg": text}), LARGE
    )
    assert (space["FLAG"], space["SWITCH"], space["MODE"]) == (
        [False, True],
        [0, 1],
        ["auto", "exact", "fast"],
    )


def test_values_that_need_another_tunable_to_move_are_proposed():
    made = subject(
        variant(when=["tunables.A * tunables.B <= 256"]),
        tunables={"A": 16, "B": 16, "ON": False, "PAD": 16},
        shaders={"neg": constants("A", "B") + "{% if tunables.ON %}" + constants("PAD") + "{% endif %}"},
    )
    space = propose(*made, LARGE)
    assert space["A"] == space["PAD"] == [4, 8, 16, 32, 64]


def test_a_variant_behind_a_threshold_is_explored():
    gated = variant("gated", "gated.wgsl.jinja", when=["numel(shapes.y) >= tunables.Q"])
    made = subject(gated, variant(), tunables={"Q": 1 << 20, "A": 16}, shaders={"gated": constants("A")})
    for evaluations in (1000, 30):
        _, asked = explore(*made, lambda c: 1 + (c.variant == "plain"), evaluations=evaluations)
        assert len({c.tunables["A"] for c in asked if c.variant == "gated"}) > 1


def test_a_space_that_fits_is_exhausted_however_hopeless():
    space = {"A": [1, 2, 3], "D": [1, 2, 3, 4], "WORKGROUP_SIZE": [32, 64, 4096]}
    exploration, asked = explore(*rivals(), lambda c: 1 if c.variant == "left" else None, space)
    assert len(asked) == exploration.size == 2 + (3 + 4) * 2
    assert asked[0].selected


def test_the_declared_space_comes_first_and_the_budget_holds():
    planner, case = rivals(space={"A": [4, 8], "B": [4, 8, 16]})
    declared = {candidate.plan.hash for candidate in planner.candidates(case, LARGE)}
    exploration, asked = explore(planner, case, lambda c: bowl(c.tunables), evaluations=21)
    assert {candidate.plan.hash for candidate in asked[: len(declared)]} == declared
    assert len(asked) == len(declared) + 21 and exploration.size == 2 * 7 * 5**3


def test_a_declared_space_beyond_the_budget_is_searched():
    _, asked = explore(
        *rivals(space=dict.fromkeys("ABC", tuple(range(1, 41)))), lambda c: 1, {}, evaluations=20
    )
    assert len(asked) == 2 + 20


@pytest.mark.parametrize("loser", [10, None])
def test_little_is_spent_on_a_variant_that_cannot_win(loser):
    _, asked = explore(*rivals(), lambda c: bowl(c.tunables) if c.variant == "left" else loser)
    assert sum(c.variant == "right" for c in asked) <= 17
    assert min(bowl(c.tunables) for c in asked if c.variant == "left") == 1


def test_a_variant_that_starts_behind_can_still_win():
    def time_of(candidate):
        return bowl(candidate.tunables, 64) if candidate.variant == "right" else 1.2

    _, asked = explore(*rivals(), time_of)
    assert min(map(time_of, asked)) == 1


def test_it_stops_early_when_nothing_gains():
    exploration, asked = explore(*rivals(), lambda c: 1, evaluations=1000)
    assert len(asked) < 150 and exploration.size > 1000


def test_an_earlier_winner_is_tried_at_once_though_it_names_only_some_tunables():
    earlier = {"left": [[({"A": 64, "C": 4}, 1.0), ({"A": 8}, 3.0), ({"A": 4}, None)]]}
    _, asked = explore(*rivals(), lambda c: 1, earlier=earlier, evaluations=8)
    assert asked[2].tunables == {"A": 64, "B": 16, "C": 4, "WORKGROUP_SIZE": 64}


def test_a_case_without_an_eligible_variant_has_nothing_to_explore():
    exploration, asked = explore(*subject(variant(when=["false"])), lambda c: 1)
    assert (asked, exploration.size) == ([], 0)


def test_the_librarys_gemm_comes_within_3_percent_on_a_twentieth_of_its_space():
    (gemm,) = load_packages("com.microsoft.GemmFastGelu")
    planner = Planner(gemm)
    case = max((c for c in gemm.benches.cases if c.primary), key=lambda c: c.outputs["Y"].count)
    space = propose(planner, case, LARGE)
    read = planner.tunables_read("tiled")
    sizes = {name: values for name, values in space.items() if name in read and len(values) > 2}
    best = {name: values[1] for name, values in sizes.items()}
    assert planner.candidate(case, LARGE, "tiled", best).plan

    def time_of(candidate):
        if candidate.variant != "tiled":
            return 8
        return 1 + sum(abs(math.log2(candidate.tunables[name] / best[name])) for name in best) / 4

    exploration, asked = explore(planner, case, time_of, space)
    assert min(map(time_of, asked)) <= 1.03
    assert exploration.size > max(2000, 20 * len(asked))
