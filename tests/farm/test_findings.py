"""A fault that was found stays in the reports, however options and jobs combine."""

import asyncio
from contextlib import closing

import pytest

from tests.farm import planted, replay
from tests.farm.replay import ReplayFleet, ReplayPost
from wgfarm.jobs import control, handoff, request
from wgfarm.store.database import Store
from wgfarm.store.jobs import load_job, set_state
from wgfarm_agents.protocol import Difference, Report, Verdict

WRONG = Verdict("wrong", "planted")
FAST = [planted.variant("fast")]
LAZY_FIRST = [planted.variant("lazy", 20), planted.variant("fast")]


def has(text, plan):
    return text in plan.passes[0].wgsl


def is_wide(plan):
    return has("workgroup_size(256)", plan)


def is_bench(plan):
    return plan.buffers[0].size > 4096


def lazy_fails_benches(plan):
    return WRONG if is_bench(plan) and has("1024u", plan) else 10.0


def wide_wins_but_fails_tests(plan):
    return (2.0 if is_bench(plan) else WRONG) if is_wide(plan) else 10.0


def on_a_lone_host(store, farm, package, post, **options):
    work = store.path.with_name("work.db")
    handoff.emit(store, *request.prepare(store, [package], print, **options), work)
    with closing(Store(store.path.with_name("host.db"))) as host:
        replay.drive(host, control.create(host, *handoff.take_in(host, work)), ReplayFleet([post]))
    farm.merge(host.path)


def test_a_search_that_is_cut_short_reports_what_it_found(store, farm):
    class Cancelled(ReplayPost):
        async def run(self, batch, data):
            if batch.timed and any(earlier.timed for earlier in self.batches):
                with store.write() as db:
                    set_state(db, load_job(db, 1).id, "cancelling")
                await asyncio.Event().wait()
            return await super().run(batch, data)

    job = replay.run(
        store,
        planted.package(variants=LAZY_FIRST, tests=[]),
        Cancelled(rule=lazy_fails_benches),
        explore=True,
    )
    assert (job.state, job.failures, job.devices[0].done) == ("cancelled", 1, 0)
    assert list(farm.failures(job=1)["variant"]) == list(farm.failures()["variant"]) == ["lazy"]
    assert farm.cases(cases="large")["best"].isna().all()


def test_a_host_lost_in_the_last_round_leaves_that_round_for_resume(store, farm):
    class Leaving(ReplayPost):
        async def run(self, batch, data):
            if not batch.timed and any(map(is_wide, batch.plans)):
                raise replay.HostLeft("its host left the farm")
            return await super().run(batch, data)

    job = replay.run(
        store, planted.package(variants=FAST), Leaving(rule=wide_wins_but_fails_tests), explore=True
    )
    assert (job.state, job.failures) == ("incomplete", 0)
    post = ReplayPost(rule=wide_wins_but_fails_tests)
    job = replay.drive(store, control.reopen(store, 1), ReplayFleet([post]))
    assert (job.state, job.failures) == ("done", 1)
    assert not any(batch.timed for batch in post.batches)


def test_a_resumed_search_keeps_its_findings_after_another_job(store):
    def post(name, **more):
        return ReplayPost(replay.device(name), rule=lambda plan: WRONG if is_wide(plan) else 10.0, **more)

    package = planted.package(variants=FAST)
    assert replay.run(store, package, post("One"), post("Two", leaves_after=0), explore=True).failures == 1
    assert replay.run(store, package, post("One")).failures == 0
    assert (
        replay.drive(store, control.reopen(store, 1), ReplayFleet([post("One"), post("Two")])).failures == 2
    )


def test_a_search_keeps_a_wrong_point_of_a_declared_space_too_large_to_sweep(store):
    package = planted.package(variants=FAST, tests=[], space={"WORKGROUP_SIZE": list(range(1, 258))})
    post = ReplayPost(rule=lambda plan: WRONG if has("workgroup_size(77)", plan) else 10.0)
    assert [replay.run(store, package, post, explore=each).failures for each in (False, True)] == [1, 1]


