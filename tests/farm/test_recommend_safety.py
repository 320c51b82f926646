"""Repairs, the safety rules, and the results that an edit waits for."""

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
from tests.farm.synthetic import ROOMY, Lab, device, flat_case, flat_package, unverified, variant
from wgfarm.evidence import Evidence
from wgfarm.recommend import Judge, Options, advise, recommend
from wgfarm_kernels.edits import (
    Copy,
    Demote,
    Devices,
    Exclude,
    Guard,
    SetDefaults,
    SetPriority,
    SetThreshold,
    apply_edits,
)
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.planner import Planner


def test_a_wrong_variant_is_kept_off_its_architecture_first_even_if_it_was_fast():
    hopper = device("nvidia", "hopper")

    def behaviour(gpu, case, name, tunables):
        wrong = gpu is hopper and name == "first" and case.kind == "test"
        return "wrong" if wrong else {"first": 5, "second": 10}[name]

    advice = advice_for(two_variants(), [NVIDIA, hopper], behaviour)
    assert advice.edits == [Exclude("first", Devices("nvidia", "hopper"))]
    assert (advice.before[hopper.name].broken, advice.after[hopper.name].broken) == (1, 0)
    assert "fails elsewhere" in advice.notes[0]


@pytest.mark.parametrize("portable", [False, True])
def test_a_wrong_default_is_replaced_by_a_right_value(portable):
    advice = advice_for(one_variant(), [NVIDIA], by_wg({64: "wrong", 128: 9, 256: 5}), portable=portable)
    assert advice.edits[0].tunables == {"WG": 256}
    assert (advice.after[NVIDIA.name].broken, advice.after[NVIDIA.name].mean) == (0, 1)


@pytest.mark.parametrize(
    "package",
    [
        flat_package([variant("never", when=["n < 0"])]),
        one_variant(sizes=()),
        one_variant(sizes=(), tests=()),
    ],
)
def test_a_package_with_nothing_to_time_gets_no_edit(package):
    assert not advice_for(package, [NVIDIA], by_wg({64: 10, 128: 5, 256: 12})).edits


def test_what_cannot_be_mended_is_told():
    advice = advice_for(one_variant(), [NVIDIA], lambda *_: "crash")
    assert not advice.edits
    assert any("4 cases stay broken" in note for note in advice.notes)


def test_a_setting_that_failed_one_test_is_neither_promoted_nor_the_best():
    def behaviour(gpu, case, name, tunables):
        return "wrong" if tunables["WG"] == 256 and case.kind == "test" else 1000 / tunables["WG"]

    package = one_variant(sizes=SIZES)
    judge = Judge(package, Lab(package, [NVIDIA], behaviour).run())
    advice = advise(judge)
    assert [edit.tunables for edit in advice.edits] == [{"WG": 128}]
    assert advice.after[NVIDIA.name].mean == 1
    dodging = Copy("only", {"WG": 256}, Guard(Devices("nvidia"), ("n > 10",)))
    assert {violation.rule for violation in judge.predict([dodging]).violations} == {"failed_elsewhere"}


def test_a_default_is_not_moved_to_a_value_with_which_an_unselected_variant_failed():
    def behaviour(gpu, case, name, tunables):
        fast = tunables["WG"] == 128
        return (5 if fast else 10) if name == "first" else "wrong" if fast else 20

    advice = advice_for(two_variants(space=SPACE), [NVIDIA, AMD], behaviour)
    assert advice.edits == [SetDefaults({"WG": 128}, "first")]


def test_a_value_beyond_a_stock_browsers_limits_is_guarded_by_them():
    gpu, package = device("nvidia", limits=ROOMY), one_variant(space={"WG": [64, 1024]})
    (edit,) = advice_for(package, [gpu], by_wg({64: 10, 1024: 5}), portable=True).edits
    assert edit.limits == ROOMY
    assert Planner(apply_edits(package, [edit])).select(package.cases[0], gpu.profile.masks["baseline"]).plan


