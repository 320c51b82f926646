"""MatMulNBits: a product with weights of 2, 4 or 8 bits that are scaled block by block."""

import math

import numpy as np

from wgfarm_kernels.cases.generate import blocks
from wgfarm_kernels.references.call import Array, Call, NoReference, Output, check_products


def _codes(packed: Array, bits: int) -> Array:
    """Each row of bytes as a row of codes. The first code of a byte is in its low bits."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray((packed[..., None] >> shifts) & ((1 << bits) - 1)).reshape(len(packed), -1)


def block_matmul(
    call: Call,
    a: Array,
    b: Array,
    scales: Array,
    zeros: Array | None,
    groups: Array | None,
    bias: Array | None,
) -> list[Output]:
    depth, width, size = (int(call.attrs[name]) for name in ("K", "N", "block_size"))
    bits, count = int(call.attrs.get("bits", 4)), math.ceil(depth / size)
    if groups is not None or bits not in (2, 4, 8) or b.dtype != np.uint8:
        raise NoReference("only bytes of 2, 4 or 8-bit weights in consecutive blocks have a reference")
    shape = (*a.shape[:-1], width)
    if any(declared.count != math.prod(shape) for declared in call.outputs.values()):
        raise NoReference(f"the product has the shape {list(shape)}, which the case does not declare")
    check_products(a.size * width)
    b, scales = b.reshape(width, count * size * bits // 8), scales.reshape(width, count, 1)
    if zeros is None:
        zeros = np.full(scales.shape, 1 << bits - 1)
    elif zeros.dtype == np.uint8:
        zeros = _codes(zeros.reshape(width, -1), bits)[:, :count]
    zeros = zeros.reshape(scales.shape)
    rows = a.reshape(math.prod(shape[:-1]), depth).astype(np.float64)
    y, norms = np.empty((len(rows), width)), np.empty(width, np.float32)
    for block in blocks(width, (1 << 20) // depth + 1):
        codes = _codes(b[block], bits).reshape(-1, count, size).astype(np.float64)
        weights = ((codes - zeros[block]) * scales[block]).reshape(len(codes), -1)[:, :depth]
        y[:, block], norms[block] = rows @ weights.T, np.linalg.norm(weights, axis=1)
    shift = np.zeros(1, np.float32) if bias is None else bias.astype(np.float32)
    y += shift
    norm = np.outer(np.linalg.norm(rows, axis=1).astype(np.float32), norms / math.sqrt(depth)).reshape(shape)
    return [Output(y.reshape(shape), depth, norm + np.abs(shift), norm)]
