"""What an edit may promote, given that it also reaches shapes that no case has."""

from dataclasses import replace

import pytest

from tests.farm import planted, replay
from tests.farm.advising import size
from tests.farm.replay import ReplayPost
from tests.farm.synthetic import Lab, device, flat_package, variant
from wgfarm.recommend import Judge, recommend
from wgfarm_agents.protocol import Verdict
from wgfarm_kernels.edits import Copy, Demote, Devices, Exclude, Guard, SetPriority

NVIDIA = device("nvidia")


def test_a_shape_rule_waits_for_tests_that_it_does_not_reach():
    def behaviour(gpu, case, name, tunables):
        return 10 if name == "usual" else "wrong" if case.kind == "test" else 2 if size(case) > 100 else 20

    package = flat_package([variant("usual", 10), variant("large")], sizes=(16, 32, 1024, 4096, 16384, 65536))
    lab = Lab(package, [NVIDIA], behaviour)
    first = recommend(package, lab.run(lambda case: case.kind == "bench"))
    assert not first.edits
    assert ("test/n7", "large") in {(request.case, request.variant) for request in first.missing}
    second = recommend(package, lab.supply(first.missing))
    assert not (second.edits or second.missing)


@pytest.mark.parametrize(
    "edit", [SetPriority("wrong", 25), SetPriority("sound", 5), Demote("sound", Guard(Devices("nvidia")))]
)
def test_a_failed_variant_never_overtakes_a_sound_one_behind_a_third(edit):
    variants = [variant("even", 30, when=["n % 2 == 0"]), variant("sound", 20), variant("wrong", 10)]
    package = flat_package(variants, tests=(8,))
    evidence = Lab(package, [NVIDIA], lambda gpu, case, name, _: "wrong" if name == "wrong" else 10).run()
    prediction = Judge(package, evidence).predict([edit])
    assert not prediction.changes
    assert "failed_elsewhere" in [violation.rule for violation in prediction.violations]


def test_a_variant_that_cannot_be_planned_for_one_case_is_promoted_for_none():
    brittle = variant("brittle")
    brittle["passes"][0]["dispatch"] = {"x": "n / 64"}
    package = flat_package([variant("usual", 10), brittle], sizes=(7, 1024, 4096, 16384, 65536))
    advice = recommend(
        package, Lab(package, [NVIDIA], lambda gpu, case, name, _: 10 if name == "usual" else 2).run()
    )
    assert not advice.edits
    assert any("brittle is fastest on bench/n1024, but has failed" in note for note in advice.notes)


def test_a_case_that_had_no_memory_for_the_old_plan_must_try_the_new_one():
    def behaviour(gpu, case, name, tunables):
        return "skipped" if size(case) > 10_000 else 640 / tunables["WG"]

    package = flat_package([variant("only")], space={"WG": [64, 128]})
    whole = Lab(package, [NVIDIA], behaviour).run()
    edit = Copy("only", {"WG": 128}, Guard(Devices("nvidia")))
    assert Judge(package, whole).predict([edit]).safe
    key = NVIDIA.key, "bench/n16384"
    partial = replace(whole, outcomes={**whole.outcomes, key: dict([*whole.outcomes[key].items()][:1])})
    assert [request.case for request in Judge(package, partial).predict([edit]).missing] == ["bench/n16384"]


def test_one_lucky_run_does_not_make_a_crashing_variant_fit_to_ship(store, farm):
    def crashing(plan):
        return 100.0 if "waste" in plan.passes[0].wgsl else Verdict("crash")

    replay.run(store, planted.package(), ReplayPost(rule=crashing), tests_only=True)
    assert replay.run(store, planted.package(), ReplayPost(), fresh=True).failures == 0
    assert farm.recommend("Neg").empty


def test_a_variant_that_alone_had_no_memory_for_a_test_is_not_promoted():
    def behaviour(gpu, case, name, tunables):
        return 10 if name == "usual" else "skipped" if case.kind == "test" else 2 if size(case) > 100 else 20

    package = flat_package([variant("usual", 10), variant("large")], sizes=(16, 32, 1024, 4096, 16384, 65536))
    assert not recommend(package, Lab(package, [NVIDIA], behaviour).run()).edits


def test_a_repair_stands_although_another_runtime_fails_a_variant_further_down():
    def behaviour(gpu, case, name, tunables):
        return "wrong" if (gpu.runtime, name) in (("dawn", "first"), ("wgpu", "third")) else 10

    package = flat_package([variant("first", 30), variant("second", 20), variant("third", 10)])
    evidence = Lab(package, [NVIDIA, device("nvidia", runtime="wgpu")], behaviour).run()
    assert recommend(package, evidence).edits == [Exclude("first", Devices("nvidia"))]