def test_a_case_that_the_device_skips_blocks_nothing():
    package = one_variant(
        extra_cases=[flat_case(1 << 28), flat_case(5, requires={"features": ["subgroups"]})]
    )
    advice = advice_for(package, [NVIDIA], by_wg({64: 10, 128: 5, 256: 12}))
    assert (len(advice.edits), advice.missing, advice.after[NVIDIA.name].unknown) == (1, [], 0)


def test_a_case_that_the_device_had_no_memory_for_keeps_a_variant_for_larger_cards():
    package = flat_package([variant("first", 10), variant("second", when=["n < 10000"])])
    evidence = Lab(package, [NVIDIA], lambda gpu, case, *_: "skipped" if size(case) > 10000 else 10).run()
    prediction = Judge(package, evidence).predict([Exclude("first", Devices("nvidia"))])
    assert [violation.rule for violation in prediction.violations] == ["no_variant"]


def test_unverified_results_count_only_when_asked_and_undisputed():
    package = one_variant()
    evidence = Lab(package, [NVIDIA], by_wg({64: 10, 128: 5, 256: 12})).run()
    refused = recommend(package, unverified(evidence))
    assert not refused.edits
    assert "--allow-unverified" in refused.notes[0]
    assert recommend(package, unverified(evidence), Options(allow_unverified=True)).edits
    assert not recommend(package, unverified(evidence, disputed=True), Options(allow_unverified=True)).edits


def test_missing_results_block_an_edit_and_one_run_of_them_frees_it():
    gpu = device("nvidia", features=["subgroups"])
    package = flat_package(
        [variant("only")], (), extra_cases=[flat_case(n, tunableSpace=SPACE) for n in SIZES]
    )
    lab = Lab(package, [gpu], by_wg({64: 10, 128: 5, 256: 7}))
    first = recommend(package, lab.run(lambda case: size(case) != SIZES[0]))
    assert {(m.case, m.tunables.get("WG")) for m in first.missing} >= {
        ("test/n7", 128),
        ("bench/n64", 128),
        ("bench/n64", None),
    }
    assert f"{len(first.missing)} more candidates" in first.notes[0]
    assert first.prediction.safe
    second = recommend(package, lab.supply(first.missing))
    assert second.edits == [Copy("only", {"WG": 128}, Guard(Devices("nvidia")))]
    assert not second.missing


def test_a_value_explored_on_one_case_is_asked_for_on_the_others():
    package = one_variant()
    lab = Lab(package, [NVIDIA], by_wg({64: 10, 128: 11, 256: 12, 96: 5}))
    explored = Judge(package, lab.run()).predict([SetDefaults({"WG": 96})]).missing
    first = recommend(package, lab.supply(explored[-1:]))
    assert (first.edits, len(first.missing)) == ([], 3)
    assert [edit.tunables for edit in recommend(package, lab.supply(first.missing)).edits] == [{"WG": 96}]


@pytest.mark.parametrize("devices", [[], [NVIDIA]])
def test_no_results_give_no_edit_and_name_the_run(devices):
    advice = recommend(one_variant(), Evidence(devices, {}))
    assert not advice.edits
    assert "wgfarm run" in advice.notes[0]


@pytest.mark.parametrize(
    ("edits", "portable", "rule"),
    [
        ([SetPriority("second", 20)], False, "guard"),
        ([Demote("first", Guard(Devices("apple")))], False, "guard"),
        ([Demote("first", Guard(Devices("nvidia")))], True, "guard"),
        ([Exclude("first", Devices("nvidia")), Exclude("second", Devices("nvidia"))], False, "no_variant"),
        ([SetThreshold("WG", 128, Devices("nvidia"))], False, "unmeasurable"),
    ],
)
def test_the_judge_names_the_rule_that_a_hand_made_edit_breaks(edits, portable, rule):
    package = two_variants()
    evidence = Lab(package, [NVIDIA], by_variant(first=10, second=5)).run()
    prediction = Judge(package, evidence, Options(portable=portable)).predict(edits)
    assert {violation.rule for violation in prediction.violations} == {rule}


@pytest.mark.parametrize(
    "options", [{"objective": "best"}, {"max_slowdown": -1}, {"device_weights": {"*": float("nan")}}]
)
def test_senseless_options_are_refused(options):
    with pytest.raises(WgfarmError):
        Options(**options)
