"""`wgfarm check`: plans every case on some profiles, and reports what the official runtime lets through."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from wgfarm_kernels.cases import Case
from wgfarm_kernels.check.lint import Finding, Linter
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.explain import shown
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.planning.call import Call
from wgfarm_kernels.planning.device import ASSUMED_LIMITS, device_view
from wgfarm_kernels.planning.formula import Fault, under
from wgfarm_kernels.planning.graph import Evaluation, Value
from wgfarm_kernels.planning.memo import compact
from wgfarm_kernels.planning.variant import CompiledVariant, default_values, tunables_view
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.templates import Templates
from wgfarm_kernels.workload import Workload

# The runtime works out output shapes before it has a device.
_NO_DEVICE = device_view(Profile(limits=ASSUMED_LIMITS))


@dataclass(frozen=True)
class CheckReport:
    """`planned`: cases whose selected variant was evaluated to the end on some profile.

    `with_reference`: test cases whose outputs can all be checked.
    """

    package: str
    cases: int
    planned: int
    with_reference: int
    problems: list[str]
    remarks: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def check_package(
    package: Package, profiles: Mapping[str, Profile], skip_templates: bool = False
) -> CheckReport:
    """With `skip_templates`, every template counts as empty, and none has to exist."""
    linter = Linter(Planner(package), skip_templates)
    findings = list(linter.findings())
    if skip_templates:
        blanks = {shader: b"" for variant in package.manifest.variants for shader in variant.shaders}
        package = replace(package, templates=Templates(blanks))
    survey = _Survey(Planner(package), linter, profiles)
    planned = with_reference = 0
    for case in package.cases:
        findings += [Finding(str(problem)) for problem in case.metric_problems()]
        try:
            planned += survey.visit(case)
            case.require_known_data()
            with_reference += case.kind == "test" and Workload(package.manifest, case).has_reference()
        except PackageError as error:
            survey.note((error.file, error.cause.partition(" (in ")[0]), Finding(str(error)), case)
    findings = list(dict.fromkeys([*findings, *survey.findings()]))
    problems = [finding.text for finding in findings if finding.is_problem]
    remarks = [finding.text for finding in findings if not finding.is_problem]
    return CheckReport(package.name, len(package.cases), planned, with_reference, problems, remarks)


class _Survey:
    """Gathers what happens to each variant and clause over all cases. A repeated finding is told once."""

    def __init__(self, planner: Planner, linter: Linter, profiles: Mapping[str, Profile]) -> None:
        self.planner, self.linter, self.profiles = planner, linter, profiles
        self.noted: dict[object, tuple[Finding, set[str]]] = {}
        self.visited = False
        self.possible: set[str] = set()
        self.eligible: set[str] = set()
        self.selected: set[str] = set()
        self.answered: set[Value] = set()
        self.odd: dict[Value, Finding] = {}

    def note(self, kind: object, finding: Finding, case: Case) -> None:
        self.noted.setdefault(kind, (finding, set()))[1].add(case.id)

    def visit(self, case: Case) -> bool:
        """Whether the case was planned."""
        planned, reasons, stranded = False, [], []
        for label, profile in self.profiles.items():
            evaluation = self.planner.evaluation(case, profile)
            candidates = self.planner.candidates(case, profile)
            chosen = next((candidate for candidate in candidates if candidate.selected), None)
            planned |= bool(chosen and (chosen.plan or chosen.over_limit))
            self.visited = True
            self.eligible.update(candidate.variant for candidate in candidates)
            self.selected.update([chosen.variant] if chosen else [])
            for variant in self.planner.variants.values():
                self.watch_guard(variant, evaluation)
            if reason := self.planner.skip_reason(case, profile):
                reasons.append(reason)
                continue
            stranded += [] if chosen else [label]
            for candidate in candidates:
                self.watch_candidate(candidate, case, label)
        if stranded:
            everywhere = len(stranded) + len(reasons) == len(self.profiles)
            text = str(case.error(f"no variant is eligible on {', '.join(stranded)}"))
            self.note(("stranded", *stranded, everywhere), Finding(text, everywhere), case)
        elif reasons and len(reasons) == len(self.profiles) and not case.skip_gpu:
            self.note(
                "skipped", Finding(str(case.error(f"no profile can run it: {reasons[-1]}")), False), case
            )
        if self.profiles:
            self.compare_shapes(evaluation.call)
        return planned

    def watch_candidate(self, candidate: Candidate, case: Case, label: str) -> None:
        """Only the selected plan reaches a browser, so only its faults are problems."""
        variant = self.planner.variants[candidate.variant]
        if not candidate.problem or (candidate.over_limit and not candidate.selected):
            return
        if any(r.template.problem and r.template.problem in candidate.problem for r in variant.body.recipes):
            return  # The linter has said so.
        too_big = candidate.over_limit and "Buffer" in candidate.problem
        role = "selected" if candidate.selected else f"with {dict(candidate.tunables) or 'its defaults'}"
        cause = f"{role} for {case.id} on {label}, it cannot run: {candidate.problem}"
        finding = self.linter.at(self.linter.place(variant), cause, candidate.selected and not too_big)
        self.note((variant.id, candidate.selected, finding.is_problem), finding, case)

    def watch_guard(self, variant: CompiledVariant, evaluation: Evaluation) -> None:
        guard = variant.guard
        values = [(clause, evaluation.value(clause)) for clause in guard.when]
        if all(value is True for clause, value in values if not clause.device):
            self.possible.add(variant.id)
        if variant.refusal(evaluation.device):
            return
        for clause, value in values:
            self.watch_clause(variant, clause, value, evaluation.call)
            if value is not True:
                return
        for clause in guard.demote:
            self.watch_clause(variant, clause, evaluation.value(clause), evaluation.call)

    def watch_clause(self, variant: CompiledVariant, clause: Value, value: Any, call: Call) -> None:
        """A `when` may fail for some calls, as on an absent port. One that is never a boolean is broken."""
        formula, place = clause.formula, self.linter.place(variant)
        if isinstance(value, bool):
            self.answered.add(clause)
        elif not isinstance(value, Fault):
            cause = formula.fault(f"it is {shown(value)} for {call.case.id}, and only true counts")
            if value and isinstance(value, int | float | str | list):
                self.odd.setdefault(clause, self.linter.at(place, str(cause)))
        elif formula not in self.linter.broken:
            finding = self.linter.at(place, f"{value} (in {call.case.id}); this rejects the variant")
            ports = {path[0] for root in ("shapes", "ranks") for path in under(root, formula.reads) if path}
            if formula.label == "demoteWhen":
                self.note(clause, finding, call.case)
            elif ports <= call.buffers.keys():
                self.odd.setdefault(clause, finding)

    def compare_shapes(self, call: Call) -> None:
        """A caller gets the shape that the manifest works out, whatever the case declares."""
        manifest, scope = self.planner.package.manifest, dict(call.scope)
        unknown = {
            name for name in self.linter.shapes if not manifest.ports[name].optional
        } - call.case.inputs.keys()
        for table in ("shapes", "ranks", "tensorDtypes"):
            scope[table] = {name: value for name, value in scope[table].items() if name not in unknown}
        scope["present"] = {
            name: name in scope["shapes"] or name in scope["args"] for name in scope["present"]
        }
        before = replace(call, key=compact(repr(scope)), scope=scope)
        evaluation = Evaluation(before, _NO_DEVICE, tunables_view(default_values(manifest.tunables)))
        for name, tensor in call.case.outputs.items():
            shape = (
                evaluation.value(self.linter.shapes[name])
                if name in self.linter.shapes
                else list(tensor.shape)
            )
            if isinstance(shape, Fault):
                cause = f"{shape} (in {call.case.id})"
            elif shape != list(tensor.shape):
                cause = f"its shape is {shown(shape)} for {call.case.id}, which declares {list(tensor.shape)}"
            else:
                continue
            self.note(("shape", name), self.linter.at(f"outputs.{name}", cause), call.case)

    def findings(self) -> Iterator[Finding]:
        for finding, cases in self.noted.values():
            yield finding._replace(
                text=finding.text + (f" ({len(cases)} cases in all)" if len(cases) > 1 else "")
            )
        for clause, finding in self.odd.items():
            yield finding._replace(is_problem=clause not in self.answered)
        if not self.visited:
            return
        # Without test.json, as in a partial copy, an unreached variant says little.
        has_tests = bool(self.planner.package.tests.cases)
        for name, variant in self.planner.variants.items():
            place = self.linter.place(variant)
            if name in self.eligible:
                if name not in self.selected:
                    yield self.linter.at(
                        place, "it is eligible, but no case selects it on these profiles", False
                    )
            elif name in self.possible:
                yield self.linter.at(place, "no case reaches it on these profiles; other devices may", False)
            else:
                yield self.linter.at(
                    place, "no case reaches it on any device, so it is never tested", has_tests
                )
