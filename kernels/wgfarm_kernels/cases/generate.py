"""The elements of a case's tensors. Bulk work goes block by block, within the cache and without the GIL."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgfarm_kernels.cases.tensors import Constant, Data, Linspace, Rotary, Tensor, Values, Waves
from wgfarm_kernels.dtypes import integer_range, is_float
from wgfarm_kernels.hashing import content_hash

# Raise it whenever any tensor's elements change: stored results are filed under it.
VERSION = 2

_BLOCK = 1 << 18
_LEVELS = 1 << 16

Array = NDArray[Any]
# Gives the elements from `start` up to `stop`. It is called once for each block, in order.
Source = Callable[[int, int], Array]


def blocks(count: int, size: int = _BLOCK) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


@np.errstate(all="ignore")
def generate(tensor: Tensor, port: str) -> Array:
    """A new array of the tensor's shape and logical dtype. `port` seeds a tensor that has no seed."""
    out = np.zeros(tensor.count, tensor.dtype)
    if tensor.count and tensor.data is not None:
        _fill_data(out, tensor.data)
    elif tensor.dist == "constant" and tensor.value is not None:
        out[:] = _typed([tensor.value], tensor.dtype)
    elif tensor.dist == "linearMod":
        _fill(out, _linear_mod(tensor))
    elif tensor.count and tensor.dist != "empty":
        _fill(out, _random(tensor, port))
        if tensor.dist == "normal" and is_float(tensor.dtype) and tensor.count >= 64:
            # A large last element makes a skipped tail stand out from the rounding of a long sum.
            out[-1] = tensor.offset + 4 * (1.0 if tensor.scale is None else tensor.scale)
    return out.reshape(tensor.shape)


def _fill(out: Array, source: Source) -> None:
    for block in blocks(out.size):
        values = source(block.start, block.stop)
        # By way of int64, a fraction is truncated and a value out of range wraps alike on every processor.
        out[block] = (
            values.astype(np.int64) if values.dtype.kind == "f" and out.dtype.kind in "iu" else values
        )


def _typed(numbers: list[int | float], dtype: str) -> Array:
    if is_float(dtype):
        return np.array(numbers, np.float64).astype(dtype)
    return np.array([int(number) for number in numbers], np.int64).astype(dtype)


def _fill_data(out: Array, data: Data) -> None:
    if isinstance(data, Values):
        period = _typed(data.values.numbers[: out.size], out.dtype.name)
        filled = period.size
        out[:filled] = period
        while filled < out.size:
            out[filled : 2 * filled] = out[: min(filled, out.size - filled)]
            filled *= 2
    elif isinstance(data, Constant):
        out[:] = _typed([data.value], out.dtype.name)
    elif isinstance(data, Linspace):
        # Multiplying first keeps whole steps exact.
        span, steps = float(data.end) - data.start, max(out.size - 1, 1)
        _fill(out, lambda start, stop: data.start + np.arange(start, stop, dtype=np.float64) * span / steps)
    elif isinstance(data, Waves):
        _fill(out, _waves(data, out.size))
    elif isinstance(data, Rotary):
        wave, step = np.cos if data.kind == "rotaryCos" else np.sin, float(data.theta_step)
        _fill(out, lambda start, stop: wave(float(data.theta_start) + np.arange(start, stop) * step))
    else:
        out[:] = -np.inf
    if data.nan_count:
        out[data.nan_start : data.nan_start + data.nan_count] = np.nan


def _waves(data: Waves, count: int) -> Source:
    """Each block is the first one turned by a phase, which saves most of the sines."""
    index = np.arange(min(count, _BLOCK), dtype=np.float64)
    sine, cosine = (np.exp(1j * float(step) * index) for step in (data.sin_step, data.cos_step))

    def source(start: int, stop: int) -> Array:
        first = (sine[: stop - start] * np.exp(1j * data.sin_step * start)).imag
        second = (cosine[: stop - start] * np.exp(1j * data.cos_step * start)).real
        values = np.asarray(float(data.offset) + float(data.scale) * (0.7 * first + 0.3 * second))
        # Adding 0 leaves no negative zero, which would tie with a positive one in some kernels only.
        return np.round(values / data.srq_step) * data.srq_step + 0.0 if data.srq_step else values

    return source


