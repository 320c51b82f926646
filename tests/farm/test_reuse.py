"""Results belong to plans: what is measured again, and what never is."""

import pytest

from tests.farm import planted, replay
from tests.farm.replay import ReplayPost
from wgfarm_agents.protocol import Verdict

SIZES = {"WORKGROUP_SIZE": [8, 16, 32, 64, 128, 256]}


def second_run(store, first, second, post=None, **options):
    replay.run(store, first, ReplayPost())
    post = post or ReplayPost()
    replay.run(store, second, post, **options)
    return post


def test_values_that_give_one_plan_are_measured_once(store):
    post = ReplayPost()
    replay.run(store, planted.package(space={"UNREAD": [1, 2, 3], "WORKGROUP_SIZE": [64, 128]}), post)
    assert len(post.measured) == len(set(post.measured)) == 2 * 2 * 2


def test_a_second_run_measures_nothing_and_says_that_it_reused(store, farm):
    assert second_run(store, planted.package(), planted.package()).measured == []
    assert farm.results()["reused"].all()
    assert not farm.results(job=1)["reused"].any()


def test_fresh_measures_everything_again(store, farm):
    assert len(second_run(store, planted.package(), planted.package(), fresh=True).measured) == 4
    assert not farm.results()["reused"].any()


def test_renaming_a_case_or_moving_a_priority_loses_no_result(store):
    other = planted.package(
        variants=[planted.variant("slow", 1), planted.variant("fast", 2)],
        benches=[planted.case("renamed", 20_000)],
    )
    assert second_run(store, planted.package(), other).measured == []


def test_a_changed_template_is_measured_beside_its_closest_rivals_only(store):
    changed = planted.TEMPLATE.replace("+ 0.5", "+ 0.25")
    post = second_run(store, planted.package(space=SIZES), planted.package(space=SIZES, template=changed))
    tested, timed = sorted(post.batches, key=lambda batch: batch.timed)
    assert ["0.25" in plan.passes[0].wgsl for plan in tested.plans] == [True] * 6
    assert sorted("0.25" in plan.passes[0].wgsl for plan in timed.plans) == [False] * 3 + [True] * 6


def test_old_times_do_not_stand_beside_new_ones_from_another_state(store, farm):
    changed = planted.package(space=SIZES, template=planted.TEMPLATE.replace("+ 0.5", "+ 0.25"))
    throttled = ReplayPost(sentinel=10.0, rule=lambda plan: 2 * replay.planted_rule(plan))
    second_run(store, planted.package(space=SIZES), changed, throttled)
    timed = farm.results().query("kind == 'bench'")
    assert not timed["reused"].any()
    assert timed["median_us"].min() >= 20


@pytest.mark.parametrize(
    "change",
    [{"tolerance": 0.5}, {"data": {"kind": "constant", "value": 0}}],
    ids=["tolerance", "expectation"],
)
def test_a_changed_expectation_reuses_nothing(store, change):
    test = planted.case("small", 100)
    test["outputs"]["y"] |= change
    post = second_run(store, planted.package(benches=[]), planted.package(tests=[test], benches=[]))
    assert len(post.measured) == 2


@pytest.mark.parametrize("change", [{"driver": "2"}, {"runtime": "wgpu"}])
def test_another_driver_or_runtime_is_another_device(store, farm, change):
    post = second_run(store, planted.package(), planted.package(), ReplayPost(replay.device(**change)))
    assert len(post.measured) == 4
    assert farm.results()["device"].nunique() == 2


def test_methods_never_mix(store, farm):
    post = second_run(store, planted.package(), planted.package(), cache="cold")
    assert [(batch.method.cache, len(batch.plans)) for batch in post.batches] == [("cold", 2)]
    assert set(farm.results()["method"]) == {"", "cold/auto"}


def test_a_plan_that_was_wrong_once_stays_wrong(store, farm):
    replay.run(store, planted.package(), ReplayPost(rule=lambda plan: Verdict("wrong", "a race")))
    replay.run(store, planted.package(), ReplayPost(), fresh=True)
    assert set(farm.results()["status"]) == {"wrong"}
    assert farm.results()["median_us"].isna().all()


