"""What a pass's bindings come to: WGSL declarations, least buffer sizes and the bytes of uniforms."""

import ctypes
import math
import re
import struct
from collections.abc import Mapping, Sequence
from itertools import count, islice
from typing import Any

from wgfarm_kernels.planning.call import fits
from wgfarm_kernels.planning.formula import Fault, Formula, whole
from wgfarm_kernels.schema import UniformField
from wgfarm_kernels.schema.bindings import Slot

_SIZED = re.compile(r"(?:vec([234])<\s*(f32|u32|i32|f16)\s*>|atomic<\s*[ui]32\s*>|(f32|u32|i32|f16))")
_PACKING = {"u32": "I", "i32": "i", "f32": "f"}


class Uniform:
    def __init__(self, slot: Slot) -> None:
        self.name, self.fields = slot.name, slot.fields
        self.formulas = [
            Formula.of(
                f"field {slot.name}.{field.name}", field.default if field.value is None else field.value
            )
            for field in slot.fields
        ]
        names = {field.name for field in slot.fields}
        free = (name for name in map("_pad{}".format, count()) if name not in names)
        padding = list(islice(free, -len(slot.fields) % 4))
        members = [f"{field.name}: {field.type}" for field in slot.fields] + [
            f"{name}: u32" for name in padding
        ]
        self.declaration = f"struct {slot.struct_name} {{ {', '.join(members)} }};"
        self.schema = [(f.name, f.type, _is_required(f), f.internal, f.default) for f in slot.fields]
        self._layout = struct.Struct(f"<{''.join(_PACKING[f.type] for f in slot.fields)}{4 * len(padding)}x")

    def values(self, scope: Mapping[str, Any]) -> list[Any]:
        """None for a field that nothing gives a value."""
        values = []
        for field, formula in zip(self.fields, self.formulas, strict=True):
            value = scope["args"].get(field.name) if field.value is None else None
            if value is not None or formula.written is not None:
                value = formula.evaluate(scope) if value is None else value
                if not fits(value, "f32") or (field.type != "f32" and math.isinf(value)):
                    raise formula.fault(f"{value!r:.80} is not a finite number")
            values.append(value)
        return values

    def pack(self, values: Sequence[Any]) -> bytes:
        """Only for a pass that runs: a skipped one may hold values out of range."""
        numbers = []
        for field, formula, value in zip(self.fields, self.formulas, values, strict=True):
            if value is None and _is_required(field):
                raise Fault(f"{formula.label} has no value, arg or default")
            if value is not None and not fits(value, field.type):
                raise formula.fault(f"{value} does not fit a {field.type}")
            number = 0 if value is None else value
            # c_float overflows to infinity, as JavaScript does; struct would raise.
            numbers.append(ctypes.c_float(number).value if field.type == "f32" else int(number))
        return self._layout.pack(*numbers)


def _is_required(field: UniformField) -> bool:
    return not field.internal if field.required is None else field.required


def references(slots: Sequence[Slot]) -> set[str]:
    """The derives and type variables that the slots name with `$`."""
    written = (text for slot in slots for text in (slot.element_type, slot.length))
    return {text[1:] for text in written if isinstance(text, str) and text.startswith("$")}


def element_type(slot: Slot, derives: Mapping[str, Any]) -> str:
    return str(_looked_up(slot, slot.element_type, derives))


def declarations(slots: Sequence[Slot], uniforms: Mapping[str, Uniform], derives: Mapping[str, Any]) -> str:
    """`env.wgsl.resourceDeclarations`."""
    structs: dict[str, Uniform] = {}
    lines = []
    for number, slot in enumerate(slots):
        if slot.access == "uniform":
            uniform = uniforms[slot.name]
            if structs.setdefault(slot.struct_name, uniform).schema != uniform.schema:
                raise Fault(f"two different structs are called {slot.struct_name}; give one a structName")
            variable = f"var<uniform> {slot.name}: {slot.struct_name}"
        else:
            mode = "read_write" if slot.access == "storage" else "read"
            length = "" if slot.length is None else f", {_length(slot, derives)}u"
            variable = f"var<storage, {mode}> {slot.name}: array<{element_type(slot, derives)}{length}>"
        lines.append(f"@group(0) @binding({number}) {variable};")
    return "\n".join([uniform.declaration for uniform in structs.values()] + lines)


def least_size(slot: Slot, derives: Mapping[str, Any]) -> int:
    """Bytes that a fixed-size array needs; 0 for any other binding."""
    if slot.length is None:
        return 0
    element = element_type(slot, derives)
    parts = _SIZED.fullmatch(element)
    if not parts:
        raise Fault(f"binding {slot.name}: a length cannot go with the element type {element:.80}")
    lanes = {None: 1, "2": 2}.get(parts[1], 4)
    return _length(slot, derives) * lanes * (2 if "f16" in parts.groups() else 4)


def _length(slot: Slot, derives: Mapping[str, Any]) -> int:
    value = _looked_up(slot, slot.length, derives)
    length = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,15}", value) else whole(value)
    if length is None or not 0 < length < 1 << 53:
        raise Fault(f"binding {slot.name}: the length {value!r:.80} is not a positive whole number")
    return length


def _looked_up(slot: Slot, written: Any, derives: Mapping[str, Any]) -> Any:
    if not (isinstance(written, str) and written.startswith("$")):
        return written
    value = derives.get(written[1:])
    if not isinstance(value, str | int | float):
        raise Fault(f"binding {slot.name}: no derive or type variable gives {written} a value")
    return value
