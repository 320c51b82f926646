"""From a case and a profile to candidates and their plans, as the official runtime would make them."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from wgfarm_kernels.cases import Case
from wgfarm_kernels.dialect import retag
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.package import MANIFEST, Package
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.planning.body import PLAN_LIMITS, Built
from wgfarm_kernels.planning.call import Call, bind, interface_key
from wgfarm_kernels.planning.clock import clock
from wgfarm_kernels.planning.device import device_view
from wgfarm_kernels.planning.formula import Reads, View
from wgfarm_kernels.planning.graph import AllOf, Evaluation, Verdict, derive_nodes
from wgfarm_kernels.planning.memo import MISSING, Memo
from wgfarm_kernels.planning.variant import CompiledVariant, default_values, tunable_names, tunables_view
from wgfarm_kernels.planning.wgsl import ENABLED_FEATURES
from wgfarm_kernels.profile import Profile

MAX_POINTS = 20_000

Space = Mapping[str, Sequence[Any]]

_F16 = "shader-f16"
_CALLS = Memo(5000, lambda call: call.weight)
_DEVICES = Memo(1000)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A variant whose `requires` and `when` hold, with the values of the swept tunables that it reads.

    `selected` marks the official runtime's choice with default tunables. Without a `plan`, `problem` says
    why; `over_limit` means that the device is too small for it, not that the package is at fault.
    """

    variant: str
    tunables: Mapping[str, Any]
    demoted: bool
    superseded: bool
    selected: bool
    plan: Plan | None
    problem: str = ""
    over_limit: bool = False


