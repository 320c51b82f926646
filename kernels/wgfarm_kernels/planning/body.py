"""All of a variant that comes after selection: its derives, intermediates and passes, turned into a plan."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from wgfarm_kernels.dtypes import buffer_size
from wgfarm_kernels.manifest import Manifest, Variant
from wgfarm_kernels.plan import Binding, Buffer, Pass, Plan
from wgfarm_kernels.planning.call import Call
from wgfarm_kernels.planning.clock import clock
from wgfarm_kernels.planning.formula import Fault, Formula, Reads, under, whole
from wgfarm_kernels.planning.passes import Derives, Dispatch, PassRecipe
from wgfarm_kernels.planning.workgroup import WORKGROUP_LIMITS
from wgfarm_kernels.schema import Intermediate, PassEntry, Step
from wgfarm_kernels.schema.bindings import Slot, resolve_pass
from wgfarm_kernels.templates import Templates

MAX_REPEATS = 65535
MAX_PASSES = 131072
MAX_PLAN_WGSL = 64 << 20

# Every limit that a plan is held against.
PLAN_LIMITS = (
    "maxBufferSize",
    "maxStorageBufferBindingSize",
    "maxComputeWorkgroupsPerDimension",
    *WORKGROUP_LIMITS,
)


@dataclass(frozen=True, slots=True)
class Built:
    """A plan for any device with these features and at least these limits, or else the `problem`."""

    plan: Plan | None
    problem: str = ""
    features: frozenset[str] = frozenset()
    needs: tuple[tuple[str, int], ...] = ()
    weight: int = 1


@dataclass(frozen=True)
class Group:
    name: str
    count: Formula
    index: str
    steps: "Sequence[PassRecipe | Group]"


class Body:
    """It holds nothing of the variant's id, guards or tunables, so copies of a variant can share one."""

    def __init__(self, manifest: Manifest, variant: Variant, templates: Templates) -> None:
        self.derives = Derives(variant.derive)
        self.intermediates: Mapping[str, Intermediate] = {entry.id: entry for entry in variant.intermediates}
        self.shapes = {
            name: Formula.of(f"intermediate {name}", e.shape) for name, e in self.intermediates.items()
        }
        self.formulas = list(self.shapes.values())
        self.recipes: list[PassRecipe] = []

        def compiled(steps: Sequence[Step], prefix: str) -> Iterator[PassRecipe | Group]:
            for position, step in enumerate(steps):
                if isinstance(step, PassEntry):
                    name = prefix + (step.id or f"pass_{position}")
                    slots = resolve_pass(manifest, variant, step)
                    self.recipes.append(PassRecipe(name, step, slots, templates.source(step.shader)))
                    yield self.recipes[-1]
                else:
                    name = prefix + (step.id or f"repeat_{position}")
                    count = Formula.of(f"repeat.count of {name}", step.repeat.count)
                    self.formulas.append(count)
                    yield Group(name, count, step.repeat.index, list(compiled(step.passes, f"{name}.")))

        self.steps = list(compiled(variant.passes, ""))
        later = [formula.reads for formula in self.formulas] + [recipe.reads for recipe in self.recipes]
        self.reads: Reads = self.derives.free(frozenset().union(*later))
        self.device, self.tunables = under("device", self.reads), under("tunables", self.reads)

    def build(self, call: Call, outer: Mapping[str, Any]) -> Built:
        try:
            return _Builder(self, call, self.derives.apply(outer, {})).build()
        except Fault as fault:
            return Built(None, str(fault))