@pytest.mark.parametrize("options", [{}, {"explore": True, "tests_only": True}])
def test_a_value_by_hand_that_fails_a_test_is_no_later_jobs_best(store, farm, options):
    package, post = planted.package(variants=FAST), ReplayPost(rule=wide_wins_but_fails_tests)
    assert replay.run(store, package, post, values={"WORKGROUP_SIZE": [256]}, **options).failures == 1
    replay.run(store, package, post)
    assert farm.efficiency()["efficiency"].item() == 1


def test_values_by_hand_stay_under_another_method_and_on_a_lone_host(store, farm):
    package, post = (
        planted.package(variants=FAST),
        ReplayPost(rule=lambda plan: 2.0 if is_wide(plan) else 10.0),
    )
    replay.run(store, package, post, values={"WORKGROUP_SIZE": [256]})
    replay.run(store, package, post, cache="cold")
    assert farm.efficiency()["efficiency"].item() == pytest.approx(0.2)
    on_a_lone_host(store, farm, package, post)
    assert farm.efficiency()["efficiency"].item() == pytest.approx(0.2)


def test_a_run_by_another_method_hides_no_fault_and_shows_none_twice(store, farm):
    benches = [planted.case("large", 20_000), planted.case("tiny", 500)]
    package, post = planted.package(variants=LAZY_FIRST, benches=benches), ReplayPost(rule=lazy_fails_benches)
    for options in ({}, {"cache": "cold"}, {"calls": 1, "cases": "tiny"}, {"calls": 1}):
        replay.run(store, package, post, **options)
        assert list(farm.failures()["case"]) == ["large"]
        assert farm.efficiency()["broken"].item() == 1


def test_merging_a_job_of_tests_hides_no_bench(store, farm):
    package = planted.package(variants=LAZY_FIRST)
    replay.run(store, package, ReplayPost(rule=lazy_fails_benches))
    apple = ReplayPost(replay.device("Apple"), rule=lazy_fails_benches)
    on_a_lone_host(store, farm, package, apple, tests_only=True)
    assert list(farm.results(cases="large")["status"]) == ["wrong", "pass"]


def test_with_no_reference_a_verdict_counts_only_beside_a_plan_that_the_package_still_has(store):
    class Comparing(ReplayPost):
        async def run(self, batch, data):
            differences = {True: (), False: (Difference("y", 1024, 0.0, 1.0),)}
            lazy = has("1024u", batch.plans[0])
            return Report(
                {
                    p.hash: Verdict("unverified", "", differences[has("1024u", p) == lazy])
                    for p in batch.plans
                },
                {},
            )

    def failures(*kinds):
        variants = [planted.variant(kind, 10 - index) for index, kind in enumerate(kinds)]
        job = replay.run(store, planted.package(name="NoSuchOp", variants=variants, benches=[]), Comparing())
        return job.failures, job.measured

    assert failures("lazy", "fast") == (1, 2)
    assert failures("slow", "fast") == (0, 2)
    assert failures("slow", "lazy") == (1, 2)
    assert failures("fast", "slow", "lazy") == (1, 0)


def test_a_fresh_job_that_is_cut_short_removes_nothing(store, farm):
    class Leaving(ReplayPost):
        async def run(self, batch, data):
            if self.batches:
                raise replay.HostLeft("its host left the farm")
            self.batches.append(batch)
            return Report({batch.plans[0].hash: Verdict("timeout")}, {}, spent=True)

    package = planted.package(variants=[planted.variant("slow", 30), *LAZY_FIRST], tests=[])
    replay.run(store, package, ReplayPost(rule=lazy_fails_benches), values={"WORKGROUP_SIZE": [256]})
    before = list(farm.results()["status"])
    assert replay.run(store, package, ReplayPost(leaves_after=0), fresh=True).failures == 0
    assert list(farm.results()["status"]) == before
    assert replay.run(store, package, Leaving(), fresh=True).state == "incomplete"
    assert list(farm.results()["status"])[:3] == ["timeout", "wrong", "pass"]


def test_a_merge_brings_the_finding_of_a_case_that_was_cut_short(store, farm):
    package = planted.package(variants=FAST, tests=[])
    replay.run(store, package, ReplayPost())
    post = ReplayPost(rule=lambda plan: WRONG if is_wide(plan) else 10.0, leaves_after=1)
    on_a_lone_host(store, farm, package, post, explore=True)
    assert list(farm.failures()["tunables"]) == [{"WORKGROUP_SIZE": 256}]
