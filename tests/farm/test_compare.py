import random

import pytest

from tests.farm import planted, replay
from tests.farm.replay import ReplayPost
from wgfarm import WgfarmError
from wgfarm_agents.protocol import Verdict

CHANGED = planted.TEMPLATE.replace("+ 0.5", "+ 0.25")


def verdicts(store, farm, second, post, **options):
    replay.run(store, planted.package(), ReplayPost())
    replay.run(store, second, post, **options)
    return dict(farm.compare(1, 2)[["case", "verdict"]].values)


def scaled(factor, **more):
    return ReplayPost(rule=lambda plan: factor * (100 if "waste" in plan.passes[0].wgsl else 10), **more)


@pytest.mark.parametrize(("factor", "verdict"), [(1.1, "slower"), (0.9, "faster"), (1.005, "same")])
def test_a_changed_kernel_is_compared_with_its_old_self(store, farm, factor, verdict):
    assert verdicts(store, farm, planted.package(template=CHANGED), scaled(factor)) == {"large": verdict}


def test_a_shared_timing_is_not_called_the_same(store, farm):
    assert verdicts(store, farm, planted.package(), ReplayPost()) == {"large": "not measured again"}


def test_a_new_driver_is_compared_with_the_old(store, farm):
    post = scaled(1.2, on=replay.device(driver="2"))
    assert verdicts(store, farm, planted.package(), post) == {"large": "slower"}


@pytest.mark.parametrize(
    ("post", "options"), [({"sentinel": 6.0}, {}), ({}, {"calls": 1})], ids=["state", "method"]
)
def test_unlike_measurements_are_not_compared(store, farm, post, options):
    found = verdicts(store, farm, planted.package(template=CHANGED), scaled(1.2, **post), **options)
    assert found == {"large": "unsure"}
    assert farm.compare(1, 2)["ratio"].isna().item() == bool(options)


def test_a_newly_wrong_candidate_is_found_even_if_it_is_not_selected(store, farm):
    worse = planted.package(variants=[planted.variant("slow", 20), planted.variant("lazy", 10)])
    assert verdicts(store, farm, worse, ReplayPost()) == {"large": "newly wrong", "small": "newly wrong"}
    assert "fixed" in set(farm.compare(2, 1)["verdict"])


def test_noise_over_many_cases_raises_no_alarm(store, farm):
    noise = random.Random(1)
    cases = [planted.case(f"n{i}", 1 + i) for i in range(400)]
    for template in (planted.TEMPLATE, CHANGED):
        # Half as noisy again as the intervals admit.
        post = ReplayPost(rule=lambda plan: 100 * noise.lognormvariate(0, 0.004))
        replay.run(
            store, planted.package(variants=[planted.variant("slow")], benches=cases, template=template), post
        )
    assert set(farm.compare(1, 2)["verdict"]) <= {"same", "unsure"}


def test_jobs_with_nothing_in_common_are_refused(store, farm):
    with pytest.raises(WgfarmError, match="no case on a common device"):
        verdicts(store, farm, planted.package(), ReplayPost(replay.device("Other")))


def test_under_a_new_driver_only_a_change_beyond_the_sentinels_counts(store, farm):
    post = scaled(1.1, on=replay.device(driver="2"), sentinel=5.5)
    assert verdicts(store, farm, planted.package(), post) == {"large": "unsure"}
    replay.run(store, planted.package(), scaled(3, on=replay.device(driver="3"), sentinel=5.5))
    assert list(farm.compare(1, 3)["verdict"]) == ["slower"]


def test_a_case_that_the_second_job_has_not_reached_is_not_called_removed(store, farm):
    benches = [planted.case("large", 20_000), planted.case("larger", 30_000)]
    replay.run(store, planted.package(tests=[], benches=benches), ReplayPost())
    replay.run(store, planted.package(tests=[], benches=benches), ReplayPost(leaves_after=1), fresh=True)
    assert sorted(farm.compare(1, 2)["verdict"]) == ["not finished", "same"]


def test_a_plan_that_turns_wrong_when_measured_afresh_is_newly_wrong(store, farm):
    post = ReplayPost(rule=lambda plan: Verdict("wrong", "a race"))
    assert set(verdicts(store, farm, planted.package(), post, fresh=True).values()) == {"newly wrong"}


def test_an_old_fault_under_a_new_label_is_not_new(store, farm):
    variants = [planted.variant("fast", 20), planted.variant("lazy")]
    for space in ({}, {"WORKGROUP_SIZE": [64]}):
        replay.run(store, planted.package(variants=variants, space=space), ReplayPost())
    assert list(farm.compare(1, 2)["verdict"]) == ["not measured again"]


def test_a_new_case_and_a_device_that_never_came_are_not_finished(store, farm):
    one, two = replay.device("One"), replay.device("Two")
    replay.run(store, planted.package(tests=[]), ReplayPost(one), ReplayPost(two))
    grown = planted.package(tests=[], benches=[planted.case("large", 20_000), planted.case("new", 30_000)])
    replay.run(store, grown, ReplayPost(one, leaves_after=0))
    waiting = farm.compare(1, 2).query("verdict == 'not finished'")
    assert waiting[["case", "device"]].values.tolist() == [["large", two.name], ["new", one.name]]
