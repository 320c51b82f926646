"""Which edits are chosen, and for which devices and shapes."""

import json

import pytest

from tests.farm.advising import (
    AMD,
    NVIDIA,
    SIZES,
    SPACE,
    advice_for,
    by_variant,
    by_wg,
    one_variant,
    size,
    two_variants,
)
from tests.farm.synthetic import Lab, device, flat_case, flat_package, variant
from wgfarm.recommend import Judge
from wgfarm_kernels.edits import (
    Copy,
    Demote,
    Devices,
    Guard,
    SetDefaults,
    SetPriority,
    Undemote,
    apply_edits,
)
from wgfarm_kernels.planner import Planner


def test_a_manifest_that_selects_the_best_gets_no_edit():
    advice = advice_for(one_variant(), [NVIDIA, AMD], by_wg({64: 10, 128: 11, 256: 12}))
    assert not advice.recommendations
    assert not advice.missing
    assert advice.after[NVIDIA.name].mean == 1


def test_what_two_vendors_support_becomes_the_default():
    advice = advice_for(one_variant(), [NVIDIA, AMD], by_wg({64: 10, 128: 5, 256: 12}))
    (only,) = advice.recommendations
    assert only.edit == SetDefaults({"WG": 128})
    assert (only.before[AMD.name].mean, only.after[AMD.name].mean, only.gain) == pytest.approx((0.5, 1, 1))
    assert (len(only.gains), len(only.losses), only.confidence) == (6, 0, "high")
    assert [line.split() for line in only.diff.splitlines() if line[0] in "+-"] == [
        ["-", '"default":', "64"],
        ["+", '"default":', "128"],
    ]
    assert json.loads(json.dumps(advice.to_json(), allow_nan=False))["recommendations"][0]["id"] == only.id


@pytest.mark.parametrize("others", [[], [device("nvidia", "hopper")], [device("mesa", software=True)]])
def test_one_hardware_vendor_is_not_enough_for_an_unguarded_edit(others):
    advice = advice_for(one_variant(), [NVIDIA, *others], by_wg({64: 10, 128: 5, 256: 12}))
    assert Copy("only", {"WG": 128}, Guard(Devices("nvidia"))) in advice.edits
    assert all(edit.reach.devices for edit in advice.edits)


def test_an_edit_that_gains_for_one_of_two_vendors_is_guarded():
    def behaviour(gpu, case, name, tunables):
        return 5 if gpu is AMD and tunables["WG"] == 128 else 10

    (edit,) = advice_for(one_variant(), [NVIDIA, AMD], behaviour).edits
    assert edit.reach.devices == Devices("amd")


def test_portable_edits_have_no_device_guard_and_say_what_they_rest_on():
    advice = advice_for(one_variant(), [NVIDIA], by_wg({64: 10, 128: 5, 256: 12}), portable=True)
    assert advice.edits == [SetDefaults({"WG": 128})]
    assert "rest only on nvidia hardware" in advice.notes[0]


@pytest.mark.parametrize("portable", [False, True])
def test_software_that_names_a_hardware_vendor_does_not_speak_for_it(portable):
    software = device("nvidia", software=True, name="emulator")

    def behaviour(gpu, case, name, tunables):
        return 1 if gpu is software and tunables["WG"] == 256 else 10

    advice = advice_for(one_variant(), [NVIDIA, software], behaviour, portable=portable)
    assert [edit.reach.devices for edit in advice.edits] == (
        [] if portable else [Devices("nvidia", "", True)]
    )


def test_hardware_that_names_no_vendor_gets_no_edit_and_a_note():
    advice = advice_for(one_variant(), [device("", name="secret")], by_wg({64: 10, 128: 5, 256: 12}))
    assert not advice.edits
    assert "--portable" in advice.notes[0]


def test_the_shortest_kind_of_edit_is_chosen():
    swap = advice_for(two_variants(), [NVIDIA, AMD], by_variant(first=10, second=5))
    assert [type(edit) for edit in swap.edits] == [SetPriority]
    guarded = advice_for(two_variants(), [NVIDIA], by_variant(first=10, second=5))
    assert guarded.edits == [Demote("first", Guard(Devices("nvidia")))]
    demoted = flat_package([variant("first", 10, demoteWhen=["n > 0"]), variant("second")])
    assert advice_for(demoted, [NVIDIA, AMD], by_variant(first=5, second=10)).edits == [Undemote("first")]
    narrowed = advice_for(demoted, [NVIDIA], by_variant(first=5, second=10))
    assert narrowed.edits == [Undemote("first", Guard(Devices("nvidia")))]


def test_a_crossover_becomes_one_shape_rule_that_gains_on_held_out_cases():
    def behaviour(gpu, case, name, tunables):
        return {64: 10, 128: 6 if size(case) > 3000 else 14, 256: 15}[tunables["WG"]]

    (rule,) = advice_for(one_variant(sizes=SIZES), [NVIDIA], behaviour).recommendations
    assert rule.edit.guard.shapes == ("numel(shapes.y) >= 3072",)
    assert rule.held_out_gain > 0
    assert rule.after[NVIDIA.name].worst == 1


def test_wins_that_no_other_case_foretells_get_no_shape_rule():
    def behaviour(gpu, case, name, tunables):
        lucky = (size(case), tunables["WG"]) in [(1024, 128), (2048, 256)]
        return 10 if tunables["WG"] == 64 else 5 if lucky else 11

    assert not advice_for(one_variant(sizes=SIZES), [NVIDIA], behaviour).edits


