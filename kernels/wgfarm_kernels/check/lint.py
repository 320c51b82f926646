"""What `check` finds without a case: typos, missing templates, and things that nothing reads."""

import re
from collections.abc import Collection, Iterator, Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.package import MANIFEST
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.planning.call import SCOPE_NAMES
from wgfarm_kernels.planning.formula import Formula, Path, Reads, derives_read, under
from wgfarm_kernels.planning.graph import Value
from wgfarm_kernels.planning.variant import CompiledVariant, tunable_names
from wgfarm_kernels.profile import FEATURES, LIMIT_NAMES
from wgfarm_kernels.templates import is_template

_PROBES = re.compile(r"\b(defined|undefined|default|none)\b")
_DEVICE_MEMBERS: Mapping[Path, Collection[str]] = {
    ("device",): ("features", "wgslLanguageFeatures", "limits", "adapterInfo"),
    ("device", "features"): FEATURES,
    ("device", "limits"): LIMIT_NAMES,
    ("device", "adapterInfo"): (
        "vendor",
        "architecture",
        "isFallbackAdapter",
        "subgroupMinSize",
        "subgroupMaxSize",
        "subgroupMatrixConfigs",
    ),
}


class Finding(NamedTuple):
    """A problem makes the package faulty. Anything else is a remark."""

    text: str
    is_problem: bool = True


