"""Verifies candidates on a real device."""

from functools import cache

from wgfarm_agents.protocol import Batch
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.sources import load_packages
from wgfarm_kernels.workload import Workload


@cache
def library(op):
    (package,) = load_packages(f"com.microsoft.{op}")
    return package


def named(package, case_id):
    return next(case for case in package.cases if case.id == case_id)


def assert_right(worker, package, case, candidates):
    """Each must pass against a reference, without even the remark that it needs zeroed outputs."""
    assert candidates, case.id
    assert [c.problem for c in candidates if not c.plan] == [], case.id
    plans = tuple({c.plan.hash: c.plan for c in candidates}.values())
    verdicts = worker.run(Batch(plans, timed=False), Workload(package.manifest, case).prepare()).verdicts
    for candidate in candidates:
        verdict = verdicts[candidate.plan.hash]
        assert (verdict.status, verdict.message) == ("pass", ""), (
            case.id,
            candidate.variant,
            candidate.tunables,
        )


def verified_variants(worker, package, cases, space=None):
    """Asserts that all candidates of the cases that apply are right, and returns their variants."""
    planner, profile = Planner(package), worker.seat.device.profile
    variants = set()
    for case in cases:
        if not planner.skip_reason(case, profile):
            candidates = planner.candidates(case, profile, space)
            assert_right(worker, package, case, candidates)
            variants.update(candidate.variant for candidate in candidates)
    return variants
