"""From a reference's result to what a kernel's output may be."""

import math
from typing import NamedTuple

import numpy as np

from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.dtypes import DTYPES, is_float, to_storage
from wgfarm_kernels.references.call import Array, Call, NoReference, Output, TensorType
from wgfarm_kernels.references.op_traits import has_absolute_error, is_coarse

# Raise it whenever this module or the comparison accepts anything else: stored verdicts are filed under it.
VERSION = 1

_SINGLE = 2.0**-24
_HALF = 2.0**-11
# The root mean square of one rounding's relative error, as a share of its bound.
_TYPICAL = 0.42


class Declared(NamedTuple):
    atol: float
    rtol: float


def checked_shape(values: Array, declared: TensorType) -> Array:
    """`values` in the declared shape, from which theirs may differ only by axes of length 1."""
    if [n for n in values.shape if n != 1] != [n for n in declared.shape if n != 1]:
        raise NoReference(f"the result has the shape {list(values.shape)}, not {list(declared.shape)}")
    return values.reshape(declared.shape)


@np.errstate(all="ignore")
def stored_values(values: Array, dtype: str) -> Array:
    """Rounded once to `dtype`, as a buffer holds them."""
    return to_storage(values.astype(dtype, copy=False), dtype)


@np.errstate(all="ignore")
def expectation(call: Call, dtype: str, output: Output, declared: Declared | None) -> Expected:
    """A declared tolerance gains only float32's rounding noise. Without one, all honest arithmetic passes."""
    values = stored_values(output.values, dtype)
    atol, rtol = declared or (0.0, 0.0)
    parts = [(1.0, output.slack)]
    if is_float(dtype):
        limits = np.finfo(dtype)
        step = float(limits.eps)
        noise = 4 * _SINGLE * math.sqrt(output.terms)
        if declared and output.terms:
            rtol += step + noise
            atol += float(limits.smallest_subnormal)
            # An author who tests cancellation with a tight bound means it.
            most = 4 * _typical_size(values) if call.strict else math.inf
            parts += [
                (4 * _SINGLE, np.minimum(output.spread, most)),
                (noise, np.minimum(output.sum_norm, most)),
            ]
        elif not declared:
            # WGSL lets a GPU flush subnormals to zero, and round a conversion either way.
            atol = float(limits.smallest_normal)
            if output.terms:
                few, sums, coherent = _honest_errors(call, output.terms, values.size)
                atol += few * max(_typical_size(values), float(has_absolute_error(call)))
                rtol = few + coherent
                parts += [(few, output.spread), (sums, output.sum_norm)]
            elif any(tensor.dtype != dtype for tensor in call.inputs.values()) and "Cast" in call.name:
                rtol = step
    even, slack = _combine(parts, output.values.shape)
    return Expected(DTYPES[dtype].storage, values.size, values, atol + even, rtol, slack)


def _honest_errors(call: Call, terms: int, count: int) -> tuple[float, float, float]:
    """Relative errors: of a few operations and built-ins; of a sum, to its terms' norm and to its value."""
    few = 2.0**-10 if is_coarse(call) else 2.0**-16
    sums = coherent = 32 * _SINGLE * math.sqrt(terms)
    if call.half:
        few += 2.0**-6 if is_coarse(call) else 3 * _HALF
        # A float16 accumulator leaves no room for a wide margin. Its error is a random walk whose steps
        # grow with the partial sums; these are the bounds that one case in 10,000 passes by chance.
        rarity = math.log(1e4 * max(count, 1))
        walk = _TYPICAL * _HALF
        sums += walk * math.sqrt(min(terms - 1, 4096)) * rarity / math.pi
        coherent += walk * math.sqrt(min(terms - 1, 1024) / 3 * 2 * rarity)
    return few, sums, coherent


def _typical_size(values: Array) -> float:
    """A magnitude that one result in ten exceeds, from a sample. Outliers do not move it."""
    sample = np.abs(values[:: values.size // 4093 + 1].astype(np.float64))
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[(sample.size - 1) * 9 // 10]) if sample.size else 0.0


def _combine(parts: list[tuple[float, Array | float]], shape: tuple[int, ...]) -> tuple[float, Array | None]:
    """The weighted sum, as one number if it is nearly even, which saves an array the size of the output."""
    total = np.asarray(sum(np.float32(weight) * np.asarray(part, np.float32) for weight, part in parts))
    if not np.isfinite(total).all():
        total = np.where(np.isfinite(total), total, np.float32(0))
    most = float(total.max(initial=0))
    if most <= 1.5 * float(total.min(initial=most)):
        return most, None
    return 0.0, np.ascontiguousarray(np.broadcast_to(total, shape)).reshape(-1)
