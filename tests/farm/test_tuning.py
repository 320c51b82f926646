"""From stored results to advice: evidence across jobs, follow-up runs, and exploring."""

import math
import re
from dataclasses import replace

import pytest

from tests.farm import planted, replay
from tests.farm.replay import ReplayFleet, ReplayPost
from wgfarm import WgfarmError
from wgfarm.jobs import control
from wgfarm.tuning import verified_gains
from wgfarm_agents.protocol import Verdict
from wgfarm_kernels.check import check_package
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner

TWO_SIZES = [planted.case("quick", 20_000, preset="quick"), planted.case("stress", 40_000, preset="stress")]


def best_at(size):
    def rule(plan):
        used = int(re.search(r"workgroup_size\((\d+)", plan.passes[0].wgsl)[1])
        return 10 * (1 + abs(math.log2(used / size)))

    return rule


def test_an_edit_waits_for_the_cases_that_it_would_change_and_missing_measures_them(store, farm):
    replay.run(store, planted.package(benches=TWO_SIZES), ReplayPost(), presets="quick", cache="cold")
    advice = farm.study("Neg").advise()
    assert {missing.case for missing in advice.missing} == {"bench/stress"}

    post = ReplayPost()
    replay.run(store, "Neg", post, missing=True)
    assert [batch.method.cache for batch in post.batches] == ["cold"]
    advice = farm.study("Neg").advise()
    assert (advice.missing, [efficiency.mean for efficiency in advice.after.values()]) == ([], [1])


def test_times_from_another_state_are_not_evidence_beside_a_revisions_own(store, farm):
    package = planted.package()
    replay.run(store, package, ReplayPost())
    only_fast = planted.package(variants=[planted.variant("fast")])
    replay.run(store, only_fast, ReplayPost(rule=lambda plan: 500.0, sentinel=250.0), fresh=True)
    outcomes = farm.study(package).evidence.outcomes[replay.device().key, "bench/large"]
    assert sorted(round(outcome.time.median, -1) for outcome in outcomes.values()) == [10, 100]


def test_exploring_finds_values_nobody_listed_and_measures_each_winner_everywhere(store, farm):
    package = planted.package(variants=[planted.variant("fast")])
    posts = [ReplayPost(replay.device(v, v), rule=best_at(size)) for v, size in (("amd", 16), ("intel", 256))]
    assert replay.run(store, package, *posts, explore=True).state == "done"
    winners = list(farm.cases(cases="large")["best_tunables"])
    assert [winner["WORKGROUP_SIZE"] for winner in winners] == [16, 256]
    for _, rows in farm.results().groupby(["device", "case"]):
        assert {16, 256} <= {values.get("WORKGROUP_SIZE") for values in rows["tunables"]}

    tuned = Planner(farm.study("Neg").export().package)
    for post, size in zip(posts, (16, 256), strict=True):
        plan = tuned.select(package.benches.cases[0], post.seat.device.profile).plan
        assert f"workgroup_size({size})" in plan.passes[0].wgsl


def test_a_value_that_fails_is_a_finding_of_the_job_that_explored_it_only(store, farm):
    def rule(plan):
        return Verdict("wrong", "too wide") if "workgroup_size(256)" in plan.passes[0].wgsl else 10.0

    package = planted.package(variants=[planted.variant("fast")])
    assert replay.run(store, package, ReplayPost(rule=rule), explore=True).failures == 1
    assert list(farm.failures()["tunables"]) == [{"WORKGROUP_SIZE": 256}]
    assert replay.run(store, package, ReplayPost(rule=rule)).failures == 0


def test_the_api_gives_data_frames_even_of_an_empty_store(store, farm):
    assert farm.results().empty
    assert "efficiency" in farm.efficiency()
    replay.run(store, planted.package(), ReplayPost())
    assert farm.recommend("Neg")["gain"].item() > 8
    assert list(farm.results(cases="large", samples=True)["samples"].map(len)) == [9, 9]


def test_with_no_reference_every_explored_batch_has_the_same_standard(store):
    class Unverifying(ReplayPost):
        async def run(self, batch, data):
            report = await super().run(batch, data)
            return replace(report, verdicts=dict.fromkeys(report.verdicts, Verdict("unverified")))

    post = Unverifying()
    replay.run(store, planted.package(name="NoSuchOp", tests=[]), post, explore=True)
    assert len(post.batches) > 2
    assert len({batch.plans[0].hash for batch in post.batches}) == 1


