from dataclasses import replace
from unittest import mock

import numpy as np
import psutil

from tests.agents.plans import COUNT, DOUBLE, case, doubling, plan
from wgfarm_agents.gpu import Gpu
from wgfarm_agents.protocol import Batch, Difference, Verdict
from wgfarm_agents.verify import ZEROED_REMARK, Verifier
from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.plan import Binding, Buffer

PASS = Verdict("pass")
SCRATCH = Buffer("#0", "scratch", 4 * COUNT)


def verdicts(worker, *plans, data=None):
    report = worker.run(Batch(plans, timed=False), data or doubling())
    assert not report.spent
    assert not report.timings
    return [report.verdicts[each.hash] for each in plans]


def test_a_plan_that_skips_work_does_not_inherit_the_right_answer(worker):
    right, lazy = verdicts(worker, plan(DOUBLE), plan(f"if (i < 990u) {{ {DOUBLE} }}"))
    assert right == PASS
    assert (lazy.status, lazy.message) == ("wrong", "y[990] is 0, expected 1982")
    assert lazy.differences[:2] == (Difference("y", 990, 0, 1982), Difference("y", 991, 0, 1984))


def test_a_plan_that_needs_zeros_passes_with_a_remark(worker):
    through_scratch = ("t[i] += x[i];", "y[i] = 2.0 * t[i];")
    assert verdicts(
        worker,
        plan("y[i] += 2.0 * x[i];"),
        plan(*through_scratch, scratch=SCRATCH),
        plan(*through_scratch, scratch=replace(SCRATCH, zero_init=True)),
    ) == [Verdict("pass", ZEROED_REMARK), Verdict("pass", ZEROED_REMARK), PASS]


def test_a_plan_that_is_right_only_on_poison_is_wrong(worker):
    assert verdicts(worker, plan(f"if (bitcast<u32>(y[i]) != 0u) {{ {DOUBLE} }}"))[0].status == "wrong"


def _with_one_bad_call(agent, one, bad):
    """The verdict if the call with this number, and no other, gives a wrong result."""
    real, numbers = Verifier._run, iter(range(9))

    def run(self, call, outputs):
        return real(
            self, replace(call, dispatches=call.dispatches[:1]) if next(numbers) == bad else call, outputs
        )

    data = doubling()
    agent.run(Batch((one,), timed=False), data)
    with mock.patch.object(Verifier, "_run", run):
        return agent.run(Batch((one,), timed=False), data).verdicts[one.hash]


def test_a_race_is_not_mistaken_for_a_need_of_zeros(worker):
    found = worker.call(_with_one_bad_call, plan(DOUBLE), 1)
    assert found.status == "wrong"
    assert found.message.startswith("differs from call to call")


def test_intermediates_of_unlike_sizes_each_have_their_own_length(worker):
    sized = [
        plan(f"y[i] = x[i] * f32(arrayLength(&t)) / {n}.0;", scratch=Buffer("#0", "scratch", 8 * n))
        for n in (4, 1024, 16)
    ]
    assert verdicts(worker, *sized) == [PASS] * 3


def test_a_binding_that_the_shader_does_not_use_is_no_error(worker):
    assert verdicts(worker, plan(DOUBLE, scratch=SCRATCH)) == [PASS]


def test_an_in_place_input_is_restored_for_every_call(worker):
    base = doubling()
    data = case({"x": base.inputs["x"], "y": base.inputs["x"]}, base.expected)
    plans = plan("y[i] *= 2.0;", role="inout"), plan("y[i] += x[i];", role="inout")
    assert len(worker.run(Batch(plans, timed=True), data).timings) == 2
    assert verdicts(worker, *plans, data=data) == [PASS, PASS]


def test_a_plan_that_writes_to_an_input_is_wrong_and_harms_no_other(worker):
    honest = plan(DOUBLE)
    step = plan(f"{DOUBLE} x[i] = 0.0;").passes[0]
    step = replace(
        step,
        wgsl=step.wgsl.replace("storage, read>", "storage, read_write>"),
        bindings=(Binding("storage", "x"), *step.bindings[1:]),
    )
    sparing = replace(step, wgsl=step.wgsl.replace("x[i] = 0.0;", ""))
    harmful, *others = verdicts(
        worker, *(replace(honest, passes=(each,)) for each in (step, sparing)), honest
    )
    assert harmful == Verdict("wrong", "it changes its input x, which is not an in-place port")
    assert others == [PASS, PASS]


def test_without_a_reference_the_first_plan_that_runs_sets_the_standard(worker):
    plans = plan("y[i] = nothing;"), plan(DOUBLE), plan("y[i] = x[i] + x[i];"), plan("y[i] = x[i];")
    data = replace(doubling(known=False), unverified="no such operator")
    broken, first, agrees, differs = verdicts(worker, *plans, data=data)
    assert broken.status == "compile_error"
    assert first == agrees == Verdict("unverified", "no such operator")
    assert (differs.status, differs.differences[0]) == ("unverified", Difference("y", 0, 1, 2))
    assert not verdicts(worker, plans[3], data=data)[0].differences


