"""A whole manifest, and the rules of the official loader that span its parts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

from pydantic import Field, PrivateAttr

from wgfarm_kernels.dialect import FUNCTION_NAMES, retag
from wgfarm_kernels.dtypes import DTYPES
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.families import expand_variants
from wgfarm_kernels.jsonfile import json_place, parse_json
from wgfarm_kernels.schema import (
    JAVASCRIPT_NAMES,
    Arg,
    Attribute,
    AttributeConstraint,
    BindingEntry,
    Derive,
    Domain,
    Dtype,
    Identifier,
    Items,
    Model,
    PassEntry,
    Port,
    RepeatGroup,
    Requires,
    Text,
    Tunable,
    Variant,
    walk_steps,
)
from wgfarm_kernels.schema.bindings import Slot, resolve_entry, resolve_pass
from wgfarm_kernels.schema.validation import require, validated

__all__ = ["Manifest", "Port", "Variant", "parse_manifest"]

MAX_MANIFEST_BYTES = 8 << 20

_RESERVED = frozenset(
    """repeat tunables dtypes logicalDtypes tensorDtypes ranks shapes present args attrs device env constants
    derive source DISPATCH_FOLD_WIDTH true false none True False None range loop namespace dict""".split()  # noqa: SIM905
)


class Manifest(Model):
    """Families are expanded, `$comment` keys are dropped and every variant has its id."""

    domain: Domain = "ai.onnx"
    name: Text
    description: str = ""
    since_version: int | None = None
    conformance: Literal["internal-lowering", "legacy-default-domain"] | None = None
    inputs: dict[Identifier, Port]
    outputs: dict[Identifier, Port]
    args: dict[Identifier, Arg] = Field(default_factory=dict)
    attributes: dict[Text, Attribute] = Field(default_factory=dict)
    attribute_constraints: dict[str, AttributeConstraint] = Field(default_factory=dict)
    type_constraints: dict[str, Items[Dtype]] = Field(default_factory=dict)
    tunables: dict[Identifier, Tunable] = Field(default_factory=dict)
    derive: Derive = Field(default_factory=dict)
    when: Items[Text] = Field(default_factory=list)
    requires: Requires | None = None
    bindings: dict[Identifier, BindingEntry] = Field(default_factory=dict)
    variants: Items[Variant]

    _places: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def op_id(self) -> str:
        return f"{self.domain}.{self.name}"

    @cached_property
    def ports(self) -> Mapping[str, Port]:
        """Inputs, then outputs. An in-place port is described by its input."""
        return self.inputs | {name: port for name, port in self.outputs.items() if name not in self.inputs}

    @cached_property
    def ranked(self) -> list[Variant]:
        """The variants in the order in which the runtime tries them."""
        return sorted(self.variants, key=lambda variant: -variant.priority)

    @cached_property
    def attribute_defaults(self) -> Mapping[str, Any]:
        return {name: entry.default for name, entry in self.attributes.items() if entry.has_default}

    @cached_property
    def bindable(self) -> str:
        """Equal for manifests in which a pass's bindings resolve alike."""
        return self.model_dump_json(include={"inputs", "outputs", "bindings"}, exclude_unset=True)

    def place(self, variant: str) -> str:
        """Where in the file a variant is written."""
        return self._places[variant]

    def allowed_dtypes(self, port: Port) -> list[str]:
        """The logical dtypes of a port; empty if nothing constrains it."""
        dtype = port.dtype or ""
        return [dtype] if dtype in DTYPES else list(self.type_constraints.get(dtype, ()))


def parse_manifest(data: bytes, file: str = "manifest.json") -> Manifest:
    """Refuses what the official loader refuses."""
    written = _cleaned(parse_json(data, file, MAX_MANIFEST_BYTES), file, ())
    places: dict[str, str] = {}
    if isinstance(written, dict):
        written = {key: value for key, value in written.items() if key not in ("$schema", "onnx")}
        if isinstance(written.get("variants"), list):
            variants = []
            for index, (place, entry) in enumerate(expand_variants(written["variants"], file)):
                named = {"id": f"variant_{index}"} | entry if isinstance(entry, dict) else entry
                variant = validated(Variant, named, file, place)
                if variant.id in places:
                    raise PackageError(
                        file, f"{place}.id", f"{places[variant.id]} is also called {variant.id}"
                    )
                places[variant.id] = place
                variants.append(variant)
            written["variants"] = variants
    manifest = validated(Manifest, written, file)
    manifest._places = places
    _Rules(manifest, file).check()
    return manifest


