"""References for ops that ONNX's engines lack, or whose rounding is worth stating exactly."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from wgfarm_kernels.cases.generate import blocks
from wgfarm_kernels.references.block_matmul import block_matmul
from wgfarm_kernels.references.call import (
    Array,
    Arrays,
    Call,
    NoReference,
    Output,
    check_products,
    largest,
    positions,
)
from wgfarm_kernels.references.convolution import quantized_convolution
from wgfarm_kernels.references.op_traits import check_precision
from wgfarm_kernels.references.paged_attention import paged_attention

# Larger results are computed in float32. Its error is a small part of what the tolerances allow.
_PRECISE_ELEMENTS = 1 << 16


@dataclass(frozen=True)
class NumpyOp:
    """`compute` takes the call, then the inputs in ONNX's order, and gives the outputs in that order."""

    compute: Callable[..., list[Output]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attrs: tuple[str, ...] = ()

    def places(self, call: Call) -> tuple[Mapping[str, int], Mapping[str, int]]:
        inputs, outputs = positions(call.input_names, self.inputs), positions(call.output_names, self.outputs)
        unknown = (call.inputs.keys() - inputs.keys()) | (call.outputs.keys() - outputs.keys())
        if unknown := unknown | (call.attrs.keys() - set(self.attrs)):
            raise NoReference(f"{call.op_id} has no {', '.join(sorted(unknown))}")
        check_precision(call)
        return inputs, outputs

    def __call__(self, call: Call, arrays: Arrays) -> dict[str, Output]:
        inputs, outputs = self.places(call)
        given = {inputs[port]: array for port, array in arrays.items()}
        results = self.compute(call, *(given.get(position) for position in range(len(self.inputs))))
        return {port: results[outputs[port]] for port in call.outputs}


def _precision(call: Call) -> type[np.floating]:
    small = max(tensor.count for tensor in call.outputs.values()) <= _PRECISE_ELEMENTS
    return np.float64 if call.strict or (small and call.elements <= 16 * _PRECISE_ELEMENTS) else np.float32


def _row_norms(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", rows, rows)))[:, None]


def lowered_if(call: Call, cond: Array, then_value: Array, else_value: Array) -> list[Output]:
    (declared,) = call.outputs.values()
    return [Output((then_value if cond.flat[0] else else_value).reshape(declared.shape), terms=0)]


def gelu(call: Call, x: Array) -> list[Output]:
    from scipy.special import erf

    flat = x.reshape(-1)
    y = np.empty(flat.size, _precision(call))
    for block in blocks(flat.size):
        values, out = flat[block].astype(y.dtype, copy=False), y[block]
        erf(np.multiply(values, math.sqrt(0.5), out=out), out=out)
        out += 1
        out *= 0.5
        out *= values
    # The error of erf is multiplied by x, up to where erf is flat.
    return [Output(y.reshape(x.shape), spread=min(largest(flat[:: flat.size // 4093 + 1]), 4.0))]


def gemm_fast_gelu(call: Call, x: Array, w: Array, bias: Array | None) -> list[Output]:
    depth, width = w.shape
    shape = (*x.shape[:-1], width)
    if any(declared.count != math.prod(shape) for declared in call.outputs.values()):
        raise NoReference(f"the product has the shape {list(shape)}, which the case does not declare")
    check_products(x.size * width)
    rows = x.reshape(math.prod(shape[:-1]), depth).astype(_precision(call), copy=False)
    w = w.astype(rows.dtype, copy=False)
    y = rows @ w
    shift = np.zeros(1, y.dtype) if bias is None else bias.astype(y.dtype)
    for block in blocks(len(y), (1 << 17) // width + 1):
        z = y[block]
        z += shift
        gate = z * z
        gate *= 0.044715 * math.sqrt(2 / math.pi)
        gate += math.sqrt(2 / math.pi)
        gate *= z
        np.tanh(gate, out=gate)
        gate += 1
        gate *= 0.5
        z *= gate
    left, right = _row_norms(rows) / math.sqrt(max(depth, 1)), _row_norms(w.T).T
    norm = (left * right).reshape(shape) if y.size <= _PRECISE_ELEMENTS else largest(left) * largest(right)
    # GELU's slope reaches 1.13, and a negative sum is rounded at a size that the result does not show.
    spread = largest(shift) + np.minimum(4 * norm, 4)
    return [Output(y.reshape(shape), max(depth, 1), spread, 1.13 * norm)]


def skip_layer_normalization(
    call: Call, x: Array, skip: Array, gamma: Array, beta: Array | None, bias: Array | None
) -> list[Output]:
    """The variance is taken about the mean, which loses nothing to cancellation."""
    precision, hidden = _precision(call), x.shape[-1]
    rows, skips = x.reshape(-1, hidden), skip.reshape(-1, hidden)
    if len(rows) % len(skips) or (skip.size < x.size and math.prod(skip.shape[:-2]) > 1):
        raise NoReference(f"a skip of shape {list(skip.shape)} does not repeat to {list(x.shape)}")
    gamma, beta, bias = (np.zeros(1) if v is None else v for v in (gamma, beta, bias))
    gamma, beta, bias = (v.reshape(-1).astype(precision) for v in (gamma, beta, bias))
    total, y = np.empty(rows.shape, precision), np.empty(rows.shape, precision)
    mean, inverse, size = (np.empty((len(rows), 1), precision) for _ in range(3))
    for block in blocks(len(rows), (1 << 17) // hidden + 1):
        repeated = block if len(skips) == len(rows) else np.arange(block.start, block.stop) % len(skips)
        first, second = (v.astype(precision, copy=False) for v in (rows[block], skips[repeated]))
        size[block] = (_row_norms(first) + _row_norms(second)) / math.sqrt(hidden)
        summed, out = np.add(first, second, out=total[block]), y[block]
        summed += bias
        mean[block] = summed.mean(axis=1, keepdims=True)
        np.subtract(summed, mean[block], out=out)
        inverse[block] = (_row_norms(out) ** 2 / hidden + float(call.attrs.get("epsilon", 1e-12))) ** -0.5
        out *= inverse[block]
        out *= gamma
        out += beta
    column = (*x.shape[:-1], 1)
    mean, inverse, size = (v.reshape(column) for v in (mean, inverse, size + largest(bias)))
    # How much greater the operands are than their deviation. Kernels that subtract the squared mean
    # from the mean square lose its square in the variance.
    gain = size * inverse
    noise = 0.0 if call.strict else 2.0**-22
    lost = noise * np.square(mean * inverse) * (1 + math.sqrt(hidden) / 4)
    if call.declared:
        # Only rows that cancel by the chance of substitute inputs. Where most do, the author means it.
        lost = np.where(lost > 4 * np.median(lost), lost, 0)
    scale, shift = largest(gamma), largest(beta)
    if hidden == 1:
        output = Output(y.reshape(x.shape), spread=shift, slack=noise * scale * gain)
    else:
        norm = shift / 2 + scale * gain / math.sqrt(hidden)
        output = Output(
            y.reshape(x.shape), hidden, scale * gain + shift, norm, 2 * scale * np.minimum(lost, 0.01)
        )
    return [
        output,
        Output(mean, hidden, size, size / math.sqrt(hidden)),
        Output(inverse, hidden, inverse * gain * (hidden > 1), slack=inverse * np.minimum(lost, 0.5)),
        Output(total.reshape(x.shape), spread=2 * size),
    ]


_CONVOLUTION_INPUTS = (
    "x",
    "x_scale",
    "x_zero_point",
    "w",
    "w_scale",
    "w_zero_point",
    "y_scale",
    "y_zero_point",
)
_CONVOLUTION_ATTRS = ("auto_pad", "channels_last", "dilations", "group", "kernel_shape", "pads", "strides")
_CONVOLUTION = NumpyOp(quantized_convolution, (*_CONVOLUTION_INPUTS, "B"), ("y",), _CONVOLUTION_ATTRS)
_PAGED_TENSORS = ("query", "key", "value", "key_cache", "value_cache")

NUMPY_OPS: Mapping[str, NumpyOp] = {
    "ai.onnx.If": NumpyOp(lowered_if, ("cond", "then_value", "else_value"), ("y",)),
    "ai.onnx.QLinearConv": _CONVOLUTION,
    "com.microsoft.Gelu": NumpyOp(gelu, ("X",), ("Y",)),
    "com.microsoft.GemmFastGelu": NumpyOp(gemm_fast_gelu, ("X", "W", "bias"), ("Y",)),
    "com.microsoft.MatMulNBits": NumpyOp(
        block_matmul,
        ("A", "B", "scales", "zero_points", "g_idx", "bias"),
        ("Y",),
        ("K", "N", "accuracy_level", "bits", "block_size"),
    ),
    "com.microsoft.PagedAttention": NumpyOp(
        paged_attention,
        (*_PAGED_TENSORS, "cumulative_sequence_length", "past_seqlens", "block_table", "slot_mapping"),
        ("output", "key_cache", "value_cache"),
        ("is_causal", "kv_num_heads", "num_heads", "scale"),
    ),
    "com.microsoft.QLinearConv": _CONVOLUTION,
    "com.microsoft.SkipLayerNormalization": NumpyOp(
        skip_layer_normalization,
        ("input", "skip", "gamma", "beta", "bias"),
        ("output", "mean", "inv_std_var", "input_skip_bias_sum"),
        ("epsilon",),
    ),
}
