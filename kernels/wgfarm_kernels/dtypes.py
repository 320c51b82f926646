"""How each logical dtype lies in a GPU buffer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Dtype:
    """`bytes` and `storage` (a NumPy name) describe one slot of a buffer. Narrow integers get a word."""

    wgsl: str
    bytes: int
    onnx_code: int
    storage: str


# The keys are also NumPy's names for the logical types.
DTYPES: Mapping[str, Dtype] = {
    "float32": Dtype("f32", 4, 1, "float32"),
    "float16": Dtype("f16", 2, 10, "float16"),
    "int32": Dtype("i32", 4, 6, "int32"),
    "uint32": Dtype("u32", 4, 12, "uint32"),
    "int16": Dtype("i32", 4, 5, "int32"),
    "int8": Dtype("i32", 4, 3, "int32"),
    "uint8": Dtype("u32", 4, 2, "uint32"),
    "bool": Dtype("u32", 4, 9, "uint32"),
    "int64": Dtype("vec2<u32>", 8, 7, "int64"),
}


def is_float(dtype: str) -> bool:
    return dtype.startswith("float")


def integer_range(dtype: str) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    if dtype == "bool":
        return 0, 1
    info = np.iinfo(dtype)
    return int(info.min), int(info.max)


def buffer_size(dtype: str, count: int, packed: bool = False) -> int:
    """Bytes of a buffer for `count` elements: whole words, one at least.

    For an int64 port with 32-bit `storage`, `dtype` is that storage.
    """
    size = count if packed else count * DTYPES[dtype].bytes
    return max(4, (size + 3) // 4 * 4)


def to_storage(values: NDArray[Any], dtype: str, packed: bool = False) -> NDArray[Any]:
    """The flat array that a buffer holds. It shares memory with `values` where it can."""
    flat = values.reshape(-1)
    if not packed:
        return np.ascontiguousarray(flat, DTYPES[dtype].storage)
    words = np.zeros((flat.size + 3) // 4, "<u4")
    words.view(np.uint8)[: flat.size] = flat
    return words
