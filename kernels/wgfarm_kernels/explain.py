"""Why each variant is selected, eligible, demoted or rejected for one case on one profile."""

import json
from typing import Any

from wgfarm_kernels.cases import Case
from wgfarm_kernels.dialect import UNDEFINED
from wgfarm_kernels.package import Package
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.planning.formula import Fault
from wgfarm_kernels.planning.graph import Evaluation, Value, Verdict
from wgfarm_kernels.planning.variant import CompiledVariant
from wgfarm_kernels.profile import Profile


def explain(package: Package, case: Case, profile: Profile) -> dict[str, Any]:
    """Plain data with the variants by rank, at their default tunables. `docs/packages.md` lists the keys."""
    planner = Planner(package)
    evaluation = planner.evaluation(case, profile)
    candidates = {candidate.variant: candidate for candidate in planner.candidates(case, profile, {})}
    variants = []
    for name, variant in planner.variants.items():
        rival = planner.superseding(variant, evaluation, profile)
        row: dict[str, Any] = {"id": name, "priority": variant.entry.priority, "clause": None, "values": {}}
        row |= _standing(variant, evaluation, candidates.get(name), rival)
        variants.append(row | _planned(variant, case, candidates.get(name)))
    return {
        "package": package.name,
        "case": case.id,
        "skipped": planner.skip_reason(case, profile),
        "selected": next((name for name, candidate in candidates.items() if candidate.selected), None),
        "variants": variants,
    }


def _standing(
    variant: CompiledVariant, evaluation: Evaluation, candidate: Candidate | None, rival: str | None
) -> dict[str, Any]:
    if refusal := variant.refusal(evaluation.device):
        return {"status": "rejected", "reason": refusal}
    verdict: Verdict = evaluation.value(variant.guard)
    if candidate and rival:
        return {"status": "superseded", "reason": f"{rival} is eligible and takes precedence"}
    status = "rejected" if not verdict.selectable else "demoted" if verdict.demoted else "eligible"
    if candidate and candidate.selected:
        status = "selected"
    if verdict.clause is None:
        return {"status": status, "reason": "" if status == "selected" else "another variant ranks higher"}
    formula = verdict.clause.formula
    reason = str(verdict.value)
    if not isinstance(verdict.value, Fault):
        reason = f"{formula.label} `{formula.written}` is {shown(verdict.value)}"
        reason += "" if isinstance(verdict.value, bool) else ", and only true counts"
    values = _values_read(verdict.clause, evaluation)
    return {"status": status, "reason": reason, "clause": formula.written, "values": values}


def _values_read(clause: Value, evaluation: Evaluation) -> dict[str, str]:
    scope = evaluation.scope({name: evaluation.value(node) for name, node in clause.inputs.items()})
    values = {}
    for path in sorted(clause.formula.reads):
        value: Any = scope
        for key in path:
            if isinstance(value, frozenset):
                value = key in value
            elif isinstance(value, dict):
                value = value.get(key, UNDEFINED)
            elif key == "length" and isinstance(value, list | str):
                value = len(value)
        values[".".join(path)] = shown(value)
    return values


def shown(value: Any) -> str:
    """A value of an expression, for a message."""
    if value is UNDEFINED:
        return "undefined"
    return json.dumps(value, default=lambda item: sorted(item) if isinstance(item, frozenset) else None)[:200]


def _planned(variant: CompiledVariant, case: Case, candidate: Candidate | None) -> dict[str, Any]:
    if candidate is None:
        return {"tunables": {}, "problem": "", "over_limit": False, "plan": None}
    values = variant.defaults | case.tunables
    return {
        "tunables": {name: value for name, value in values.items() if name in variant.tunables_read},
        "problem": candidate.problem,
        "over_limit": candidate.over_limit,
        "plan": candidate.plan and _plan_data(candidate.plan),
    }


def _plan_data(plan: Plan) -> dict[str, Any]:
    passes = [
        {
            "workgroups": list(step.workgroups),
            "bindings": [
                {"access": b.access, "buffer": b.buffer, "uniform": b.uniform.hex()} for b in step.bindings
            ],
            "wgsl": step.wgsl,
        }
        for step in plan.passes
    ]
    buffers = [{"name": buffer.name, "role": buffer.role, "size": buffer.size} for buffer in plan.buffers]
    return {"hash": plan.hash, "buffers": buffers, "passes": passes}
