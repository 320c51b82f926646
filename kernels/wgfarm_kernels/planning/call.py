"""A case as a call of the op: the checks that come before selection, and the names that it puts in scope."""

import math
from dataclasses import dataclass
from typing import Any

from wgfarm_kernels.cases import Case
from wgfarm_kernels.dialect import DialectError, retag
from wgfarm_kernels.dtypes import DTYPES, buffer_size, integer_range
from wgfarm_kernels.manifest import Manifest
from wgfarm_kernels.plan import Buffer, Role
from wgfarm_kernels.planning.device import FOLD_WIDTH
from wgfarm_kernels.planning.formula import is_number, whole
from wgfarm_kernels.planning.memo import compact
from wgfarm_kernels.schema import Arg, Port

# The names that every expression of a manifest can use, beside functions and derives.
SCOPE_NAMES = frozenset(
    {"shapes", "ranks", "present", "tensorDtypes", "dtypes", "logicalDtypes", "attrs", "args", "repeat"}
    | {"DISPATCH_FOLD_WIDTH", "device", "tunables", "derive"}
)

_INTERFACE = {"inputs", "outputs", "args", "attributes", "attribute_constraints", "type_constraints"}


@dataclass(frozen=True, slots=True)
class Call:
    """`key` is equal for calls that plan alike. If `empty`, no output has an element and nothing runs."""

    case: Case
    key: str
    scope: dict[str, Any]
    buffers: dict[str, Buffer]
    empty: bool
    weight: int

    @property
    def has_float16(self) -> bool:
        return "float16" in self.scope["tensorDtypes"].values()


def interface_key(manifest: Manifest) -> str:
    """Equal for manifests that turn every case into the same call."""
    return compact(manifest.model_dump_json(include=_INTERFACE, exclude_unset=True))


def bind(manifest: Manifest, case: Case) -> Call:
    """Raises `PackageError` for a case that the official runtime would refuse on any device."""
    _check_ports(manifest, case)
    tensors = case.outputs | case.inputs
    shapes, stored, logical, buffers = {}, {}, {}, {}
    bound: dict[str, tuple[str, str, str]] = {}
    for name, port in manifest.ports.items():
        if name not in tensors:
            continue
        tensor = tensors[name]
        logical[name], stored[name] = _port_dtypes(manifest, case, name, port, tensor.dtype)
        shapes[name] = list(tensor.shape)
        role: Role = "output" if name not in case.inputs else "inout" if name in manifest.outputs else "input"
        buffers[name] = Buffer(name, role, buffer_size(stored[name], tensor.count, port.layout == "packed"))
        if port.dtype:
            first, *dtypes = bound.setdefault(port.dtype, (name, logical[name], stored[name]))
            if dtypes != [logical[name], stored[name]]:
                raise case.error(
                    f"{first} is {stored[first]} and {name} is {stored[name]}, but both are {port.dtype}"
                )
    scope = {
        "shapes": shapes,
        "ranks": {name: len(shape) for name, shape in shapes.items()},
        "present": {name: name in tensors for name in (*manifest.ports, *manifest.args)},
        "tensorDtypes": stored,
        "dtypes": {variable: DTYPES[storage].wgsl for variable, (_, _, storage) in bound.items()},
        "logicalDtypes": {variable: dtype for variable, (_, dtype, _) in bound.items()},
        "attrs": _attributes(manifest, case),
        "args": _args(manifest, case),
        "repeat": {},
        "DISPATCH_FOLD_WIDTH": FOLD_WIDTH,
    }
    written = [shapes[name] for name, buffer in buffers.items() if buffer.role != "input"]
    empty = bool(written) and all(0 in shape for shape in written)
    text = repr((scope, buffers))
    return Call(case, compact(text), scope, buffers, empty, 1 + len(text) // 4096)


def _check_ports(manifest: Manifest, case: Case) -> None:
    sides = (("input", manifest.inputs, case.inputs), ("output", manifest.outputs, case.outputs))
    for side, ports, given in sides:
        for name in sorted(given.keys() - ports.keys()):
            raise case.error(
                f"{name} is not an {side} of the manifest, which has {', '.join(ports) or 'none'}"
            )
        for name in ports:
            if name not in given and name not in case.inputs and not manifest.ports[name].optional:
                raise case.error(f"the {side} {name} is required")
    for name in sorted(case.inputs.keys() & case.outputs.keys()):
        before, after = case.inputs[name], case.outputs[name]
        if (before.dtype, before.count) != (after.dtype, after.count):
            raise case.error(f"{name} is updated in place, so its dtype and size cannot change")


def _port_dtypes(manifest: Manifest, case: Case, name: str, port: Port, given: str) -> tuple[str, str]:
    """The logical and the stored dtype. For a narrowed int64 port, a case may give either."""
    allowed = manifest.allowed_dtypes(port)
    if port.storage and given in (port.storage, *allowed):
        return allowed[0], port.storage
    if port.storage or (allowed and given not in allowed):
        raise case.error(f"{name} is {given}, but the manifest allows {port.storage or ', '.join(allowed)}")
    return given, given


def _retagged(case: Case, values: dict[str, Any]) -> Any:
    try:
        return retag(values)
    except DialectError as error:
        raise case.error(f"in its attributes or args: {error}") from None


def _attributes(manifest: Manifest, case: Case) -> dict[str, Any]:
    for name in sorted(case.attrs.keys() - manifest.attributes.keys()):
        raise case.error(f"the manifest has no attribute {name}")
    attrs: dict[str, Any] = _retagged(case, {**manifest.attribute_defaults, **case.attrs})
    for name, constraint in manifest.attribute_constraints.items():
        if name not in attrs and constraint.required:
            raise case.error(f"the attribute {name} is required")
        if name in attrs and not constraint.allows(attrs[name]):
            raise case.error(f"the attribute {name} is {attrs[name]!r:.80}, not one of {constraint.values}")
    return attrs


def _args(manifest: Manifest, case: Case) -> dict[str, Any]:
    for name in sorted(case.args.keys() - manifest.args.keys()):
        raise case.error(f"the manifest has no arg {name}")
    args: dict[str, Any] = _retagged(case, dict(case.args))
    for name, arg in manifest.args.items():
        if args.get(name) is None:
            if arg.required:
                raise case.error(f"the arg {name} is required")
        elif not _is_of_kind(args[name], arg):
            raise case.error(
                f"the arg {name} is {args[name]!r:.80}, but the manifest wants {arg.one_of or arg.kind}"
            )
    return args


def _is_of_kind(value: Any, arg: Arg) -> bool:
    if arg.kind == "string":
        return isinstance(value, str) and (arg.one_of is None or value in arg.one_of)
    if arg.kind == "bool":
        return isinstance(value, bool)
    return fits(value, arg.kind) and math.isfinite(value)


_RANGES = {"u32": integer_range("uint32"), "i32": integer_range("int32")}


def fits(value: Any, wgsl_type: str) -> bool:
    """Whether the type takes the value: nothing is truncated or wrapped, and NaN is refused."""
    if wgsl_type == "f32":
        return is_number(value) and not math.isnan(value)
    least, most = _RANGES[wgsl_type]
    return whole(value) is not None and bool(least <= value <= most)