class Planner:
    """Cheap to make, since all planners share their memos. Use each from one thread at a time.

    Swept values act as the runtime's caller tunables. A value equal to the variant's default is not passed.
    A case that the runtime would refuse outright raises `PackageError`.
    """

    def __init__(self, package: Package) -> None:
        self.package = package
        manifest = package.manifest
        self.derives = derive_nodes(manifest.derive)
        self.variants = {entry.id: CompiledVariant(package, entry, self.derives) for entry in manifest.ranked}
        self._all_derives = AllOf.grouped(self.derives.values())
        self._interface = interface_key(manifest)
        self._defaults = tunables_view(default_values(manifest.tunables))
        self._admitted: dict[str, tuple[View, dict[str, CompiledVariant]]] = {}

    def select(self, case: Case, profile: Profile) -> Candidate | None:
        """The official runtime's choice, even if it cannot be planned. None if no variant is left."""
        evaluation = self.evaluation(case, profile)
        chosen = self._choose(evaluation, profile)
        if chosen is None:
            return None
        variant, verdict = chosen
        point = self._default_point(variant, self.package.space(case))
        return self._candidate(variant, point, evaluation, case.tunables, verdict.demoted, False, True)

    def preference(self, case: Case, profile: Profile) -> list[str]:
        """The variants that `select` would give in turn, if each one before were taken away."""
        evaluation = self.evaluation(case, profile)
        verdicts = {name: evaluation.value(variant.guard) for name, variant in self._on(profile)[1].items()}
        return sorted(
            (name for name in verdicts if verdicts[name].selectable), key=lambda name: verdicts[name].demoted
        )

    def candidates(self, case: Case, profile: Profile, space: Space | None = None) -> list[Candidate]:
        """By rank; for each variant its defaults, then the other points of the tunables that it reads."""
        space = self.package.space(case) if space is None else space
        swept = {name: _distinct(values) for name, values in space.items() if name not in case.tunables}
        evaluation = self.evaluation(case, profile)
        sweeps = []
        for variant in self._on(profile)[1].values():
            verdict: Verdict = evaluation.value(variant.guard)
            if verdict.eligible or (
                verdict.clause and swept.keys() & tunable_names(verdict.clause.tunables, swept)
            ):
                sweeps.append((variant, {n: v for n, v in swept.items() if n in variant.tunables_read}))
        count = sum(math.prod(map(len, axes.values())) for _, axes in sweeps)
        if count > MAX_POINTS:
            raise case.error(f"its tunable space comes to more than {MAX_POINTS:,} candidates")
        clock.extend(count)
        found = (
            self._at(variant, point, evaluation, profile)
            for variant, axes in sweeps
            for point in self._points(variant, axes)
        )
        return [candidate for candidate in found if candidate]

    def candidate(
        self, case: Case, profile: Profile, variant: str, tunables: Mapping[str, Any]
    ) -> Candidate | None:
        """None if the variant is not eligible with these values. Those that it does not read are left out."""
        evaluation = self.evaluation(case, profile)
        compiled = self._on(profile)[1].get(variant)
        if compiled is None:
            return None
        names = [name for name in tunables if name in compiled.tunables_read and name not in case.tunables]
        return self._at(compiled, {name: retag(tunables[name]) for name in names}, evaluation, profile)

    def tunables_read(self, variant: str) -> frozenset[str]:
        """Through its guards, derives, dispatches and templates, whatever the case."""
        return self.variants[variant].tunables_read

    def defaults(self, variant: str) -> Mapping[str, Any]:
        return self.variants[variant].defaults

    def skip_reason(self, case: Case, profile: Profile) -> str | None:
        """Why the case does not apply to this device. No data is made to find out."""
        if reason := case.skip_reason(profile):
            return reason
        limits = self._on(profile)[0].content["limits"]
        limit = min("maxBufferSize", "maxStorageBufferBindingSize", key=limits.get)
        for name, buffer in self._call(case).buffers.items():
            if buffer.size > limits[limit]:
                return f"{name} takes {buffer.size} bytes, and the device's {limit} is {limits[limit]}"
        if _F16 not in profile.features and self._call(case).has_float16:
            chosen = self.select(case, profile)  # A shader could read the halves as words.
            return None if chosen and chosen.plan else f"needs the feature {_F16}"
        return None

    def profile_class(self, profile: Profile) -> Hashable:
        """Equal for profiles on which every case of this package is skipped, selected and planned alike."""
        device, admitted = self._on(profile)
        reads = self._common_reads.union(*(variant.device_reads for variant in admitted.values()))
        applies = tuple(case.skip_reason(profile) is None for case in self._demanding_cases)
        return tuple(admitted), device[reads], applies

    def evaluation(self, case: Case, profile: Profile) -> Evaluation:
        """The case with default tunables, after the derives that every call evaluates."""
        clock.start(case)
        tunables = tunables_view(self._defaults.content | case.tunables) if case.tunables else self._defaults
        evaluation = Evaluation(self._call(case), self._on(profile)[0], tunables)
        if fault := evaluation.value(self._all_derives):
            raise PackageError(self.package.path(MANIFEST), "", f"{fault} (in {case.id})")
        return evaluation

    def superseding(self, variant: CompiledVariant, evaluation: Evaluation, profile: Profile) -> str | None:
        """The rival that takes precedence: eligible, undemoted and not itself superseded."""
        admitted = self._on(profile)[1]
        standing: set[str] = set()
        for name in self._rivals(variant.id) if variant.entry.superseded_by else ():
            if name in admitted and standing.isdisjoint(admitted[name].entry.superseded_by):
                verdict: Verdict = evaluation.value(admitted[name].guard)
                if verdict.eligible and not verdict.demoted:
                    standing.add(name)
        return next((name for name in variant.entry.superseded_by if name in standing), None)

    def _rivals(self, variant: str) -> list[str]:
        """All that `supersededBy` leads to, by rank. A rival outranks whoever names it: one pass will do."""
        named = set(self.variants[variant].entry.superseded_by)
        for name, compiled in reversed(self.variants.items()):
            if name in named:
                named.update(compiled.entry.superseded_by)
        return [name for name in self.variants if name in named]

    @cached_property
    def _common_reads(self) -> Reads:
        limits = {("limits", name) for name in PLAN_LIMITS}
        return self._all_derives.device | limits | {("features", name) for name in ENABLED_FEATURES}

    @cached_property
    def _demanding_cases(self) -> list[Case]:
        return [case for case in self.package.cases if case.requires.features or case.requires.limits]

    def _call(self, case: Case) -> Call:
        # The call holds its case, so the id is not reused while the entry lives.
        key = (self._interface, id(case))
        call: Call = _CALLS[key]
        return _CALLS.put(key, bind(self.package.manifest, case)) if call is MISSING else call

    def _on(self, profile: Profile) -> tuple[View, dict[str, CompiledVariant]]:
        """The device, and the variants whose `requires` it meets, by rank."""
        found = self._admitted.get(profile.key)
        if found is None:
            device = _DEVICES.make(profile.key, lambda: device_view(profile))
            admitted = {
                name: variant for name, variant in self.variants.items() if not variant.refusal(device)
            }
            found = self._admitted[profile.key] = device, admitted
        return found

    def _choose(self, evaluation: Evaluation, profile: Profile) -> tuple[CompiledVariant, Verdict] | None:
        """`supersededBy` plays no part: whatever supersedes a variant outranks it, and so wins first."""
        fallback = None
        for variant in self._on(profile)[1].values():
            verdict: Verdict = evaluation.value(variant.guard)
            if verdict.selectable:
                if not verdict.demoted:
                    return variant, verdict
                fallback = fallback or (variant, verdict)
        return fallback

    def _default_point(self, variant: CompiledVariant, space: Space) -> dict[str, Any]:
        defaults = variant.defaults
        return {name: defaults[name] for name in space if name in variant.tunables_read and name in defaults}

    def _points(self, variant: CompiledVariant, axes: Space) -> Iterator[dict[str, Any]]:
        yield self._default_point(variant, axes)
        for values in product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            if _changed(point, variant.defaults):
                yield point

    def _at(
        self, variant: CompiledVariant, point: dict[str, Any], default: Evaluation, profile: Profile
    ) -> Candidate | None:
        changed = _changed(point, variant.defaults)
        evaluation = default
        if changed:
            evaluation = Evaluation(
                default.call, default.device, tunables_view(default.tunables.content | changed)
            )
        verdict: Verdict = evaluation.value(variant.guard)
        if not verdict.eligible:
            return None
        superseded = self.superseding(variant, evaluation, profile) is not None
        if changed and (fault := evaluation.value(self._all_derives)):
            return Candidate(variant.id, point, verdict.demoted, superseded, False, None, str(fault))
        selected = not changed and self._choose(default, profile) == (variant, verdict)
        callers = default.call.case.tunables | changed
        return self._candidate(variant, point, evaluation, callers, verdict.demoted, superseded, selected)

    def _candidate(
        self,
        variant: CompiledVariant,
        point: dict[str, Any],
        evaluation: Evaluation,
        callers: Mapping[str, Any],
        demoted: bool,
        superseded: bool,
        selected: bool,
    ) -> Candidate:
        built = variant.build(evaluation, callers)
        problem, over_limit = _obstacle(built, evaluation)
        plan = None if problem else built.plan
        return Candidate(variant.id, point, demoted, superseded, selected, plan, problem, over_limit)


def _obstacle(built: Built, evaluation: Evaluation) -> tuple[str, bool]:
    """Why the plan cannot run on this device, and whether that is the device's doing."""
    device = evaluation.device.content
    limits = device["limits"]
    for limit, least in built.needs:
        if least > limits[limit]:
            return f"needs {limit} of {least}, and the device has {limits[limit]}", True
    if not built.features <= device["features"]:
        feature = min(built.features - device["features"])
        # No variant is to blame for float16 tensors on a device without them.
        if feature == _F16 and evaluation.call.has_float16:
            return f"needs the feature {_F16}", True
        return f"its WGSL needs the feature {feature}, which the device lacks and no guard asks for", False
    return built.problem, False


def _distinct(values: Sequence[Any]) -> list[Any]:
    return list({repr(value): value for value in map(retag, values)}.values())


def _changed(point: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in point.items() if repr(value) != repr(defaults.get(name))}
