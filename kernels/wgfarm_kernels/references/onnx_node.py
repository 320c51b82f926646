"""A call as a one-node ONNX model. Only numbers and plain words of the package enter it."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from wgfarm_kernels.dtypes import is_float
from wgfarm_kernels.references.call import Array, Call, NoReference, positions
from wgfarm_kernels.references.op_traits import DOMAINS

_OLDEST_OPSET = 7  # onnxruntime runs none before it.
_DEFAULT_OPSET = 23
_ONNX_NAMES = {"float32": "float", "float64": "double"}
_WORDS = re.compile(r"[\w ,>.-]{0,200}", re.ASCII)
_CONVERSIONS: Mapping[int, Any] = {
    AttributeProto.FLOAT: float,
    AttributeProto.INT: int,
    AttributeProto.STRING: str,
}
_LISTS: Mapping[int, int] = {
    AttributeProto.FLOATS: AttributeProto.FLOAT,
    AttributeProto.INTS: AttributeProto.INT,
    AttributeProto.STRINGS: AttributeProto.STRING,
}


@dataclass(frozen=True)
class Node:
    """`inputs` and `outputs` give the model's name for each port; `dtypes` what each input is fed as."""

    model: onnx.ModelProto
    inputs: Mapping[str, str]
    dtypes: Mapping[str, str]
    outputs: Mapping[str, str]


@cache
def _schemas() -> Mapping[tuple[str, str], list[Any]]:
    """Versions in rising order. onnxruntime adds ops of its own, and lags behind ONNX's newest."""
    table: dict[tuple[str, str], dict[int, Any]] = defaultdict(dict)
    for schema in (*onnx.defs.get_all_schemas_with_history(), *get_all_operator_schema()):
        table[schema.domain, schema.name][schema.since_version] = schema
    return {op: [versions[number] for number in sorted(versions)] for op, versions in table.items()}


def _type_variable(formal: Any) -> str:
    """ONNX and onnxruntime spell it differently."""
    return str(getattr(formal, "type_str", None) or formal.typeStr)


def build(call: Call, precision: str | None) -> Node:
    """Floats are widened to `precision` wherever the op allows it; with None they stay as they are."""
    versions = _schemas().get((DOMAINS[call.domain], call.name))
    if not versions:
        raise NoReference(f"no reference is known for {call.op_id}")
    wanted = max(call.since_version or _DEFAULT_OPSET, _OLDEST_OPSET)
    declared = [schema for schema in versions if schema.since_version <= wanted]
    try:
        return _Builder(call, (declared or versions)[-1], precision).node()
    except NoReference:
        # Packages take up the attributes of later versions without raising `sinceVersion`.
        return _Builder(call, versions[-1], precision).node()