def _cleaned(value: Any, file: str, path: tuple[str | int, ...]) -> Any:
    """Without comments, and with numbers as JavaScript reads them: `4.0` is `4`."""
    if type(value) is dict:
        for key in value.keys() & JAVASCRIPT_NAMES:
            raise PackageError(file, json_place((*path, key)), "a member of JavaScript's Object.prototype")
        if not isinstance(value.pop("$comment", ""), str):
            raise PackageError(file, json_place((*path, "$comment")), "should be a string")
        return {k: v if type(v) is str else _cleaned(v, file, (*path, k)) for k, v in value.items()}
    if type(value) is list:
        return [v if type(v) is str else _cleaned(v, file, (*path, i)) for i, v in enumerate(value)]
    return value if str(value) == "-0.0" else retag(value)  # Pydantic would drop the sign of an int zero.


class _Rules:
    def __init__(self, manifest: Manifest, file: str) -> None:
        self.manifest, self.file = manifest, file
        self.reserved = _RESERVED | FUNCTION_NAMES | set(manifest.type_constraints)
        self.rank = {variant.id: rank for rank, variant in enumerate(manifest.ranked)}

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise PackageError(self.file, place, str(error)) from None

    def check(self) -> None:
        manifest = self.manifest
        for side, ports in (("inputs", manifest.inputs), ("outputs", manifest.outputs)):
            for name, port in ports.items():
                with self.at(f"{side}.{name}"):
                    self.port(name, port, side == "inputs")
        for name, constraint in manifest.attribute_constraints.items():
            with self.at(f"attributeConstraints.{name}"):
                self.constraint(name, constraint)
        for name, entry in manifest.bindings.items():
            with self.at(f"bindings.{name}"):
                resolve_entry(manifest, entry, name, {})
        self.derive(manifest.derive, "")
        for variant in manifest.variants:
            self.variant(variant, manifest.place(variant.id))

    def port(self, name: str, port: Port, is_input: bool) -> None:
        allowed = self.manifest.allowed_dtypes(port)
        narrowed = allowed == ["int64"] and port.storage in ("int32", "uint32")
        require(name not in self.manifest.args, "an arg has the same name")
        require(
            port.storage is None or narrowed or allowed == [port.storage],
            "storage is the port's only dtype, or int32 or uint32 for a port that is only int64",
        )
        require(
            (port.narrowing is not None) == (narrowed and is_input),
            "narrowing goes on every int64 input with 32-bit storage, and on no other port",
        )
        require(
            port.layout is None or (is_input and set(allowed) == {"uint8"}),
            "only a uint8 input can be packed",
        )
        twin = self.manifest.ports[name]
        require(
            (twin.dtype, twin.storage) == (port.dtype, port.storage),
            "an in-place port has the same dtype and storage under inputs and outputs",
        )

    def constraint(self, name: str, constraint: AttributeConstraint) -> None:
        require(name in self.manifest.attributes, "no attribute has this name")
        if name in self.manifest.attribute_defaults:
            require(not constraint.required, "an attribute with a default cannot be required")
            require(constraint.allows(self.manifest.attribute_defaults[name]), "values lacks the default")

    def derive(self, derive: Mapping[str, Any], place: str) -> None:
        for name in sorted(derive.keys() & self.reserved):
            raise PackageError(
                self.file, f"{place}derive.{name}", "a built-in or a type variable has this name"
            )

    def variant(self, variant: Variant, place: str) -> None:
        self.derive(variant.derive, f"{place}.")
        with self.at(place):
            for rival in variant.superseded_by:
                require(rival in self.rank, f"supersededBy names {rival}, which is not a variant")
                require(
                    self.rank[rival] < self.rank[variant.id],
                    f"supersededBy names {rival}, which does not outrank {variant.id}",
                )
            for intermediate in variant.intermediates:
                require(
                    intermediate.id not in self.manifest.ports,
                    f"intermediate {intermediate.id} is also a port",
                )
            both = (self.manifest.requires, variant.requires)
            require(
                not all(side and side.subgroup_matrix_configs for side in both),
                "requires.subgroupMatrixConfigs is on the manifest too; keep one",
            )
        for where, step in walk_steps(variant.passes, f"{place}."):
            with self.at(where):
                if isinstance(step, RepeatGroup):
                    self.group(step)
                else:
                    self.derive(step.derive, f"{where}.")
                    self.aliases(step, resolve_pass(self.manifest, variant, step))

    def group(self, group: RepeatGroup) -> None:
        index = group.repeat.index
        require(index not in ("index", "count"), f"repeat.index cannot be called {index}")
        inner = [step.repeat.index for _, step in walk_steps(group.passes) if isinstance(step, RepeatGroup)]
        require(index not in inner, f"a group inside also has the index {index}")

    def aliases(self, step: PassEntry, slots: tuple[Slot, ...]) -> None:
        for pair in step.view_alias or ():
            access = {slot.name: slot.access for slot in slots}
            require(
                (access.get(pair.input), access.get(pair.output)) == ("read-only-storage", "storage"),
                f"viewAlias needs a read-only binding {pair.input} and a writable binding {pair.output}",
            )
