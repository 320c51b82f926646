import numpy as np
import pytest

from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.compare import differences

NAN, INF = np.nan, np.inf


def refused(got, want, dtype="float32", **keys):
    return differences(
        np.array(got, dtype), Expected(dtype, len(want), np.array(want, dtype), **keys)
    ).tolist()


def test_the_three_bounds_add_up():
    bounds = {"atol": 0.25, "rtol": 0.125, "slack": np.array([0, 0, 1, 1], np.float32)}
    assert refused([9.25, 9.5, 10.25, 10.5], [8] * 4, **bounds) == [1, 3]


def test_no_tolerance_excuses_a_non_finite_value():
    got, want = [INF, -INF, INF, 1, NAN, 1, NAN, -0.0], [INF, INF, 1, INF, 1, NAN, NAN, 0]
    assert refused(got, want, atol=INF) == [1, 2, 3, 4, 5, 6]
    assert refused(got, want, atol=INF, allow_nan=True) == [1, 2, 3, 4, 5]


def test_integers_are_compared_without_rounding_or_wrapping():
    assert refused([2**63 - 1, 2**63 - 1, -1], [2**63 - 2, -(2**63), -1], "int64") == [0, 1]
    assert refused([0, 4, 3], [2**32 - 1, 5, 5], "uint32", atol=1) == [0, 2]


def test_padding_is_ignored_but_a_short_result_is_an_error():
    assert refused([1, 9], [1], "float16") == []
    with pytest.raises(ValueError, match="got 1 "):
        refused([1], [1, 2])