class _Builder:
    def __init__(self, call: Call, schema: Any, precision: str | None) -> None:
        self.call, self.schema, self.precision = call, schema, precision
        self.attrs = {name: value for name, value in call.attrs.items() if value not in (None, [])}
        self.bound: dict[str, str] = {}

    def node(self) -> Node:
        call, schema = self.call, self.schema
        inputs = self.place(call.inputs, call.input_names, schema.inputs)
        outputs = self.place(call.outputs, call.output_names, schema.outputs)
        dtypes = {
            port: self.dtype(schema.inputs[min(position, len(schema.inputs) - 1)], call.inputs[port].dtype)
            for port, position in inputs.items()
        }
        self.complete(inputs)
        constants = {
            position: self.constant(formal, self.attrs.pop(key))
            for position, formal in enumerate(schema.inputs)
            for key in list(self.attrs)
            if key.casefold() == formal.name.casefold()
            and key not in schema.attributes
            and position not in inputs.values()
        }
        given = {*inputs.values(), *constants}
        required = {at for at, formal in enumerate(schema.outputs) if formal.option.name == "Single"}
        results = {*outputs.values(), *required}
        node = helper.make_node(
            call.name,
            [f"in{at}" if at in given else "" for at in range(max(given, default=-1) + 1)],
            [f"out{at}" if at in results else "" for at in range(max(results) + 1)],
            domain=schema.domain,
        )
        node.attribute.extend(self.attribute(name, value) for name, value in self.attrs.items())
        graph = helper.make_graph(
            [node],
            "case",
            [
                helper.make_tensor_value_info(
                    f"in{at}",
                    helper.np_dtype_to_tensor_dtype(np.dtype(dtypes[port])),
                    call.inputs[port].shape,
                )
                for port, at in inputs.items()
            ],
            [helper.make_empty_tensor_value_info(f"out{at}") for at in outputs.values()],
            [numpy_helper.from_array(array, f"in{at}") for at, array in constants.items()],
        )
        opsets = {"": 17} | {schema.domain: max(schema.since_version, 1 if schema.domain else _OLDEST_OPSET)}
        model = helper.make_model(
            graph, ir_version=10, opset_imports=[helper.make_opsetid(*opset) for opset in opsets.items()]
        )
        return Node(
            model,
            {port: f"in{at}" for port, at in inputs.items()},
            dtypes,
            {port: f"out{at}" for port, at in outputs.items()},
        )

    def place(
        self, present: Mapping[str, Any], names: Mapping[str, str], formals: Sequence[Any]
    ) -> dict[str, int]:
        variadic = bool(formals) and formals[-1].option.name == "Variadic"
        if variadic:
            names = {port: name for port, name in names.items() if port in present}
        found = positions(names, [formal.name for formal in formals], variadic)
        if unknown := present.keys() - found.keys():
            raise NoReference(f"{self.call.op_id} has no {', '.join(sorted(unknown))}")
        return {port: found[port] for port in present}

    def dtype(self, formal: Any, own: str) -> str:
        """Indices are stored in 32 bits where ONNX wants 64, and some ops lack the narrow integers."""
        floats, integers = [self.precision or own, "float32", own], [own, "int64", "int32", "bool"]
        choices = floats if is_float(own) else integers
        allowed = [name for name in choices if f"tensor({_ONNX_NAMES.get(name, name)})" in formal.types]
        if not allowed:
            raise NoReference(f"{formal.name} of {self.call.op_id} cannot be {own}")
        self.bound.setdefault(_type_variable(formal), allowed[0])
        return allowed[0]

    def complete(self, inputs: Mapping[str, int]) -> None:
        """Supplies what packages leave to the declared outputs, and spells their args as ONNX does."""
        call, attrs = self.call, self.attrs
        shape = list(next(iter(call.outputs.values())).shape)
        if call.name == "Resize" and len(inputs) == 1 and not attrs.keys() & {"scales", "sizes"}:
            attrs["sizes"] = [shape[axis] for axis in attrs.get("axes", range(len(shape)))]
        elif call.name in ("Reshape", "Expand") and len(inputs) == 1:
            attrs.setdefault("shape", shape)
        elif call.name == "Split" and len(inputs) == 1 and "num_outputs" in self.schema.attributes:
            if "split" not in attrs:
                attrs.setdefault("num_outputs", len(call.outputs))
        elif call.name == "TopK" and isinstance(attrs.get("k"), int) and "k" not in self.schema.attributes:
            attrs["k"] = [attrs["k"]]
        elif call.name == "Pow":
            attrs.pop("constantY", None)  # It only repeats the exponent, to select a variant.
        if self.precision == "float64" and attrs.get("stash_type") == 1 and call.name != "LayerNormalization":
            attrs["stash_type"] = onnx.TensorProto.DOUBLE

    def constant(self, formal: Any, value: Any) -> Array:
        """An ONNX input that the package takes as an attribute or an arg."""
        types = [name for name in ("int64", "bool") if f"tensor({name})" in formal.types]
        array = np.asarray(value)
        if array.dtype.kind not in "biuf":
            raise NoReference(f"{formal.name} is not made of numbers")
        whole = types[0] if types and array.dtype.kind != "f" else None
        return array.astype(self.bound.get(_type_variable(formal)) or whole or "float32")

    def attribute(self, name: str, value: Any) -> AttributeProto:
        if name not in self.schema.attributes:
            raise NoReference(f"{self.call.op_id} has no attribute {name}")
        kind = int(self.schema.attributes[name].type)
        if kind == AttributeProto.TENSOR:
            return helper.make_attribute(name, numpy_helper.from_array(self.tensor(value)))
        convert = _CONVERSIONS.get(_LISTS.get(kind, kind))
        items = value if kind in _LISTS and isinstance(value, list) else [value]
        if convert is None or (convert is str and not all(_WORDS.fullmatch(str(item)) for item in items)):
            raise NoReference(f"the attribute {name} is neither numbers nor plain words")
        converted = [convert(item) for item in items]
        return helper.make_attribute(name, converted if kind in _LISTS else converted[0])

    def tensor(self, value: Any) -> Array:
        """A bare scalar, a list or an object with `values`. Its dtype and shape are the output's."""
        declared = next(iter(self.call.outputs.values()))
        numbers = np.array(value["values"] if isinstance(value, dict) else value, object).reshape(-1)
        array = numbers.astype(np.float64 if is_float(declared.dtype) else np.int64).astype(declared.dtype)
        return array.reshape(declared.shape) if self.call.name == "Constant" else array
