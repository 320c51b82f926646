"""One variant of one manifest, compiled as far as it is needed."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from wgfarm_kernels.dialect import retag
from wgfarm_kernels.package import Package
from wgfarm_kernels.planning.body import Body, Built
from wgfarm_kernels.planning.device import unmet
from wgfarm_kernels.planning.formula import Reads, View, derives_read
from wgfarm_kernels.planning.graph import AllOf, Evaluation, Guard, Value
from wgfarm_kernels.planning.memo import MISSING, Memo, compact
from wgfarm_kernels.schema import PassEntry, Tunable, Variant, walk_steps
from wgfarm_kernels.schema.bindings import resolve_pass

_BODIES = Memo(2000)
_PLANS = Memo(200_000, lambda built: built.weight)
_TUNABLES = Memo(5000, lambda view: 1 + len(view.content) // 64)


def tunables_view(values: Mapping[str, Any]) -> View:
    return _TUNABLES.make(compact(repr(values)), lambda: View(retag(dict(values))))


def default_values(tunables: Mapping[str, Tunable]) -> dict[str, Any]:
    return {name: retag(tunable.default) for name, tunable in tunables.items()}


def tunable_names(reads: Reads, known: Mapping[str, Any]) -> frozenset[str]:
    """Reading `tunables` as a whole reads all that are `known`."""
    return frozenset(name for path in reads for name in (path[:1] or known))


class CompiledVariant:
    def __init__(self, package: Package, variant: Variant, derives: Mapping[str, Value]) -> None:
        self.package, self.entry, self.derives = package, variant, derives
        self.id = variant.id
        self.defaults = default_values(package.manifest.tunables | variant.tunables)

    @cached_property
    def guard(self) -> Guard:
        when = [Value.of("when", text, self.derives) for text in self.package.manifest.when + self.entry.when]
        return Guard.of(when, [Value.of("demoteWhen", text, self.derives) for text in self.entry.demote_when])

    @cached_property
    def body(self) -> Body:
        manifest, templates = self.package.manifest, self.package.templates
        key = (
            self.entry.model_dump_json(include={"derive", "intermediates", "passes"}, exclude_unset=True),
            manifest.bindable,
            *map(templates.source, self.entry.shaders),
        )
        return _BODIES.make(key, lambda: Body(manifest, self.entry, templates))

    @cached_property
    def inputs(self) -> AllOf:
        """The manifest's derives that the body reads."""
        return AllOf.of([self.derives[name] for name in self._input_names])

    @cached_property
    def _input_names(self) -> tuple[str, ...]:
        return tuple(derives_read(self.body.reads, self.derives))

    @cached_property
    def tunables_read(self) -> frozenset[str]:
        return tunable_names(self.guard.tunables | self.inputs.tunables | self.body.tunables, self.defaults)

    @cached_property
    def device_reads(self) -> Reads:
        return self.guard.device | self.inputs.device | self.body.device

    @cached_property
    def _default_view(self) -> View:
        return tunables_view(self.defaults)

    @cached_property
    def _binding_counts(self) -> dict[str, int]:
        steps = [step for _, step in walk_steps(self.entry.passes) if isinstance(step, PassEntry)]
        resolved = [resolve_pass(self.package.manifest, self.entry, step) for step in steps]
        uniform = [[slot.access == "uniform" for slot in slots] for slots in resolved]
        return {
            "maxStorageBuffersPerShaderStage": max(flags.count(False) for flags in uniform),
            "maxUniformBuffersPerShaderStage": max(flags.count(True) for flags in uniform),
        }

    def refusal(self, device: View) -> str | None:
        """Why this device cannot take the variant, whatever the call."""
        for requires in (self.package.manifest.requires, self.entry.requires):
            if requires and (reason := unmet(requires, device.content)):
                return reason
        for limit, count in self._binding_counts.items():
            if count > (have := device.content["limits"][limit]):
                return f"a pass has {count} bindings that count against {limit}, and the device has {have}"
        return None

    def build(self, evaluation: Evaluation, callers: Mapping[str, Any]) -> Built:
        """The manifest's derives must have been found free of faults."""
        body, call = self.body, evaluation.call
        tunables = tunables_view({**self.defaults, **callers}) if callers else self._default_view
        direct = (body, evaluation.device[body.device], tunables[body.tunables])
        # Two keys: the first needs no evaluation; the second also joins devices and points that derive alike.
        quick = (direct, evaluation.key(self.inputs))
        built: Built = _PLANS[quick]
        if built is MISSING:
            derives = {name: evaluation.value(self.derives[name]) for name in self._input_names}
            inner = Evaluation(call, evaluation.device, tunables)
            built = _PLANS.make(
                (direct, call.key, compact(repr(derives))), lambda: body.build(call, inner.scope(derives))
            )
            _PLANS.put(quick, built)
        return built
