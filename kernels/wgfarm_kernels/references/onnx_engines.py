"""A call's result from onnxruntime and ONNX's reference evaluator. Only the worker process imports this."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

from wgfarm_kernels.compare import differences
from wgfarm_kernels.references import op_traits
from wgfarm_kernels.references.call import Array, Arrays, Call, NoReference, Output
from wgfarm_kernels.references.onnx_node import Node, build
from wgfarm_kernels.references.probing import probe
from wgfarm_kernels.references.tolerance import checked_shape, expectation, stored_values

# The evaluator loops over elements in Python for many ops.
_SMALL_ELEMENTS = 1 << 14
_DISPUTED_ELEMENTS = 1 << 18
_VECTORISED_SUMS = ("Global", "Reduce", "InstanceNorm", "LayerNorm", "GroupNorm", "RMSNorm")

Run = Callable[[list[str], dict[str, Array]], Sequence[Any]]
# An engine, and the precision to which floats are widened for it.
Choices = Sequence[tuple[Callable[[Node], Run], str | None]]


def _runtime(node: Node) -> Run:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = False
    options.intra_op_num_threads = 1
    # Without it, byte products saturate in 16 bits on x86 processors that lack VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    run: Run = onnxruntime.InferenceSession(
        node.model.SerializeToString(), options, ["CPUExecutionProvider"]
    ).run
    return run


def _evaluator(node: Node) -> Run:
    run: Any = ReferenceEvaluator(node.model).run
    return lambda names, feeds: list(run(names, feeds))


class _Engine:
    def __init__(self, call: Call, start: Callable[[Node], Run], precision: str | None) -> None:
        self.call, self.start, self.node = call, start, build(call, precision)
        self.run = start(self.node)

    def widen(self, inputs: Arrays) -> Arrays:
        return {port: np.asarray(inputs[port], dtype) for port, dtype in self.node.dtypes.items()}

    def __call__(self, inputs: Arrays) -> Arrays:
        feeds = {self.node.inputs[port]: array for port, array in self.widen(inputs).items()}
        results = self.run(list(self.node.outputs.values()), feeds)
        return {
            port: checked_shape(np.asarray(values), self.call.outputs[port])
            for port, values in zip(self.node.outputs, results, strict=True)
        }


def _engines(call: Call, choices: Choices, errors: list[str]) -> Iterator[_Engine]:
    for start, precision in choices:
        try:
            yield _Engine(call, start, precision)
        except Exception as error:
            errors.append(str(error))


def _preferred(call: Call) -> Choices:
    if op_traits.is_exact(call):
        # Widening changes no value, but it would change what a cast of bits means.
        return [(_runtime, None), (_evaluator, None)]
    if op_traits.needs_runtime(call):
        return [(_runtime, "float32")]
    if call.elements <= _SMALL_ELEMENTS or call.name.startswith(_VECTORISED_SUMS):
        return [(_runtime, "float64"), (_evaluator, "float64"), (_runtime, "float32")]
    return [(_runtime, "float64"), (_runtime, "float32"), (_evaluator, "float64")]


def _first_result(call: Call, choices: Choices, inputs: Arrays) -> tuple[_Engine, Arrays]:
    errors: list[str] = []
    for engine in _engines(call, choices, errors):
        try:
            return engine, engine(inputs)
        except Exception as error:
            if isinstance(error, InvalidArgument) and "support" not in str(error).lower():
                raise _Invalid(str(error)) from None
            errors.append(str(error))
    raise NoReference(errors[-1])


class _Invalid(NoReference):
    """onnxruntime has the op and finds the data outside its definition, as with an index out of range."""


def _check_size(call: Call) -> None:
    if op_traits.is_disputed(call) and call.elements > _DISPUTED_ELEMENTS:
        raise NoReference("this mode needs both engines, and the case is too large for ONNX's evaluator")


def check_support(call: Call) -> None:
    _check_size(call)
    errors: list[str] = []
    if next(_engines(call, _preferred(call), errors), None) is None:
        raise NoReference(errors[-1])


def compute(call: Call, inputs: Arrays) -> dict[str, Output]:
    _check_size(call)
    op_traits.check_inputs(call, inputs)
    engine, results = _first_result(call, _preferred(call), inputs)
    outputs = probe(call, engine, engine.widen(inputs), results)
    if op_traits.writes_may_collide(call):
        _require_agreement(
            call, outputs, engine(op_traits.reversed_writes(call, inputs)), "two writes collide"
        )
    if (call.elements <= _SMALL_ELEMENTS or op_traits.is_disputed(call)) and not op_traits.needs_runtime(
        call
    ):
        _confirm(call, engine, inputs, outputs)
    return {port: _widened(call, output) for port, output in outputs.items()}


def _confirm(call: Call, first: _Engine, inputs: Arrays, outputs: dict[str, Output]) -> None:
    """Small cases are where the edges are tested, and there the engines differ. So both are asked."""
    other = _evaluator if first.start is _runtime else _runtime
    try:
        _, second = _first_result(call, [(other, None if op_traits.is_exact(call) else "float32")], inputs)
    except _Invalid:
        raise
    except NoReference:
        finite = all(np.isfinite(array).all() for array in inputs.values())
        if op_traits.is_disputed(call) or not (finite or op_traits.is_exact(call)):
            raise NoReference("the case needs both of ONNX's engines, and only one can run it") from None
    else:
        _require_agreement(call, outputs, second, "onnxruntime and ONNX's evaluator disagree")


def _require_agreement(call: Call, outputs: dict[str, Output], others: Arrays, otherwise: str) -> None:
    for port, output in outputs.items():
        dtype = call.outputs[port].dtype
        expected = replace(expectation(call, dtype, output, None), allow_nan=True)
        if differences(stored_values(others[port], dtype), expected).size:
            raise NoReference(f"{otherwise} on {port}")


def _widened(call: Call, output: Output) -> Output:
    """Allows for the reference's own error, and for float16 roundings that a fused op may prescribe."""
    if not output.terms or output.values.dtype.kind != "f":
        return output
    slack = output.slack
    if output.values.dtype != np.float64:
        slack = slack + 2.0**-22 * (output.spread + output.terms**0.5 * output.sum_norm)
        # onnxruntime's float32 activations are polynomials with an absolute error.
        slack = slack + 2.0**-22 * min(1.0, 1024 * float(np.nanmax(np.abs(output.values), initial=0)))
    if call.half and call.domain != "ai.onnx":
        slack = slack + 2.0**-10 * output.spread
    return replace(output, slack=slack)
