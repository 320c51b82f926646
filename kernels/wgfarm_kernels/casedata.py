"""A case's tensors as a GPU holds them, and what its outputs must be."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Expected:
    """One output. Element `i` is right if `|got - want| <= atol + rtol * |want| + slack[i]`.

    Infinities must match in sign. A NaN is right only with `allow_nan`, and only where `values` has one;
    a NaN in `values` asks for a NaN. `dtype` is the NumPy name of the stored element: `float32`,
    `float16`, `int32`, `uint32` or `int64`. `values` and `slack` (float32) are flat, with `count` elements.
    With no `values`, nothing independent is known, and candidates can only be compared with each other.
    """

    dtype: str
    count: int
    values: NDArray[Any] | None
    atol: float = 0.0
    rtol: float = 0.0
    slack: NDArray[Any] | None = None
    allow_nan: bool = False


@dataclass(frozen=True)
class CaseData:
    """Flat input arrays in their storage layout, and expectations, by port. Equal keys mean equal data.

    `unverified` says why some output has no expected values, and is empty if all have.
    """

    key: str
    inputs: Mapping[str, NDArray[Any]]
    expected: Mapping[str, Expected]
    unverified: str = ""