def test_a_timeout_is_tried_again_only_with_more_time(store, farm):
    replay.run(store, planted.package(), ReplayPost(rule=lambda plan: Verdict("timeout", "slow")), timeout=1)
    assert replay.run(store, planted.package(), ReplayPost(), timeout=1).measured == 0
    replay.run(store, planted.package(), ReplayPost(), timeout=2)
    assert set(farm.results()["status"]) == {"pass"}


def test_an_unverified_plan_is_checked_again_only_once_there_is_a_reference(store, farm):
    packages = [planted.package(benches=[]), planted.package(benches=[], name="NoSuchOp")]
    replay.run(store, packages, ReplayPost(rule=lambda plan: Verdict("unverified")))
    assert replay.run(store, packages, ReplayPost()).measured == 2
    assert dict(farm.results()[["package", "status"]].values) == {
        "ai.onnx.Neg": "pass",
        "ai.onnx.NoSuchOp": "unverified",
    }


def test_values_set_by_hand_are_tested_too_and_stay_in_later_runs(store, farm):
    replay.run(store, planted.package(), ReplayPost(), values={"WORKGROUP_SIZE": [48]})
    assert replay.run(store, planted.package(), ReplayPost()).measured == 0
    rows = farm.results()
    assert sorted(rows[rows["tunables"] == {"WORKGROUP_SIZE": 48}]["kind"]) == ["bench"] * 2 + ["test"] * 2


def test_all_that_a_bench_sweeps_is_tested(store, farm):
    bench = planted.case("large", 20_000, tunableSpace={"WORKGROUP_SIZE": [16, 32]})
    replay.run(store, planted.package(benches=[bench]), ReplayPost())
    tested = farm.results().query("kind == 'test' and variant == 'fast'")
    assert sorted(values.get("WORKGROUP_SIZE", 64) for values in tested["tunables"]) == [16, 32, 64]


def test_plans_that_only_a_mask_reaches_are_measured_but_are_not_the_best(store, farm):
    poor = planted.variant("fast", when=['not device.features.has("subgroups")'])
    post = ReplayPost(replay.device(features=frozenset({"subgroups"})))
    replay.run(store, planted.package(variants=[planted.variant("slow", 1), poor]), post)
    assert set(farm.results()["variant"]) == {"slow"}
    assert set(farm.results(masks=True).query("mask == 'baseline'")["status"]) == {"pass"}
    assert farm.efficiency()["efficiency"].item() == 1


def test_a_plan_skipped_for_lack_of_memory_is_tried_again(store, farm):
    full = ReplayPost(rule=lambda plan: Verdict("skipped", "no memory"))
    replay.run(store, planted.package(), full)
    replay.run(store, planted.package(), ReplayPost())
    replay.run(store, planted.package(), full, cache="cold")
    assert replay.run(store, planted.package(), ReplayPost()).measured == 0
    assert set(farm.results()["status"]) == {"pass"}


def test_a_job_changes_what_reports_show_only_through_its_results(store, farm):
    replay.run(store, planted.package(), ReplayPost(), calls=1)
    replay.run(store, planted.package(), ReplayPost(), tests_only=True)
    replay.run(store, planted.package(space=SIZES), ReplayPost(leaves_after=0))
    assert list(farm.results()["method"]) == ["", "", "warm/1", "warm/1"]


def narrow_is_wrong(plan):
    return Verdict("wrong") if "workgroup_size(16)" in plan.passes[0].wgsl else 10.0


@pytest.mark.parametrize("narrower", [{"tests_only": True}, {"presets": "quick"}, {"cases": "small"}])
def test_a_narrower_run_hides_no_failed_test(store, narrower):
    wide = planted.case("wide", 30_000, tunableSpace={"WORKGROUP_SIZE": [16]})
    package = planted.package(benches=[wide, planted.case("large", 20_000, preset="quick")])
    replay.run(store, package, ReplayPost(rule=narrow_is_wrong))
    assert replay.run(store, package, ReplayPost(), **narrower).failures == 2


def test_a_failed_value_that_the_package_never_listed_is_not_held_against_it(store):
    post = ReplayPost(rule=narrow_is_wrong)
    assert replay.run(store, planted.package(), post, values={"WORKGROUP_SIZE": [16]}).failures == 4
    assert replay.run(store, planted.package(), post).failures == 0