def _linear_mod(tensor: Tensor) -> Source:
    mod = tensor.mod or 1
    step = tensor.step % mod
    ramp = np.arange(min(tensor.count, _BLOCK), dtype=np.int64) * step
    return lambda start, stop: (ramp[: stop - start] + (int(tensor.offset) + start * step) % mod) % mod


def _random(tensor: Tensor, port: str) -> Source:
    seed = zlib.crc32(port.encode()) if tensor.seed is None else int(content_hash(float(tensor.seed)), 16)
    # NumPy promises that a bit generator's raw stream never changes; its distributions may.
    stream = np.random.SFC64(seed)

    def bits(count: int, dtype: str) -> Array:
        return stream.random_raw(-(-count * np.dtype(dtype).itemsize // 8)).view(dtype)[:count]

    if whole := _integer_bounds(tensor):
        low, span = whole
        if span > 1 << 32:
            first, last = np.uint64(low % (1 << 64)), np.uint64(min(span, (1 << 64) - 1))
            return lambda start, stop: (bits(stop - start, "uint64") % last + first).view(np.int64)
        return lambda start, stop: (bits(stop - start, "uint32") * np.uint64(span) >> 32).view(np.int64) + low

    table = _levels(tensor)
    if tensor.dtype != "float32" or tensor.scale == 0:
        return lambda start, stop: table.take(bits(stop - start, "uint16"), mode="wrap")

    # 65,536 levels would make ties common, so float32 moves each draw a random way towards the next level.
    def source(start: int, stop: int) -> Array:
        level = bits(stop - start, "uint16").astype(np.intp)
        values: Array = gaps.take(level, mode="wrap")
        values *= bits(stop - start, "uint8")
        values += table.take(level, mode="wrap")
        return values

    gaps = np.diff(table, append=table[-1]) / np.float32(256)
    return source


def _integer_bounds(tensor: Tensor) -> tuple[int, int] | None:
    """The least value and the number of values, if the distribution is even over whole numbers."""
    if tensor.dist == "q4pair":
        return 0, 256
    if is_float(tensor.dtype) and tensor.dist != "randint":
        return None
    least, most = integer_range("int32" if is_float(tensor.dtype) else tensor.dtype)
    # Published benches give random booleans as 0 to 1, where an exclusive bound would leave only false.
    if tensor.dist == "uniformBits" or (tensor.dtype, tensor.min, tensor.max) == ("bool", 0, 1):
        return least, most - least + 1
    if tensor.min is None and tensor.max is None:
        if tensor.dtype != "bool" and (tensor.dist == "normal" or tensor.scale is not None):
            return None
        return (least, most - least + 1) if most < 256 else (0, 128)
    floor, ceiling = integer_range("int64")
    low = int(min(0, (tensor.max or 0) - 1) if tensor.min is None else tensor.min)
    low = min(max(low, floor), ceiling)
    high = min(low + 128 if tensor.max is None else int(tensor.max), most + 1)
    return low, max(high - low, 1)


def _levels(tensor: Tensor) -> Array:
    """65,536 equally likely values. None is subnormal, since a GPU may read those as zero."""
    scale, offset = 1.0 if tensor.scale is None else float(tensor.scale), float(tensor.offset)
    even = (np.arange(_LEVELS) + 0.5) / _LEVELS
    if tensor.dist == "normal":
        values = offset + scale * _normal_quantiles()
    elif tensor.min is not None or tensor.max is not None:
        low = float(min(0, (tensor.max or 0) - scale) if tensor.min is None else tensor.min)
        values = low + (scale if tensor.max is None else tensor.max - low) * even
    elif tensor.signed or (tensor.signed is None and tensor.dist != "uniform" and not offset):
        values = offset + scale * (2 * even - 1)
    else:
        values = offset + scale * even
    if not is_float(tensor.dtype):
        return np.abs(values) if tensor.dtype.startswith("u") else values
    tiny = float(np.finfo(tensor.dtype).smallest_normal)
    return np.where(np.abs(values) < tiny, np.sign(values) * tiny, values).astype(tensor.dtype)


@cache
def _normal_quantiles() -> Array:
    inverse = NormalDist().inv_cdf
    lower = np.array([inverse((level + 0.5) / _LEVELS) for level in range(_LEVELS // 2)])
    return np.concatenate([lower, -lower[::-1]])
