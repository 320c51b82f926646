"""QLinearConv with exact sums. Those of onnxruntime can saturate on some processors."""

import math

import numpy as np

from wgfarm_kernels.dtypes import integer_range
from wgfarm_kernels.references.call import Array, Call, NoReference, Output, check_products

_MAX_TAPS = 1 << 16


def quantized_convolution(
    call: Call,
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    y_scale: Array,
    y_zero: Array,
    bias: Array | None,
) -> list[Output]:
    (declared,) = call.outputs.values()
    last = bool(call.attrs.get("channels_last"))
    shape = (declared.shape[0], declared.shape[-1], *declared.shape[1:-1]) if last else declared.shape
    image = (np.moveaxis(x, -1, 1) if last else x).astype(np.float32, order="C") - float(x_zero.item())
    check_products(declared.count * math.prod(w.shape[1:]))
    if math.prod(w.shape[2:]) > _MAX_TAPS:
        raise NoReference(f"the kernel has more than {_MAX_TAPS} positions")
    weights = w.astype(np.float32)
    weights -= w_zero.reshape(-1, *[1] * (w.ndim - 1))
    sums = _convolve(call, image, weights, shape)

    per_channel = (-1, *[1] * (w.ndim - 2))
    if bias is not None:
        sums += bias.reshape(per_channel)
    scales = (x_scale.item(), w_scale.astype(np.float64).reshape(per_channel), y_scale.item())
    multiplier = scales[0] * scales[1] / scales[2]
    if not np.isfinite(multiplier).all() or np.abs(sums).max() >= 2**31:
        raise NoReference("a scale is not finite, or a sum does not fit 32 bits")
    sums *= multiplier
    y = np.rint(sums)
    # In float32, a product this close to a half may round either way. Powers of two leave no doubt.
    slack: Array | float = 0.0
    if not (call.strict and all((np.frexp(scale)[0] == 0.5).all() for scale in scales)):
        ties = np.abs(sums - y) >= 0.5 - 2.0**-12
        slack = np.moveaxis(ties, 1, -1) if last else ties
    y = np.clip(y + y_zero.item(), *integer_range(declared.dtype)).astype(declared.dtype)
    return [Output(np.moveaxis(y, 1, -1) if last else y, slack=slack)]


def _convolve(call: Call, image: Array, weights: Array, shape: tuple[int, ...]) -> Array:
    """One matrix product for each position of the kernel, over the outputs whose input is not padding."""
    batch, group = len(image), int(call.attrs.get("group", 1))
    (filters, depth), kernel = weights.shape[:2], weights.shape[2:]
    axes = [_Axis(call, axis, len(kernel), image.shape[2 + axis], size) for axis, size in enumerate(kernel)]
    if shape != (batch, filters, *(axis.length for axis in axes)):
        raise NoReference("the convolution's shape is not that of the case's output")
    # Sums of byte products are exact in float32 up to 256 terms.
    precision = np.float32 if depth * math.prod(kernel) <= 256 else np.float64
    image = image.reshape(batch, group, depth, *image.shape[2:]).astype(precision, copy=False)
    weights = weights.reshape(group, filters // group, depth, *kernel).astype(precision, copy=False)
    sums: Array = np.zeros((batch, group, filters // group, *shape[2:]), precision)
    for tap in np.ndindex(kernel):
        targets, sources = zip(*(axis.overlap(at) for axis, at in zip(axes, tap, strict=True)), strict=True)
        window, target = image[(..., *sources)], sums[(..., *targets)]
        if target.size:
            left, right = np.ascontiguousarray(weights[(..., *tap)]), window.reshape(batch, group, depth, -1)
            target += (left * right if depth == 1 else left @ right).reshape(target.shape)
    return sums.reshape(shape).astype(np.float64, copy=False)


class _Axis:
    """The geometry of one spatial axis."""

    def __init__(self, call: Call, axis: int, rank: int, size: int, kernel: int) -> None:
        self.size = size
        self.stride = int((call.attrs.get("strides") or [1] * rank)[axis])
        self.dilation = int((call.attrs.get("dilations") or [1] * rank)[axis])
        reach = (kernel - 1) * self.dilation + 1
        mode = call.attrs.get("auto_pad", "NOTSET")
        pads = (mode == "NOTSET" and call.attrs.get("pads")) or [0] * 2 * rank
        self.before, after = int(pads[axis]), int(pads[rank + axis])
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            total = max((math.ceil(size / self.stride) - 1) * self.stride + reach - size, 0)
            self.before = (total + (mode == "SAME_LOWER")) // 2
            after = total - self.before
        self.length = (size + self.before + after - reach) // self.stride + 1

    def overlap(self, tap: int) -> tuple[slice, slice]:
        """The outputs that this position of the kernel reaches, and the inputs that it reads for them."""
        shift = tap * self.dilation - self.before
        first = max(-(shift // self.stride), 0)
        stop = max(min((self.size - 1 - shift) // self.stride + 1, self.length), first)
        return slice(first, stop), slice(first * self.stride + shift, stop * self.stride + shift, self.stride)