class Linter:
    def __init__(self, planner: Planner, skip_templates: bool) -> None:
        self.planner, self.skip_templates = planner, skip_templates
        self.package, self.manifest = planner.package, planner.package.manifest
        self.variants = list(planner.variants.values())
        self.templates = {r.template.name: r.template for v in self.variants for r in v.body.recipes}
        self.all_templates_read = not any(template.problem for template in self.templates.values())
        self.shapes = {
            name: Value.of("shape", port.shape, planner.derives)
            for name, port in self.manifest.outputs.items()
            if port.shape is not None
        }
        self.broken: set[Formula] = set()
        ports = self.manifest.ports
        self.type_variables = {port.dtype for port in ports.values() if port.dtype}
        self.members: dict[Path, Collection[str]] = {
            **_DEVICE_MEMBERS,
            **{(name,): ports for name in ("shapes", "ranks", "tensorDtypes")},
            **{(name,): self.type_variables for name in ("dtypes", "logicalDtypes")},
            ("present",): [*ports, *self.manifest.args],
            ("attrs",): self.manifest.attributes,
            ("args",): self.manifest.args,
        }

    def at(self, place: str, cause: str, is_problem: bool = True, file: str = MANIFEST) -> Finding:
        return Finding(str(PackageError(self.package.path(file), place, cause)), is_problem)

    def findings(self) -> Iterator[Finding]:
        for entry in self.package.stale:
            # The official loader never fetches the cases.
            yield Finding(str(entry), not entry.place.endswith((".test.json", ".bench.json")))
        if not self.skip_templates:
            yield from (Finding(self.package.path(t.problem)) for t in self.templates.values() if t.problem)
        yield from self.expressions()
        yield from self.unread_tunables()
        yield from self.unused_parts()

    def expressions(self) -> Iterator[Finding]:
        manifest, known = self.manifest, set(SCOPE_NAMES)
        for name, node in self.planner.derives.items():
            yield from self.typos("", node.formula, known, manifest.tunables)
            known.add(name)
        for name, node in self.shapes.items():
            yield from self.typos(f"outputs.{name}", node.formula, known, manifest.tunables)
        for text in manifest.when:
            yield from self.typos("", Formula.of("when", text), known, manifest.tunables)
        for variant in self.variants:
            yield from self.variant_expressions(variant, set(known))

    def variant_expressions(self, variant: CompiledVariant, known: set[str]) -> Iterator[Finding]:
        place, body = self.place(variant), variant.body
        for clause in (*variant.guard.when[len(self.manifest.when) :], *variant.guard.demote):
            yield from self.typos(place, clause.formula, known, self.manifest.tunables)
        levels = [(place, body.derives, body.formulas, set[str]())]
        levels += [
            (f"{place}, pass {r.name}", r.derives, r.formulas, self.type_variables) for r in body.recipes
        ]
        for level, (where, derives, formulas, more) in enumerate(levels):
            visible = known | more if level else known  # The variant's own derives stay for its passes.
            for name, formula in derives.formulas.items():
                yield from self.typos(where, formula, visible, variant.defaults)
                visible.add(name)
            for formula in formulas:
                yield from self.typos(where, formula, visible, variant.defaults)
        for recipe in body.recipes:
            for name in sorted(
                tunable_names(under("tunables", recipe.template.reads), {}) - set(variant.defaults)
            ):
                cause = f"{recipe.template.name} reads tunables.{name}, which is not declared"
                yield self.at(place, cause, False)
        for name in sorted(tunable_names(variant.inputs.tunables, {}) & variant.entry.tunables.keys()):
            yield self.at(
                place, f"it overrides {name}, but reads a manifest derive made from the old value", False
            )

    def typos(
        self, place: str, formula: Formula, known: set[str], tunables: Mapping[str, Any]
    ) -> Iterator[Finding]:
        """An undeclared member is only undefined. In a guard that does not test for that, it is a typo."""
        if formula.syntax_error or not formula.names <= known:
            self.broken.add(formula)
        if formula.syntax_error:
            yield self.at(place, str(formula.fault(formula.syntax_error)))
        for name in sorted(formula.names - known):
            yield self.at(place, str(formula.fault(f"unknown name {name}{_suggestion(name, known)}")))
        if _PROBES.search(str(formula.written)):
            return
        members = self.members | {("tunables",): tunables}
        for path in sorted(formula.reads):
            for depth in range(1, len(path)):
                declared = members.get(path[:depth])
                if declared is not None and path[depth] not in declared:
                    cause = f"there is no {'.'.join(path[: depth + 1])}{_suggestion(path[depth], declared)}"
                    yield self.at(place, str(formula.fault(cause)), formula.label in ("when", "demoteWhen"))

    def unread_tunables(self) -> Iterator[Finding]:
        cause = (
            "nothing reads it"
            if self.all_templates_read
            else "nothing reads it, unless a missing template does"
        )
        read = set[str]().union(*(variant.tunables_read for variant in self.variants))
        read = read.union(
            *(tunable_names(node.tunables, self.manifest.tunables) for node in self.shapes.values())
        )
        for name in self.manifest.tunables:
            if name not in read:
                yield self.at(f"tunables.{name}", cause, self.all_templates_read)
        for variant in self.variants:
            after_selection = tunable_names(variant.body.tunables, variant.defaults)
            for name in variant.entry.tunables:
                if name not in after_selection:
                    hint = (
                        "; guards and the manifest's derives cannot see it"
                        if name in variant.tunables_read
                        else ""
                    )
                    yield self.at(
                        f"{self.place(variant)}, tunables.{name}", cause + hint, self.all_templates_read
                    )
        known = read.union(*(variant.defaults for variant in self.variants))
        for file, suite in (("test.json", self.package.tests), ("bench.json", self.package.benches)):
            named = set(suite.tunable_space).union(*({*c.tunable_space, *c.tunables} for c in suite.cases))
            for name in sorted(named - known):
                text = f"the manifest has no tunable {name}{_suggestion(name, known)}"
                yield self.at("", text, self.all_templates_read, file)

    def unused_parts(self) -> Iterator[Finding]:
        entries, included = set[str](), set[str]()
        twins: dict[object, str] = {}
        for variant in self.variants:
            recipes = variant.body.recipes
            entries.update(
                item for recipe in recipes for item in recipe.entry.bindings if isinstance(item, str)
            )
            included = included.union(
                *(self.package.templates.source(s).files for s in variant.entry.shaders)
            )
            bound = {slot.target for recipe in recipes for slot in recipe.slots if slot.scratch}
            for name in sorted(variant.body.intermediates.keys() - bound):
                yield self.at(self.place(variant), f"no pass binds the intermediate {name}", False)
            content = variant.entry.model_dump_json(
                exclude={"id", "description", "priority"}, exclude_unset=True
            )
            if (twin := twins.setdefault(content, variant.id)) != variant.id:
                yield self.at(self.place(variant), f"it is the same as {twin}", False)
        for name in sorted(self.manifest.bindings.keys() - entries):
            yield self.at(f"bindings.{name}", "no pass uses it", False)
        if self.all_templates_read:
            for name in sorted(set(filter(is_template, self.package.files)) - included):
                yield self.at("", "no pass uses this template", False, name)
            used = derives_read(self.all_reads(), self.manifest.derive)
            for name in sorted(self.manifest.derive.keys() - set(used)):
                yield self.at(f"derive.{name}", "nothing reads it", False)

    def all_reads(self) -> Reads:
        nodes = [*self.planner.derives.values(), *self.shapes.values()]
        nodes += [
            clause for variant in self.variants for clause in (*variant.guard.when, *variant.guard.demote)
        ]
        return frozenset().union(
            *(node.formula.reads for node in nodes), *(v.body.reads for v in self.variants)
        )

    def place(self, variant: CompiledVariant) -> str:
        return f"{self.manifest.place(variant.id)} ({variant.id})"


def _suggestion(name: str, known: Collection[str]) -> str:
    spellings = {word.lower(): word for word in sorted(known)}
    close = get_close_matches(name[:100].lower(), spellings, n=1)
    return f" (did you mean {spellings[close[0]]}?)" if close else ""
