"""One pass of a variant, from its derives to its dispatch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from wgfarm_kernels.dialect import DialectError, compile_template
from wgfarm_kernels.planning import resources
from wgfarm_kernels.planning.formula import Fault, Formula, Reads, fingerprint, whole
from wgfarm_kernels.planning.memo import MISSING, Memo
from wgfarm_kernels.planning.wgsl import Shader, computes_with, finish
from wgfarm_kernels.schema import PassEntry
from wgfarm_kernels.schema.bindings import Slot, is_int64_element
from wgfarm_kernels.templates import Source

_TEMPLATES = Memo(500)
_RENDERED = Memo(128 << 20, lambda found: 1000 + (len(found.wgsl) if type(found) is Shader else 0))
_SHADERS = Memo(32 << 20, lambda shader: 1000 + 3 * len(shader.wgsl))


class Derives:
    """The `derive` of a variant or a pass: evaluated in order, each over what came before."""

    def __init__(self, written: Mapping[str, Any]) -> None:
        self.formulas = {name: Formula.of(f"derive.{name}", value) for name, value in written.items()}

    def apply(self, scope: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
        """A new scope. `more` are derives that the outer ones override."""
        derives = {**more, **scope["derive"]}
        inner = {**more, **scope, "derive": derives}
        for name, formula in self.formulas.items():
            inner[name] = derives[name] = formula.evaluate(inner)
        return inner

    def free(self, later: Reads) -> Reads:
        """What these derives, and readers of `later` after them, take from the scope outside."""
        for name, formula in reversed(self.formulas.items()):
            later = formula.reads.union(path for path in later if path[0] != name)
        return later


class ShaderTemplate:
    """Renders once for each combination of the values that the template reads."""

    def __init__(self, name: str, source: Source) -> None:
        self.name, self.problem = name, source.problem
        self.reads: Reads = frozenset()
        try:
            self._template = compile_template(source.text)
        except DialectError as error:
            self.problem = f"{name}: {error}"
            return
        self._paths = sorted(self._template.reads)
        self.reads = self._template.reads

    def render(self, scope: dict[str, Any], declarations: str) -> Shader:
        if self.problem:
            raise Fault(self.problem)
        scope = {**scope, "env": {"device": scope["device"], "wgsl": {"resourceDeclarations": declarations}}}
        key = (self._template, fingerprint(scope, self._paths))
        found = _RENDERED[key]
        if found is MISSING:
            try:
                text = self._template.render(scope)
                found = _RENDERED.put(key, _SHADERS.make(text, lambda: finish(text)))
            except DialectError as error:
                found = _RENDERED.put(key, str(error))
        if isinstance(found, Shader):
            return found
        raise Fault(f"{self.name}: {found}")


@dataclass(frozen=True, slots=True)
class Dispatch:
    """A pass that runs. `uniforms` and `least_sizes` are by binding name."""

    shader: Shader
    workgroups: tuple[int, int, int]
    uniforms: dict[str, bytes]
    least_sizes: dict[str, int]


class PassRecipe:
    def __init__(self, name: str, entry: PassEntry, slots: tuple[Slot, ...], source: Source) -> None:
        self.name, self.entry, self.slots = name, entry, slots
        self.template = _TEMPLATES.make((entry.shader, source), lambda: ShaderTemplate(entry.shader, source))
        self.derives = Derives(entry.derive)
        self.uniforms = {slot.name: resources.Uniform(slot) for slot in slots if slot.access == "uniform"}
        self.axes = [
            Formula.of(f"dispatch.{a}", size) for a, size in zip("xyz", entry.dispatch.axes, strict=True)
        ]
        self.labels = Formula.of("profile", entry.profile)
        self.formulas = [*self.axes, self.labels, *(f for u in self.uniforms.values() for f in u.formulas)]
        named = {(name,) for name in resources.references(slots)}
        self.reads = self.derives.free(self.template.reads.union(named, *(f.reads for f in self.formulas)))

    def evaluate(self, outer: Mapping[str, Any], empty: bool) -> Dispatch | None:
        """None if the pass does not run. It is rendered all the same, so that its faults show."""
        scope = self.derives.apply(outer, outer["dtypes"])
        derives = scope["derive"]
        least_sizes = {slot.name: resources.least_size(slot, derives) for slot in self.slots if slot.length}
        opaque = self._int64_bindings(scope)
        shader = self.template.render(scope, resources.declarations(self.slots, self.uniforms, derives))
        if empty:
            return None
        values = {name: uniform.values(scope) for name, uniform in self.uniforms.items()}
        self.labels.evaluate(scope)
        x, y, z = (_axis(formula, scope) for formula in self.axes)
        if not (x and y and z):
            return None
        if opaque and computes_with(shader.code, opaque):
            raise Fault(
                f"{self.template.name} computes with int64 elements; a shader may only copy and select them"
            )
        uniforms = {name: uniform.pack(values[name]) for name, uniform in self.uniforms.items()}
        return Dispatch(shader, (x, y, z), uniforms, least_sizes)

    def _int64_bindings(self, scope: Mapping[str, Any]) -> frozenset[str]:
        slots = [s for s in self.slots if not s.scratch and scope["tensorDtypes"].get(s.target) == "int64"]
        for slot in slots:
            if not is_int64_element(resources.element_type(slot, scope["derive"])):
                raise Fault(f"binding {slot.name}: an int64 tensor is bound as vec2<u32>")
        return frozenset(slot.name for slot in slots)


def _axis(formula: Formula, scope: Mapping[str, Any]) -> int:
    value = formula.evaluate(scope)
    size = whole(value)
    if size is None or size < 0:
        raise formula.fault(f"{value!r:.80} is not a whole number of workgroups")
    return size