def test_mending_a_broken_selection_verifies_with_no_finding_and_no_invented_gain(store, farm):
    replay.run(
        store, planted.package(variants=[planted.variant("lazy", 9), planted.variant("fast")]), ReplayPost()
    )
    study = farm.study("Neg")
    export = study.export()
    job = control.create(store, [study.package, export.package], study.verification(export))
    assert replay.drive(store, job, ReplayFleet([ReplayPost()])).failures == 0
    with store.read() as db:
        assert verified_gains(db, job.number, export).values == []


def test_a_device_that_is_gone_holds_edits_back_until_it_is_ignored(store, farm):
    replay.run(store, planted.package(), ReplayPost(replay.device("Old")), tests_only=True)
    replay.run(store, planted.package(), ReplayPost(replay.device("New")))
    nothing, one = farm.recommend("Neg"), farm.recommend("Neg", ignore_devices="old")
    assert (len(nothing), len(one), list(nothing.columns)) == (0, 1, list(one.columns))


@pytest.mark.parametrize("recipe", [{"data": {"kind": "zigzag", "teeth": 3}}, {"dist": "zigzag"}])
def test_unknown_data_is_a_finding_that_stops_one_case_and_keeps_its_plan(store, farm, recipe):
    odd = planted.case("odd", 500, inputs={"x": {"dtype": "float32", "shape": [500]} | recipe})
    package = planted.package(benches=[planted.case("large", 20_000), odd])
    (problem,) = [found for found in check_package(package, EXAMPLE_PROFILES).problems if "zigzag" in found]
    assert problem.startswith("planted/bench.json: cases['odd']: x: ")

    assert replay.run(store, package, ReplayPost()).failures == 1
    assert list(farm.failures()["reason"]) == [problem]
    assert list(farm.results(cases="large")["status"]) == ["pass", "pass"]
    assert farm.recommend("Neg").empty


def test_an_export_takes_ids_as_users_hold_them_and_names_its_method(store, farm, tmp_path):
    replay.run(store, planted.package(), ReplayPost(), cache="cold")
    ids = farm.recommend("Neg")["id"]
    one, other = (
        farm.export("Neg", tmp_path / name, edits=edits) for name, edits in (("a", ids), ("b", ids[0]))
    )
    assert one.files == other.files
    assert one.files["tuning.patch"]
    assert b"cold/auto" in one.files["report.md"]


@pytest.mark.parametrize(
    "options", [{"ignore_devices": "typo"}, {"device_weights": {"typo": 2}}, {"max_slowdown": "typo"}]
)
def test_a_mistyped_option_is_refused(store, farm, options):
    replay.run(store, planted.package(), ReplayPost())
    with pytest.raises(WgfarmError, match="'typo'"):
        farm.recommend("Neg", **options)


def test_advice_rests_on_the_times_that_reports_show_when_the_selection_is_wrong(store, farm):
    package = planted.package(variants=[planted.variant("lazy", 20), planted.variant("fast", 10)])
    replay.run(store, package, ReplayPost())
    throttled = ReplayPost(
        sentinel=10.0, rule=lambda plan: replay.planted_rule(plan) if "1024u" in plan.passes[0].wgsl else 20.0
    )
    replay.run(store, package, throttled, fresh=True)
    changes = farm.study("Neg").advise().prediction.changes
    assert [change.after_us for change in changes if change.case == "bench/large"] == [20.0]


def test_a_case_that_cannot_run_is_named_and_never_asked_for(store, farm):
    odd = planted.case("odd", 500, inputs={"x": {"dtype": "float32", "shape": [500], "dist": "zigzag"}})
    replay.run(store, planted.package(tests=[odd]), ReplayPost())
    advice = farm.study("Neg").advise()
    assert not (advice.edits or advice.missing)
    assert any("zigzag" in note for note in advice.notes)


def test_a_selection_that_an_edit_by_hand_left_unmeasured_is_counted(store, farm):
    replay.run(store, planted.package(), ReplayPost())
    small = planted.variant("garbled", 30, when=["numel(shapes.x) < 1000"])
    edited = planted.package(variants=[small, planted.variant("slow", 20), planted.variant("fast", 10)])
    export = farm.study(edited).export()
    assert export.prediction.fleet_after.unknown == 1
    assert b"not been measured: 1, such as test/small" in export.files["report.md"]
