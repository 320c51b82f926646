"""The bindings of a pass with every default filled in. Faults are `ValueError`s, placed by the caller."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from wgfarm_kernels.dtypes import DTYPES
from wgfarm_kernels.plan import Access
from wgfarm_kernels.schema import BindingEntry, PassEntry, Port, UniformField, Variant
from wgfarm_kernels.schema.validation import require

if TYPE_CHECKING:
    from wgfarm_kernels.manifest import Manifest

_DEFAULTS = BindingEntry()


class Slot(NamedTuple):
    """One binding. A storage binding has a `target`: a port, or an intermediate if `scratch`."""

    name: str
    access: Access
    target: str = ""
    scratch: bool = False
    element_type: str = ""
    length: int | str | None = None
    struct_name: str = ""
    fields: tuple[UniformField, ...] = ()


def resolve_pass(manifest: "Manifest", variant: Variant, step: PassEntry) -> tuple[Slot, ...]:
    intermediates = {entry.id: entry.dtype for entry in variant.intermediates}
    slots: dict[str, Slot] = {}
    for position, item in enumerate(step.bindings):
        try:
            slot = _resolve_item(manifest, item, intermediates)
            require(slot.name not in slots, f"the name {slot.name} is bound twice")
        except ValueError as error:
            raise ValueError(f"bindings[{position}]: {error}") from None
        slots[slot.name] = slot
    return tuple(slots.values())


def _resolve_item(manifest: "Manifest", item: str | BindingEntry, intermediates: Mapping[str, str]) -> Slot:
    if not isinstance(item, str):
        slot = resolve_entry(manifest, item, None, intermediates)
    elif item in manifest.bindings:
        slot = resolve_entry(manifest, manifest.bindings[item], item, {})
        if not slot.scratch and slot.target and slot.name in intermediates:
            slot = slot._replace(target=slot.name, scratch=True)
    else:
        known = item in manifest.ports or item in intermediates
        require(known, f"{item} is not in the bindings table, nor a port or an intermediate")
        slot = resolve_entry(manifest, _DEFAULTS, item, intermediates)
    if slot.target and slot.target not in (intermediates if slot.scratch else manifest.ports):
        raise ValueError(
            f"{slot.target} is not {'' if slot.scratch else 'a port or '}an intermediate of this variant"
        )
    return slot


def resolve_entry(
    manifest: "Manifest", entry: BindingEntry, key: str | None, intermediates: Mapping[str, str]
) -> Slot:
    """`key` is the entry's name in the bindings table, or in the pass's list."""
    name = entry.name or key or entry.arg or entry.scratch or ""
    require(
        name.isascii() and name.isidentifier(), "the entry needs a name, arg or scratch that is an identifier"
    )
    scratch = entry.scratch or (name if name in intermediates else None)
    target = scratch or entry.arg or name
    port = None if scratch else manifest.ports.get(target)

    if entry.buffer == "uniform" or (entry.buffer is None and entry.struct):
        fields = tuple(entry.struct or ())
        require(fields, "a uniform needs struct")
        require(entry.element_type is None and entry.length is None, "a uniform has no elementType or length")
        require(len({field.name for field in fields}) == len(fields), "two fields have the same name")
        return Slot(name, "uniform", struct_name=entry.struct_name or "Params", fields=fields)

    require(
        entry.struct is None and entry.struct_name is None, "a storage binding has no struct or structName"
    )
    require(entry.buffer or scratch or port, f"{target} is not a port or an intermediate")
    access = entry.buffer or ("storage" if scratch or target in manifest.outputs else "read-only-storage")
    element = entry.element_type or _default_element(port, intermediates.get(target))
    if port and manifest.allowed_dtypes(port) == ["int64"] and port.storage in (None, "int64"):
        require(element.startswith("$") or is_int64_element(element), "an int64 port is bound as vec2<u32>")
    return Slot(name, access, target, bool(scratch), element, entry.length)


def is_int64_element(element: str) -> bool:
    return "".join(element.split()) == DTYPES["int64"].wgsl


def _default_element(port: Port | None, intermediate: str | None) -> str:
    dtype = (port.storage or port.dtype) if port else intermediate
    if dtype is None:
        raise ValueError("elementType is needed, since no dtype is known here")
    return DTYPES[dtype].wgsl if dtype in DTYPES else f"${dtype}"