def test_a_shape_rule_in_a_demotion_leaves_the_variant_for_shapes_that_it_cannot_read():
    def package(*extra):
        cases = [flat_case(n) | {"inputs": {"x": {"dtype": "float32", "shape": [n, 9]}}} for n in SIZES]
        cases = [case | {"outputs": flat_case(1)["outputs"]} for case in cases]
        return two_variants(
            sizes=(), extra_cases=[*cases, *extra], derive={"n": "dim(shapes.x, 0)", "groups": 1}
        )

    def behaviour(gpu, case, name, tunables):
        return 10 if name == "first" else 5 if size(case) > 9000 else 20

    (edit,) = advice_for(package(), [NVIDIA], behaviour).edits
    assert edit == Demote("first", Guard(Devices("nvidia"), ("floor(n) >= 768",)))
    unseen = package(flat_case(1) | {"inputs": {"x": {"dtype": "float32", "shape": []}}})
    assert Planner(apply_edits(unseen, [edit])).select(unseen.cases[-1], NVIDIA.profile).variant == "first"


def test_a_gain_that_is_not_worth_its_lines_is_left():
    def behaviour(gpu, case, name, tunables):
        return 9.7 if tunables["WG"] == 128 and size(case) == 64 else 10

    assert not advice_for(one_variant(sizes=SIZES), [NVIDIA], behaviour).edits


@pytest.mark.parametrize(("winners", "edits"), [(3, 1), (11, 0)])
def test_a_small_gain_is_worth_a_copy_only_if_it_lifts_cases_that_lag(winners, edits):
    def behaviour(gpu, case, name, tunables):
        if tunables["WG"] == 64:
            return 10
        return 10 * 0.67 ** (1 / winners) if tunables["WG"] == 128 and size(case) <= 64 * winners else 12

    assert len(advice_for(one_variant(sizes=range(64, 64 * 81, 64)), [NVIDIA], behaviour).edits) == edits


def test_the_slowdown_limit_holds_until_it_is_lifted():
    def behaviour(gpu, case, name, tunables):
        return 10 if name == "first" else 5 if gpu is NVIDIA else 10.5

    twins = [NVIDIA, device("nvidia", "ampere", name="sibling")]
    assert not advice_for(two_variants(), twins, behaviour).edits
    for limit in (0.06, None):
        advice = advice_for(two_variants(), twins, behaviour, max_slowdown=limit)
        assert len(advice.recommendations[0].losses) == 3
        assert "4.8% on sibling" in advice.notes[0]


def test_the_runtimes_share_dawns_answer_and_the_cost_is_told():
    other = device("nvidia", "ampere", runtime="wgpu")

    def behaviour(gpu, case, name, tunables):
        return (
            {64: 20, 128: 10, 256: 11}[tunables["WG"]]
            if gpu is NVIDIA
            else {64: 20, 128: 16, 256: 4}[tunables["WG"]]
        )

    advice = advice_for(one_variant(), [NVIDIA, other], behaviour)
    assert [edit.tunables for edit in advice.edits] == [{"WG": 128}]
    assert "Dawn's answer" in advice.notes[0]
    assert f"75.0% on {other.name}" in advice.notes[0]


def test_a_gap_that_the_runtimes_agree_on_is_not_blamed_on_sharing():
    def behaviour(gpu, case, name, tunables):
        return 10 if tunables["WG"] == 64 else 5 if size(case) == 4096 else 20

    advice = advice_for(one_variant(), [NVIDIA, device("nvidia", "ampere", runtime="wgpu")], behaviour)
    assert advice.after[NVIDIA.name].worst == 0.5
    assert not advice.notes


def test_what_only_wgpu_or_a_stock_browser_selects_is_tuned_too():
    matrix = "chromium-experimental-subgroup-matrix"
    package = flat_package(
        [variant("matrix", 10, requires={"features": [matrix]}), variant("plain")], space=SPACE
    )
    dawn = device("nvidia", features=[matrix])

    def behaviour(gpu, case, name, tunables):
        return 1 + tunables["WG"] / 64 if name == "matrix" else 5 if tunables["WG"] == 128 else 10

    advice = advice_for(package, [dawn], behaviour)
    assert advice.prediction.masks_after[f"{dawn.name} [stable]"].mean == 1
    assert advice.after[dawn.name].mean == 1


def test_weights_settle_a_disagreement():
    def behaviour(gpu, case, name, tunables):
        liked = 128 if (gpu is NVIDIA) == (case.preset == "model") else 256
        return 5 if tunables["WG"] == liked else 10

    package = one_variant(sizes=(), extra_cases=[flat_case(99, preset="model"), flat_case(98, preset="edge")])
    for gpu, preset, wanted in [("*NVIDIA*", "model", 128), ("amd*", "model", 256), ("amd*", "edge", 128)]:
        weights = {"device_weights": {gpu: 5}, "preset_weights": {preset: 5}}
        advice = advice_for(package, [NVIDIA, AMD], behaviour, portable=True, **weights)
        assert advice.edits == [SetDefaults({"WG": wanted})]


def test_a_pinned_case_gives_no_edit_and_is_protected():
    package = two_variants(sizes=(), extra_cases=[flat_case(n, tunables={"WG": 32}) for n in SIZES])
    assert not advice_for(package, [NVIDIA], by_variant(first=10, second=5)).edits
    evidence = Lab(package, [NVIDIA], by_variant(first=5, second=10)).run()
    prediction = Judge(package, evidence).predict([Demote("first", Guard(Devices("nvidia")))])
    assert {violation.rule for violation in prediction.violations} == {"slower"}


def test_a_failure_on_a_pinned_case_is_counted_and_gives_no_edit():
    def behaviour(gpu, case, name, tunables):
        return 10 if name == "second" else "wrong" if case.tunables else 5

    advice = advice_for(two_variants(extra_cases=[flat_case(9, tunables={"WG": 3})]), [NVIDIA], behaviour)
    assert (advice.edits, advice.after[NVIDIA.name].broken) == ([], 1)
