"""How a job spreads over devices, and what it does when they fail, come and go."""

from dataclasses import replace

import pytest
from sqlalchemy import select

from tests.farm import planted, replay
from tests.farm.replay import ReplayFleet, ReplayPost
from wgfarm import WgfarmError
from wgfarm.jobs import control
from wgfarm.jobs.posts import BatchFailed, WorkerDied
from wgfarm.store.schema import batches
from wgfarm_agents.protocol import Difference, Report, Verdict


def many_cases(count=12, **parts):
    return planted.package(tests=[], benches=[planted.case(f"n{i}", 2000 + i) for i in range(count)], **parts)


def test_twins_share_the_cases_and_each_case_stays_on_one_card(store, farm):
    posts = [ReplayPost(host=name, seconds=0.02) for name in "ab"]
    replay.run(store, many_cases(), *posts)
    rows = farm.results()
    assert set(rows["host"]) == {"a", "b"}
    assert (rows.groupby("case")["host"].nunique() == 1).all()
    assert sum(len(post.measured) for post in posts) == len(rows) == 24


def test_a_slow_device_holds_up_nobody(store):
    quick, slow = ReplayPost(replay.device("Quick")), ReplayPost(replay.device("Slow"), seconds=1000)
    job = replay.run(store, many_cases(40), slow, quick, budget=3)
    assert [(device.done, device.total) for device in job.devices] == [(40, 40), (0, 40)]
    assert (job.state, job.shortfall) == ("incomplete", "")


def test_a_host_that_joins_during_a_job_gets_work(store):
    first, twin, other = ReplayPost(seconds=0.2), ReplayPost(host="twin"), ReplayPost(replay.device("Other"))
    job = replay.run(
        store, many_cases(), fleet=ReplayFleet([first], [twin, other], when=lambda: first.batches)
    )
    assert job.state == "done"
    assert twin.batches
    assert len(other.batches) == 12


def test_the_work_of_a_host_that_leaves_moves_to_its_twin(store, farm):
    job = replay.run(
        store, many_cases(), ReplayPost(host="a", leaves_after=1), ReplayPost(host="b", seconds=0.02)
    )
    assert job.state == "done"
    assert "a left" in job.devices[0].note
    assert len(farm.results()) == 24


def test_without_a_twin_it_stays_pending_until_resumed(store, farm):
    job = replay.run(store, many_cases(), ReplayPost(leaves_after=5))
    assert job.state == "incomplete"
    assert job.message.startswith("7 cases wait for Replay")
    assert list(farm.devices(look=False)["state"]) == ["left"]
    back = ReplayPost()
    assert replay.drive(store, control.reopen(store, 1), ReplayFleet([back])).state == "done"
    assert len(back.batches) == 7


def test_tests_and_primary_cases_come_first(store):
    benches = [
        planted.case("stress", 4, preset="stress"),
        planted.case("model", 3, preset="model"),
        planted.case("primary", 2, preset="stress", bench={"primary": True}),
    ]
    package = planted.package(tests=[planted.case("test", 1)], benches=benches)
    job = replay.run(store, package, ReplayPost(leaves_after=0))
    with store.read() as db:
        order = db.exec_driver_sql('SELECT "case" FROM units ORDER BY rowid').scalars().all()
    assert job.state == "incomplete"
    assert order == ["test", "primary", "model", "stress"]


class Fragile(ReplayPost):
    """Dies on each call for which `deadly` holds, and hangs in the planted endless shader."""

    def __init__(self, deadly):
        super().__init__()
        self.deadly, self.calls = deadly, 0

    async def run(self, batch, data):
        self.calls += 1
        if self.deadly(batch, self.calls):
            raise WorkerDied
        for plan in batch.plans:
            if "cap a loop" in plan.passes[0].wgsl:
                return Report({plan.hash: Verdict("timeout", "no end")}, {}, spent=True)
        return await super().run(batch, data)


def garbled(batch, _):
    return any("no_such" in plan.passes[0].wgsl for plan in batch.plans)


@pytest.mark.parametrize("deadly", [garbled, lambda batch, call: batch.timed and garbled(batch, call)])
def test_only_the_plan_that_kills_the_worker_is_blamed(store, farm, deadly):
    variants = [planted.variant(kind) for kind in ("slow", "garbled", "endless", "fast")]
    assert replay.run(store, many_cases(3, variants=variants), Fragile(deadly)).state == "done"
    statuses = farm.results().groupby("variant")["status"].agg(set).to_dict()
    assert statuses == {"slow": {"pass"}, "garbled": {"crash"}, "endless": {"timeout"}, "fast": {"pass"}}


def test_a_worker_killed_from_outside_blames_no_kernel(store, farm):
    replay.run(store, many_cases(), Fragile(lambda _, call: call in (1, 3, 9)))
    assert set(farm.results()["status"]) == {"pass"}
    with store.read() as db:
        assert len(db.execute(select(batches)).all()) == 12


