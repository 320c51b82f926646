import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

from tests.agents.plans import DOUBLE, NEVER_ENDS, doubling, plan
from wgfarm_agents.locks import card_lock
from wgfarm_agents.protocol import Batch, Verdict
from wgfarm_agents.sentinel import Sentinel
from wgfarm_agents.verify import Verifier

GOOD = plan(DOUBLE)
# Long enough for a small shader on a busy machine.
TIMEOUT_S = 2.0


def test_a_shader_that_never_ends_is_blamed_and_earlier_verdicts_are_kept(worker):
    endless, later = plan(NEVER_ENDS), plan("y[i] = x[i] + x[i];")
    worker.run(Batch((GOOD,), timed=False), doubling())
    report = worker.run(Batch((GOOD, endless, later), timed=True, timeout_s=TIMEOUT_S), doubling())
    assert report.spent
    assert report.verdicts == {
        GOOD.hash: Verdict("pass"),
        endless.hash: Verdict("timeout", "a call did not end in 2 s"),
    }
    assert worker.run(Batch((later,), timed=False), doubling()).verdicts[later.hash].status == "pass"


def _with_a_stuck_compiler(agent, batches):
    real = agent._gpu.compile

    def compile_or_hang(wgsl, accesses):
        return threading.Event().wait() if "hangs" in wgsl else real(wgsl, accesses)

    with mock.patch.object(agent._gpu, "compile", compile_or_hang), ThreadPoolExecutor() as pool:
        reports = []
        for batch in batches:
            reports.append(pool.submit(agent.run, batch, doubling()))
            time.sleep(0.2)
        return [report.result() for report in reports]


def test_a_stuck_compilation_blames_its_plans_and_frees_every_caller(worker):
    stuck = plan(DOUBLE, f"{DOUBLE} /* hangs */")
    batches = [Batch(plans, timed=False, timeout_s=TIMEOUT_S) for plans in ((GOOD, stuck), (GOOD,))]
    first, second = worker.call(_with_a_stuck_compiler, batches)
    worker.close()
    assert (first.spent, second.spent) == (True, True)
    assert first.verdicts == {stuck.hash: Verdict("timeout", "compilation did not end in 2 s")}
    assert not second.verdicts


def test_waiting_for_the_card_is_no_timeout(worker):
    worker.run(Batch((GOOD,), timed=False), doubling())
    with ThreadPoolExecutor() as pool:
        with card_lock(worker.seat.card):
            report = pool.submit(worker.run, Batch((GOOD,), timed=False, timeout_s=1), doubling())
            time.sleep(1.3)
            released = time.time()
        assert report.result().verdicts == {GOOD.hash: Verdict("pass")}
    assert report.result().held[0] >= released


def _losing_the_device(agent, plans, during):
    """Tells the agent what a runtime would, before the batch or during the check of its last plan."""
    real, left = Verifier._run, iter(range(2 * len(plans) - 2, -9, -1))

    def lose():
        agent._gpu.backend._api.error_handler.log_error("The WGPU device was lost (Unknown):\nreset")

    def run(*arguments):
        if next(left) == 0:
            lose()
        return real(*arguments)

    agent.run(Batch(plans, timed=False), doubling())
    if not during:
        lose()
    with mock.patch.object(Verifier, "_run", run):
        return agent.run(Batch(plans, timed=False), doubling())


def test_a_lost_device_blames_only_the_plan_that_was_running(worker):
    last = plan("y[i] = x[i] + x[i];")
    reports = []
    for during in (True, False):
        reports.append(worker.call(_losing_the_device, (GOOD, last), during))
        worker.close()
    assert all(report.spent for report in reports)
    lost = Verdict("crash", "The WGPU device was lost (Unknown): reset")
    assert [report.verdicts for report in reports] == [{GOOD.hash: Verdict("pass"), last.hash: lost}, {}]


def _on_a_destroyed_device(agent):
    agent.run(Batch((GOOD,), timed=False), doubling())
    agent._gpu.device.destroy()
    return agent.run(Batch((GOOD, plan(f"{DOUBLE} /* new */")), timed=True), doubling())


def test_a_dead_device_gives_no_verdicts(worker):
    try:
        report = worker.call(_on_a_destroyed_device)
    except ChildProcessError:
        assert worker.seat.device.runtime == "wgpu"
    else:
        assert (report.spent, report.verdicts) == (True, {})
    finally:
        worker.close()


def test_long_loops_run_to_their_end_or_the_verdict_says_why_not(worker):
    loop = "var v = i; var k = 0u; for (; k < 200u * n; k++) { v = v * v + k; }"
    one = plan(f"{loop} y[i] = 2.0 * x[i] * f32(k == 200u * n || v + k == 0u);", count=500)
    found = worker.run(Batch((one,), timed=False), doubling(500)).verdicts[one.hash]
    assert found.status == "pass" or "ends a shader's loops after" in found.message


def _on_a_driver_that_cuts_loops(agent, one):
    vars(agent).pop("_loop_limit", None)
    with mock.patch.object(Sentinel, "loop_limit", lambda self: 65535):
        report = agent.run(Batch((one,), timed=False), doubling())
    del agent._loop_limit
    return report.verdicts[one.hash]


def test_a_wrong_result_on_a_driver_that_cuts_loops_says_so(worker):
    found = worker.call(_on_a_driver_that_cuts_loops, plan("y[i] = x[i];"))
    assert "loops after 65,535 iterations" in found.message
