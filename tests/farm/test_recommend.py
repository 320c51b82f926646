import json

import numpy as np
import pytest

from tests.farm import scenarios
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
    Undemote,
    apply_edits,
)
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.planner import Planner

NVIDIA, AMD = device("nvidia", "ampere"), device("amd", "rdna-3")
SPACE = {"WG": [64, 128, 256]}
SIZES = [2**power for power in range(6, 18)]


def size(case):
    return case.inputs["x"].count


def by_wg(times):
    return lambda gpu, case, name, tunables: times[tunables["WG"]]


def by_variant(**times):
    return lambda gpu, case, name, tunables: times[name]


def one_variant(**keys):
    return flat_package([variant("only")], **{"space": SPACE} | keys)


def two_variants(**keys):
    return flat_package([variant("first", 10), variant("second")], **keys)


def advice_for(package, devices, behaviour, **options):
    return recommend(package, Lab(package, devices, behaviour).run(), Options(**options))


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
    assert any("wgfarm run" in note for note in advice.notes)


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


def test_a_threshold_of_the_published_pool_is_tuned_for_one_vendor_only(corpus):
    package, evidence = scenarios.pool_threshold(corpus)
    (edit,) = recommend(package, evidence).edits
    assert (type(edit), edit.tunable, edit.devices) == (
        SetThreshold,
        "PLANE_PARALLEL_AMORTIZED_SPATIAL",
        Devices("nvidia"),
    )
    before, after = Planner(package), Planner(apply_edits(package, [edit]))
    changed = {
        gpu.profile.adapter_info["vendor"]
        for gpu in [*evidence.devices, device("")]
        for case in package.cases
        if before.select(case, gpu.profile) != after.select(case, gpu.profile)
    }
    assert changed == {"nvidia"}


@pytest.mark.parametrize(
    ("kernel", "best_mean", "best_worst"), [("convolution", 0.872, 0.657), ("dedispersion", 0.962, 0.922)]
)
def test_on_six_real_gpus_the_portable_choice_is_the_optimum(timing_tables, kernel, best_mean, best_worst):
    package, evidence, times = scenarios.tuner_tables(timing_tables / kernel)
    optima = scenarios.portable_optima(times)
    assert (optima["arithmetic"], optima["worst"]) == pytest.approx((best_mean, best_worst), abs=5e-4)
    for objective, optimum in optima.items():
        advice = recommend(package, evidence, Options(objective, portable=True, max_slowdown=None))
        assert getattr(advice.prediction.fleet_after, objective) == pytest.approx(optimum, abs=1e-9)
        assert len(advice.edits) == 1


def test_on_six_real_gpus_guards_reach_the_ceiling_by_architecture(timing_tables):
    package, evidence, _ = scenarios.tuner_tables(timing_tables / "convolution")
    advice = recommend(package, evidence, Options("arithmetic", max_slowdown=None))
    assert advice.prediction.fleet_before.arithmetic == pytest.approx(0.404, abs=5e-4)
    assert advice.prediction.fleet_after.arithmetic == pytest.approx(0.9436, abs=5e-5)


def test_a_modelled_gemm_is_tuned_well_with_few_edits_and_also_on_unseen_shapes():
    trials = list(scenarios.gemm_trials(seeds=3))
    assert np.median([trial.tuned.mean for trial in trials]) >= 0.97
    assert np.median([trial.tuned.worst for trial in trials]) >= 0.85
    assert np.median([trial.unseen.mean for trial in trials]) >= 0.92
    assert max(trial.edits for trial in trials) <= 8
    assert all(abs(trial.predicted.mean - trial.tuned.mean) < 0.03 for trial in trials)
