"""What is submitted and kept, never how long it takes. Where times matter, a scripted clock gives them."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count
from unittest import mock

import pytest

from tests.agents.plans import DOUBLE, busy, doubling, plan
from wgfarm_agents import load
from wgfarm_agents.protocol import Batch, Method
from wgfarm_agents.sentinel import Sentinel
from wgfarm_agents.statistics import compare, same_state
from wgfarm_agents.stopwatch import Stopwatch

ONE, TWO, THREE = (plan(*[DOUBLE] * passes) for passes in (1, 2, 3))


def steady(number):
    return 1.0


def throttled(number):
    return 3.0


def dead(number):
    return None


def stuttering(number):
    return None if number % 2 else 1.0


def scripted(agent, batch, speed, overhead_us=0.0, busy_host=False):
    """Runs with a clock by which a dispatch takes 10 us times `speed(number of the round)`.

    Returns the report and each round's shots as plain data.
    """
    real, rounds, numbers = Stopwatch._by_timestamps, [], count()

    def take(self, shots):
        real(self, shots)
        factor = speed(next(numbers))
        plans = [shot for shot in shots if shot.lanes != agent._sentinel.shot().lanes]
        rounds.append([_outline(shot) for shot in plans])
        return [factor and factor * 10 * len(s.lanes[0].dispatches) * s.calls + overhead_us for s in shots]

    agent._sentinel = Sentinel(agent._gpu, agent._stopwatch)
    agent._sentinel.pass_overhead_us = overhead_us
    agent._sentinel.temper = replace(agent._sentinel.temper, warm_up_s=(0, 0), budget_s=600)
    others = mock.patch.object(load, "_others_s", side_effect=count(0, 1e6 * busy_host))
    with mock.patch.object(Stopwatch, "_by_timestamps", take), others:
        report = agent.run(batch, doubling())
    agent._stopwatch.clock = "gpu"
    agent._sentinel = Sentinel(agent._gpu, agent._stopwatch)
    return report, [each for each in rounds if each]


def _outline(shot):
    return {
        "dispatches": len(shot.lanes[0].dispatches),
        "calls": shot.calls,
        "lanes": len({lane.dispatches[-1].bind_group for lane in shot.lanes}),
        "primed": shot.before is shot.lanes[0].dispatches,
        "evicts": bool(shot.before) and shot.before is not shot.lanes[0].dispatches,
        "own_submit": shot.own_submit,
    }


def medians(report, *plans):
    return [report.timings[each.hash].time.median for each in plans]


def test_only_plans_that_did_not_fail_are_timed(worker):
    plans = busy(10), busy(20_000), plan("y[i] = x[i];"), plan("y[i] = nothing;")
    report = worker.run(Batch(plans, timed=True), doubling())
    assert report.timings.keys() == {plans[0].hash, plans[1].hash}
    fast, slow = (report.timings[each.hash] for each in plans[:2])
    assert min(fast.samples) < min(slow.samples)
    assert (slow.calls, slow.clock) == (1, "gpu")


def test_a_sample_is_many_calls_without_the_overhead_of_its_pass(worker):
    report, rounds = worker.call(scripted, Batch((ONE, THREE), timed=True), steady, 6.0)
    assert all(shot["primed"] for shot in rounds[-1])
    assert medians(report, ONE, THREE) == pytest.approx([10, 30])
    assert all(timing.calls >= 20 for timing in report.timings.values())


def test_rivals_take_turns_within_a_round(worker):
    _, rounds = worker.call(scripted, Batch((ONE, TWO, THREE), timed=True), steady)
    final = [shot["dispatches"] for shot in rounds[-1]]
    assert [sorted(final[start : start + 3]) for start in range(0, 15, 3)] == [[1, 2, 3]] * 5


def test_the_clearing_that_a_plan_needs_is_part_of_its_time(worker):
    adds = plan("y[i] += 2.0 * x[i];")
    report, _ = worker.call(scripted, Batch((ONE, adds), timed=True), steady)
    assert medians(report, ONE, adds) == pytest.approx([10, 20])


def test_what_ran_while_the_device_was_throttled_is_measured_again(worker):
    batch = Batch((ONE, TWO), timed=True)
    (calm, calm_rounds), (report, rounds) = worker.call(_calm_and_throttled, batch)
    assert len(rounds) == len(calm_rounds) + 1
    assert report.timings == calm.timings


def _calm_and_throttled(agent, batch):
    seen = []
    calm = scripted(agent, batch, lambda number: seen.append(number) or 1.0)
    return calm, scripted(agent, batch, lambda number: 3.0 if number == seen[-1] else 1.0)


def _speeding_up(agent, batch):
    """The first rounds are three times too slow, and nothing tells the agent what is usual."""
    with mock.patch.object(agent._gpu, "software", False), mock.patch.object(Sentinel, "warm_up"):
        return scripted(agent, batch, lambda number: 3.0 if number < 4 else 1.0)[0]


def test_heats_on_a_clock_that_had_not_yet_risen_are_run_again(worker):
    plans = tuple(plan(*[DOUBLE] * passes) for passes in range(1, 7))
    report = worker.call(_speeding_up, Batch(plans, timed=True))
    assert medians(report, *plans) == pytest.approx([10, 20, 30, 40, 50, 60])


def test_a_device_that_stays_throttled_shows_in_the_sentinel(worker):
    batch = Batch((ONE,), timed=True)
    calm, slow = (worker.call(scripted, batch, speed)[0].timings[ONE.hash] for speed in (steady, throttled))
    assert not same_state(calm.sentinel, slow.sentinel)


def test_a_busy_host_widens_a_software_devices_intervals(worker):
    verdicts = []
    for busy_host in (False, True):
        report, _ = worker.call(scripted, Batch((ONE, TWO), timed=True), steady, 0.0, busy_host)
        verdicts.append(compare(*(report.timings[each.hash].time for each in (ONE, TWO))))
    assert verdicts == ["faster", "unsure"]


def test_rejected_timestamps_are_taken_again(worker):
    report, _ = worker.call(scripted, Batch((ONE,), timed=True), stuttering)
    assert report.timings[ONE.hash].clock == "gpu"
    assert set(report.timings[ONE.hash].samples) == {10}


def test_a_clock_that_gives_nothing_is_replaced_by_the_hosts(worker):
    report, _ = worker.call(scripted, Batch((ONE, TWO), timed=True), dead)
    assert [timing.clock for timing in report.timings.values()] == ["host", "host"]


def test_one_call_a_submit_is_left_as_it_is_read(worker):
    report, rounds = worker.call(scripted, Batch((ONE,), timed=True, method=Method(calls=1)), steady, 6.0)
    assert all(shot["calls"] == 1 and shot["own_submit"] for shots in rounds for shot in shots)
    assert medians(report, ONE) == [16]


def test_no_cold_call_finds_the_buffers_of_another(worker):
    _, rounds = worker.call(scripted, Batch((ONE,), timed=True, method=Method("cold")), steady)
    assert all(shot["evicts"] and shot["lanes"] == shot["calls"] for shots in rounds for shot in shots)
    assert rounds[-1][0]["calls"] > 1


def _warm_ups(agent):
    sentinel = Sentinel(agent._gpu, agent._stopwatch)
    sentinel.temper = replace(sentinel.temper, warm_up_s=(0, 600))
    clocks = iter([400, 300, 200, 100, 100, 100, 300, 300, 300, 300, 100])
    bursts = []
    with mock.patch.object(Stopwatch, "take", side_effect=lambda shots: [next(clocks)]) as take:
        for last_used in (-1e9, -1e9, 1e18):
            sentinel.last_used = last_used
            sentinel.warm_up()
            bursts.append(take.call_count - sum(bursts))
    return bursts


def test_warming_up_lasts_until_the_clocks_are_up_and_is_not_repeated(worker):
    assert worker.call(_warm_ups) == [6, 5, 0]


def _two_at_once(agent, as_hardware):
    batches = [Batch((busy(n), plan(f"y[i] = {n}.0;"), plan(f"y[i] = nothing{n};")), True) for n in range(4)]
    with mock.patch.object(agent._gpu, "software", not as_hardware), ThreadPoolExecutor(2) as pool:
        return batches, list(pool.map(lambda batch: agent.run(batch, doubling()), batches))


@pytest.mark.parametrize("as_hardware", [False, True])
def test_two_callers_get_their_own_results_and_never_share_the_card(worker, as_hardware):
    batches, reports = worker.call(_two_at_once, as_hardware)
    worker.close()
    for number, (batch, report) in enumerate(zip(batches, reports, strict=True)):
        found = [report.verdicts[each.hash] for each in batch.plans]
        assert [each.status for each in found] == ["pass", "wrong", "compile_error"]
        assert f"nothing{number}" in found[2].message
    edges = [edge for span in sorted(report.held for report in reports) for edge in span]
    assert edges == sorted(edges)
