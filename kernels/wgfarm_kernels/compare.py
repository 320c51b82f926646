"""The rule of `Expected`, in NumPy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from wgfarm_kernels.casedata import Expected

_BLOCK = 1 << 16


def differences(got: NDArray[Any], expected: Expected) -> NDArray[np.intp]:
    """Flat indices of the wrong elements. `got` is in the stored dtype and may end in padding."""
    if expected.values is None:
        raise ValueError("there are no expected values to compare with")
    got = got.reshape(-1)
    if got.dtype != expected.dtype or got.size < expected.count:
        raise ValueError(f"got {got.size} of {got.dtype} for {expected.count} of {expected.dtype}")
    wrong = np.empty(expected.count, bool)
    for start in range(0, expected.count, _BLOCK):
        block = slice(start, min(start + _BLOCK, expected.count))
        slack = 0.0 if expected.slack is None else expected.slack[block]
        wrong[block] = ~_right(got[block], expected.values[block], slack, expected)
    return np.flatnonzero(wrong)


@np.errstate(all="ignore")
def _right(got: NDArray[Any], want: NDArray[Any], slack: Any, expected: Expected) -> NDArray[np.bool_]:
    exact = want.astype(np.float64)
    bound = expected.atol + expected.rtol * np.abs(exact) + slack
    if got.dtype.kind != "f":
        # Unsigned, so that the distance between any two 64-bit integers is exact.
        distance = np.maximum(got, want).astype(np.uint64) - np.minimum(got, want).astype(np.uint64)
        return np.asarray(distance <= bound)
    seen = got.astype(np.float64)
    finite = np.isfinite(seen) & np.isfinite(exact)
    right: NDArray[np.bool_] = np.where(finite, np.abs(seen - exact) <= bound, seen == exact)
    if expected.allow_nan:
        right |= np.isnan(seen) & np.isnan(exact)
    return right