class _Builder:
    def __init__(self, body: Body, call: Call, scope: dict[str, Any]) -> None:
        self.body, self.call, self.scope = body, call, scope
        self.sizes = {} if call.empty else {name: self.intermediate_size(name) for name in body.intermediates}
        self.scratch: dict[str, Buffer] = {}
        self.needs = dict.fromkeys(PLAN_LIMITS, 0)
        self.features: frozenset[str] = frozenset()
        self.shaders: set[str] = set()
        self.characters = 0

    def build(self) -> Built:
        instances = []
        for instance in self.expand(self.body.steps, {}):
            instances.append(instance)
            if len(instances) > MAX_PASSES:
                raise Fault(f"the repeat groups come to more than {MAX_PASSES} passes")
        if not instances:
            raise Fault("the repeat groups come to no pass at all")

        passes = []
        named: dict[str, PassRecipe] = {}
        for recipe, repeat in instances:
            clock.tick()
            try:
                if named.setdefault(recipe.name, recipe) is not recipe:
                    raise Fault("another pass has the same id")
                dispatch = recipe.evaluate({**self.scope, "repeat": repeat}, self.call.empty)
                if dispatch and not _is_only_a_view(recipe):
                    passes.append(self.add(recipe, dispatch))
            except Fault as fault:
                raise Fault(f"pass {recipe.name}: {fault}") from None

        buffers = (*self.call.buffers.values(), *self.scratch.values())
        self.need("maxBufferSize", max((buffer.size for buffer in buffers), default=0))
        weight = 1 + len(passes) + self.characters // 16384
        return Built(Plan(buffers, tuple(passes)), "", self.features, tuple(self.needs.items()), weight)

    def expand(
        self, steps: Sequence[PassRecipe | Group], repeat: dict[str, int]
    ) -> Iterator[tuple[PassRecipe, dict[str, int]]]:
        for step in steps:
            if isinstance(step, PassRecipe):
                yield step, repeat
                continue
            value = step.count.evaluate({**self.scope, "repeat": repeat})
            count = whole(value)
            if count is None or not 0 <= count <= MAX_REPEATS:
                raise step.count.fault(f"{value!r:.80} is not a whole number from 0 to {MAX_REPEATS}")
            for index in range(count):
                clock.tick()
                counters = {"index": index, "count": count, step.index: index, f"{step.index}_count": count}
                yield from self.expand(step.steps, repeat | counters)

    def intermediate_size(self, name: str) -> int:
        formula = self.body.shapes[name]
        shape = formula.evaluate(self.scope)
        extents = [whole(extent) for extent in (shape if isinstance(shape, list) else [shape])]
        if not extents or any(extent is None or extent < 0 for extent in extents):
            raise formula.fault(f"{shape!r:.80} is not a shape")
        count = math.prod(extent or 0 for extent in extents)
        return buffer_size(self.body.intermediates[name].dtype, min(count, 1 << 60))

    def need(self, limit: str, value: int) -> None:
        if value > self.needs[limit]:
            self.needs[limit] = value

    def add(self, recipe: PassRecipe, dispatch: Dispatch) -> Pass:
        shader = dispatch.shader
        if shader.wgsl not in self.shaders:
            self.shaders.add(shader.wgsl)
            self.features |= shader.features
            self.characters += len(shader.wgsl)
            if self.characters > MAX_PLAN_WGSL:
                raise Fault(f"the plan's shaders are longer than {MAX_PLAN_WGSL:,} characters")
            for limit, value in shader.needs.items():
                self.need(limit, value)
        self.need("maxComputeWorkgroupsPerDimension", max(dispatch.workgroups))

        bindings = []
        first: dict[str, Slot] = {}
        for slot in recipe.slots:
            if slot.access == "uniform":
                bindings.append(Binding("uniform", uniform=dispatch.uniforms[slot.name]))
                continue
            buffer = self.buffer(slot)
            other = first.setdefault(buffer.name, slot)
            if other is not slot and "storage" in (slot.access, other.access):
                raise Fault(
                    f"the bindings {other.name} and {slot.name} share a buffer, and one of them writes"
                )
            if buffer.size < (least := dispatch.least_sizes.get(slot.name, 0)):
                raise Fault(
                    f"binding {slot.name}: its length needs {least} bytes, and the buffer has {buffer.size}"
                )
            self.need("maxStorageBufferBindingSize", buffer.size)
            bindings.append(Binding(slot.access, buffer.name))
        return Pass(shader.wgsl, tuple(bindings), dispatch.workgroups, recipe.entry.submit_after)

    def buffer(self, slot: Slot) -> Buffer:
        """Intermediates are numbered as they are first used; those that no pass uses are never made."""
        if not slot.scratch:
            buffer = self.call.buffers.get(slot.target) or self.call.buffers.get(slot.name)
            if buffer is None:
                raise Fault(f"binding {slot.name}: the call has no {slot.target}")
            return buffer
        if slot.target not in self.scratch:
            zero_init = self.body.intermediates[slot.target].zero_init
            self.scratch[slot.target] = Buffer(
                f"#{len(self.scratch)}", "scratch", self.sizes[slot.target], zero_init
            )
        return self.scratch[slot.target]


def _is_only_a_view(recipe: PassRecipe) -> bool:
    """Whether each `viewAlias` pair is one buffer, which leaves the pass nothing to copy."""
    if not recipe.entry.view_alias:
        return False
    targets = {slot.name: slot.target for slot in recipe.slots}
    return all(targets[pair.input] == targets[pair.output] for pair in recipe.entry.view_alias)