def test_a_plan_that_is_wrong_on_a_known_output_sets_no_standard(worker):
    base = doubling()
    data = case(base.inputs, {**base.expected, "#0": Expected("float32", COUNT, None)})
    second = replace(SCRATCH, role="output")
    plans = [plan(body, scratch=second) for body in ("t[i] = 5.0;", f"{DOUBLE} t[i] = 7.0;")]
    wrong, right = verdicts(worker, *plans, data=data)
    assert (wrong.status, right.status, right.differences) == ("wrong", "unverified", ())


def test_an_empty_output_passes_and_is_not_timed(worker):
    empty = replace(plan(), buffers=(Buffer("y", "output", 4),))
    data = case({}, {"y": Expected("float32", 0, np.zeros(0, np.float32))})
    report = worker.run(Batch((empty,), timed=True), data)
    assert (report.verdicts, report.timings) == ({empty.hash: PASS}, {})


def test_an_output_that_is_too_small_is_wrong(worker):
    small = replace(plan(DOUBLE), buffers=(Buffer("x", "input", 4000), Buffer("y", "output", 400)))
    assert verdicts(worker, small) == [Verdict("wrong", "y has 400 bytes; the case needs 4,000")]


def test_what_exceeds_a_limit_is_skipped_with_the_numbers(worker):
    *skipped, fits = verdicts(
        worker,
        plan(DOUBLE, size=2048),
        plan("s[i] = x[i]; y[i] = 2.0 * s[i];", head="var<workgroup> s: array<f32, 20000>;"),
        plan(DOUBLE, scratch=Buffer("#0", "scratch", 1 << 42)),
        plan(DOUBLE, scratch=SCRATCH),
    )
    assert [each.status for each in skipped] == ["skipped"] * 3
    for found, number in zip(skipped, (2048, 80_000, 1 << 42), strict=True):
        assert f"{number:,}" in found.message
    assert fits == PASS


def _with_little_memory(agent, plans):
    with mock.patch.object(psutil, "virtual_memory", lambda: mock.Mock(available=1000)):
        return agent.run(Batch(plans, timed=False), doubling()).verdicts


def test_what_the_host_has_no_memory_for_is_skipped(worker):
    large, small = plan(DOUBLE, scratch=Buffer("#0", "scratch", 64 << 20)), plan(DOUBLE, scratch=SCRATCH)
    assert worker.call(_with_little_memory, (large, small)) == {
        large.hash: Verdict("skipped", "#0 needs 67,108,864 bytes; the host has 1,000 free"),
        small.hash: PASS,
    }


def test_calls_that_the_runtime_refuses_fail_alone(worker):
    good = plan(DOUBLE)
    step = good.passes[0]
    aliased = replace(step, bindings=(Binding("read-only-storage", "y"), *step.bindings[1:]))
    short = replace(step, bindings=(*step.bindings[:2], Binding("uniform", uniform=bytes(4))))
    refused = [replace(good, passes=(each,)) for each in (aliased, short, replace(step, wgsl=""))]
    found = verdicts(worker, *refused, good)
    assert [each.status for each in found] == ["compile_error"] * 3 + ["pass"]


def _work_done(agent, batches):
    with (
        mock.patch.object(Gpu, "compile", autospec=True, side_effect=Gpu.compile) as compiles,
        mock.patch.object(Gpu, "write", autospec=True, side_effect=Gpu.write) as uploads,
    ):
        statuses = [v.status for batch, data in batches for v in agent.run(batch, data).verdicts.values()]
    return statuses, compiles.call_count, uploads.call_count


def test_a_shader_is_compiled_and_a_case_uploaded_once(worker):
    data, body = doubling(), f"{DOUBLE} /* new */"
    verdicts(worker, plan(DOUBLE))
    batches = [(Batch((plan(*[body] * n), plan(*[body] * (n + 1))), timed=False), data) for n in (1, 3)]
    assert worker.call(_work_done, batches) == (["pass"] * 4, 1, 2)


def _growth(agent):
    count, sizes = 1 << 20, []
    for _ in range(16):
        one = plan(
            "t[i] = x[i];", "y[i] = 2.0 * t[i];", count=count, scratch=Buffer("#0", "scratch", 4 * count)
        )
        assert agent.run(Batch((one,), timed=False), doubling(count)).verdicts[one.hash] == PASS
        sizes.append(psutil.Process().memory_info().rss)
    return sizes[-1] - sizes[3]


def test_memory_does_not_grow_with_the_number_of_cases(worker):
    assert worker.call(_growth) < 40 << 20
