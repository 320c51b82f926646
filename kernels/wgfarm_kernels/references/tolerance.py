"""From a reference's result to what a kernel's output may be."""

import math
from typing import NamedTuple

import numpy as np

from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.dtypes import DTYPES, is_float, to_storage
from wgfarm_kernels.references.call import Array, Call, NoReference, Output, TensorType
from wgfarm_kernels.references.op_traits import has_absolute_error, is_coarse

# Raise it whenever this module or the comparison accepts anything else: stored verdicts are filed under it.
VERSION = 2

_SINGLE = 2.0**-24
_HALF = 2.0**-11
# The root mean square of one rounding's relative error, as a share of its bound.
_TYPICAL = 0.42
# Activations such as x * (1 + erf(x)) cancel at operands of up to this size; beyond it they are flat.
_SATURATION = 4.0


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
    slack: Array | float = 0.0
    if is_float(dtype):
        limits = np.finfo(dtype)
        if declared and output.terms:
            relative, slack = _noise(call, output, _typical_size(values))
            atol += float(limits.smallest_subnormal)
            rtol += float(limits.eps) + relative
        elif not declared:
            # WGSL lets a GPU flush subnormals to zero, and round a conversion either way.
            atol = float(limits.smallest_normal)
            if output.terms:
                rtol, slack = _honest_error(call, output, _typical_size(values))
            elif "Cast" in call.name:
                rtol = float(limits.eps)
    even, uneven = _split(slack + output.slack, output.values.shape)
    return Expected(DTYPES[dtype].storage, values.size, values, atol + even, rtol, uneven)


def _noise(call: Call, output: Output, typical: float) -> tuple[float, Array | float]:
    """What float32 arithmetic adds, relative to the result and absolutely."""
    relative = 4 * _SINGLE * math.sqrt(output.terms)
    # An author who tests cancellation with a tight bound means it.
    most = 4 * typical if call.strict else math.inf
    spread, norm = np.minimum(output.spread, most), np.minimum(output.sum_norm, most)
    return relative, 4 * _SINGLE * spread + relative * norm


def _honest_error(call: Call, output: Output, typical: float) -> tuple[float, Array | float]:
    """What built-in functions, any order of a sum and float16 arithmetic add, relative and absolutely."""
    few = 2.0**-10 if is_coarse(call) else 2.0**-16
    relative = 32 * _SINGLE * math.sqrt(output.terms)
    absolute = relative * output.sum_norm
    if call.half:
        few += 2.0**-6 if is_coarse(call) else 3 * _HALF
        # A float16 accumulator leaves no room for a wide margin. Its error is a random walk whose steps
        # grow with the partial sums; about one case in 10,000 goes beyond these bounds by chance.
        count, step = output.values.size, _TYPICAL * _HALF
        rarity = math.log(1e4 * max(count, 1))
        relative += step * math.sqrt(min(output.terms - 1, 1024) / 3 * 2 * rarity)
        walk = step * math.sqrt(min(output.terms - 1, 4096)) * rarity / math.pi * output.sum_norm
        # A kernel that loses more than this is of no use, however it sums.
        absolute = absolute + np.minimum(walk, typical / 8 if count >= 64 else math.inf)
    if output.terms == 1 and not is_coarse(call):
        # Each element has its own operands, and one's size says nothing of another's error.
        typical = min(typical, _SATURATION)
    floor = max(typical, float(has_absolute_error(call)))
    return few + relative, absolute + few * (output.spread + floor)


def _typical_size(values: Array) -> float:
    """A magnitude that one result in ten exceeds, from a sample. Outliers do not move it."""
    sample = np.abs(values[:: values.size // 4093 + 1].astype(np.float64))
    sample = np.sort(sample[np.isfinite(sample)])
    return float(sample[(sample.size - 1) * 9 // 10]) if sample.size else 0.0


def _split(slack: Array | float, shape: tuple[int, ...]) -> tuple[float, Array | None]:
    """One number if the slack is nearly even, which saves an array the size of the output."""
    total = np.asarray(slack, np.float32)
    if not np.isfinite(total).all():
        total = np.where(np.isfinite(total), total, np.float32(0))
    most = float(total.max(initial=0))
    if most <= 1.5 * float(total.min(initial=most)):
        return most, None
    return 0.0, np.ascontiguousarray(np.broadcast_to(total, shape)).reshape(-1)