def test_a_device_that_fails_again_and_again_is_set_aside_with_the_reason(store, farm):
    job = replay.run(store, many_cases(), Fragile(lambda batch, _: len(batch.plans) > 1))
    assert job.state == "incomplete"
    assert "set aside: its worker died 3 times" in job.devices[0].note
    assert farm.results().empty


def test_a_faulty_case_is_a_finding_and_the_job_goes_on(store, farm):
    faulty = planted.case("faulty", 8, attrs={"undeclared": 1})
    job = replay.run(store, planted.package(tests=[faulty]), ReplayPost())
    assert (job.state, job.failures) == ("done", 1)
    assert "undeclared" in farm.failures()["reason"].item()
    assert set(farm.results().query("kind == 'bench'")["status"]) == {"pass"}


def test_a_case_beyond_the_limits_is_skipped_with_the_numbers(store, farm):
    post = ReplayPost()
    job = replay.run(store, planted.package(tests=[], benches=[planted.case("huge", 2**28)]), post)
    assert (job.failures, post.batches) == (0, [])
    assert list(farm.results()["status"]) == ["skipped"]
    assert "1073741824" in farm.results()["reason"].item().replace(",", "")


def test_a_wrong_selection_is_broken_and_stays_out_of_the_mean(store, farm):
    replay.run(
        store, planted.package(variants=[planted.variant("lazy", 9), planted.variant("fast")]), ReplayPost()
    )
    (row,) = farm.efficiency().to_dict("records")
    assert (row["broken"], row["efficiency"]) == (2, None)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"presets": "quack"}, "no case has the preset 'quack'; there are: quick"),
        ({"cases": "tiny*"}, "no case matches"),
        ({"devices": "amd"}, "no device matches amd. Found: Replay"),
        ({"values": {"WG": [1]}}, "no package has the tunable 'WG'"),
        ({"values": {"WORKGROUP_SIZE": ["6r"]}}, "takes a number, not '6r'"),
        ({"values": {"WORKGROUP_SIZE": [float("nan")]}}, "values: "),
        ({"timeout": 0}, "timeout: Input should be greater than 0"),
    ],
)
def test_a_mistyped_option_does_not_pass_for_a_clean_run(store, options, cause):
    with pytest.raises(WgfarmError, match=cause):
        replay.run(store, planted.package(), ReplayPost(), **options)


def test_the_estimate_counts_what_is_missing_and_learns_the_pace(store, farm):
    replay.run(store, many_cases(4), ReplayPost(seconds=0.1))
    (row,) = farm.estimate(many_cases(10)).to_dict("records")
    assert (row["cases"], row["plans"], row["to_measure"], row["from_history"]) == (10, 20, 12, True)
    assert row["seconds"] >= 0.6


def test_on_a_local_software_device_no_data_is_made_during_a_measurement(store):
    post = ReplayPost(replace(replay.device(), software=True), seconds=0.05)
    post.local, overlaps = True, []

    class Watched(ReplayFleet):
        def share(self, data):
            overlaps.append(len(post.batches) != post.answered)
            return data

    assert replay.run(store, many_cases(30), fleet=Watched([post])).state == "done"
    assert overlaps == [False] * 30


def test_a_worker_that_dies_whatever_it_runs_blames_no_kernel(store, farm):
    job = replay.run(store, many_cases(), Fragile(lambda *_: True))
    assert "dies even with no kernel" in job.message
    assert farm.results().empty


def test_an_agents_error_costs_one_case_and_not_the_device(store, farm):
    def one_is_too_large(batch, _):
        if batch.plans[0].buffers[0].size == 4 * 2001:
            raise BatchFailed("the agent failed: MemoryError()")

    job = replay.run(store, many_cases(), Fragile(one_is_too_large))
    assert (job.state, job.failures, farm.failures()["case"].item()) == ("done", 1, "n1")


def test_a_device_that_was_asked_for_and_is_absent_leaves_the_job_incomplete(store):
    job = replay.run(store, planted.package(), ReplayPost(), devices=["replay", "amd"])
    assert job.shortfall == "job 1 is incomplete: no device matches amd"


@pytest.mark.parametrize(
    "verdict",
    [Verdict("skipped", "too large"), Verdict("unverified", "differs", (Difference("y", 0, 1, 2),))],
)
def test_a_selection_that_alone_cannot_run_or_that_is_disputed_is_a_finding(store, farm, verdict):
    post = ReplayPost(rule=lambda plan: verdict if "waste" in plan.passes[0].wgsl else 10.0)
    assert replay.run(store, planted.package(name="NoSuchOp"), post).failures == 2
    assert set(farm.failures()["variant"]) == {"slow"}
