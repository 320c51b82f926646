"""The comparison on the GPU against the one in NumPy."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import from_dtype

from tests.agents.plans import case
from wgfarm_agents.outputs import Output
from wgfarm_agents.protocol import Batch
from wgfarm_agents.verify import ZEROED_REMARK
from wgfarm_agents.workspace import padded
from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.compare import differences
from wgfarm_kernels.plan import Binding, Buffer, Pass, Plan

DTYPES = ("float32", "float16", "int32", "uint32", "int64")
COPY = """
@group(0) @binding(0) var<storage, read> x: array<u32>;
@group(0) @binding(1) var<storage, read_write> y: array<u32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x < arrayLength(&y)) { y[id.x] = x[id.x]; }
}"""


def judge(agent, got, expected, copy=True):
    """The verdict on a plan that writes `got`, and whether the host had to look at the output."""
    size = padded(got.nbytes)
    step = Pass(COPY, (Binding("read-only-storage", "x"), Binding("storage", "y")), (size // 256 + 1, 1, 1))
    plan = Plan((Buffer("x", "input", size), Buffer("y", "output", size)), (step,) if copy else ())
    with mock.patch.object(Output, "_differences", autospec=True, side_effect=Output._differences) as looked:
        report = agent.run(Batch((plan,), timed=False), case({"x": got}, {"y": expected}))
    return report.verdicts[plan.hash], looked.called


def judge_each(agent, got, expected):
    """Element by element, so that no doubtful neighbour brings a wrongly passed one before the host."""
    statuses = []
    for i in range(expected.count):
        slack = None if expected.slack is None else expected.slack[i : i + 1]
        one = Expected(**vars(expected) | {"count": 1, "values": expected.values[i : i + 1], "slack": slack})
        statuses.append(judge(agent, got[i : i + 1], one)[0].status)
    return statuses


@st.composite
def comparisons(draw, dtype):
    dtype, count = np.dtype(dtype), draw(st.integers(1, 5))
    anything = st.lists(from_dtype(dtype), min_size=count, max_size=count).map(lambda v: np.array(v, dtype))
    amounts = st.sampled_from([0.0, 1e-45, 1e-38, 1e-7, 1e-3, 0.5, 1.0, 3.0, 1e30, 3e38])
    want, atol, rtol = draw(anything), draw(amounts), draw(amounts)
    slack = draw(st.none() | st.lists(amounts, min_size=count, max_size=count).map(np.float32))
    with np.errstate(all="ignore"):
        bound = atol + rtol * np.abs(want.astype(float)) + (0 if slack is None else slack)
        edge = (want + bound * draw(st.sampled_from([-1, -0.5, 0, 1, 2]))).astype(dtype)
    steps = np.array(draw(st.lists(st.integers(-2, 2), min_size=count, max_size=count)), f"i{dtype.itemsize}")
    got = draw(st.just((edge.view(steps.dtype) + steps).view(dtype)) | anything)
    return got, Expected(dtype.name, count, want, atol, rtol, slack, draw(st.booleans()))


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=40)
@given(data=st.data())
def test_the_gpu_and_numpy_agree(worker, dtype, data):
    got, expected = data.draw(comparisons(dtype))
    wrong = differences(got, expected).tolist()
    verdict, _ = worker.call(judge, got, expected)
    assert [each.index for each in verdict.differences] == wrong
    assert worker.call(judge_each, got, expected) == [
        "wrong" if i in wrong else "pass" for i in range(got.size)
    ]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("allow_nan", [False, True])
def test_they_agree_on_all_pairs_of_special_floats(worker, dtype, allow_nan):
    info = np.finfo(dtype)
    specials = np.array(
        [0, -0.0, info.smallest_subnormal, info.max, -info.max, np.inf, -np.inf, np.nan], dtype
    )
    got, want = (each.ravel() for each in np.meshgrid(specials, specials))
    for rtol in (0.0, 1.5):
        expected = Expected(dtype, got.size, want, rtol=rtol, allow_nan=allow_nan)
        statuses = np.array(worker.call(judge_each, got, expected))
        assert np.flatnonzero(statuses == "wrong").tolist() == differences(got, expected).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_right_output_is_not_read_back(worker, dtype):
    want = (np.arange(100_001) % 500).astype(dtype)
    got = want + (dtype != "int64")
    near = {"slack": np.full(want.size, 1.5, np.float32)} if dtype.startswith("float") else {"atol": 1.0}
    verdict, read_back = worker.call(judge, got, Expected(dtype, want.size, want, **near))
    assert (verdict.status, verdict.message, read_back) == ("pass", "", False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_last_element_of_a_large_output_counts(worker, dtype):
    want = np.full(300_001, 8, dtype)
    got = want.copy()
    got[[3, -1]] = 10, 11
    verdict, _ = worker.call(judge, got, Expected(dtype, want.size, want, rtol=0.25))
    assert [(each.index, each.got, each.want) for each in verdict.differences] == [(300_000, 11, 8)]


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(data=st.data())
def test_poison_is_never_accepted(worker, dtype, data):
    want = np.array([data.draw(st.just(0) | from_dtype(np.dtype(dtype)))], dtype)
    atol = 1e300 if dtype.startswith("float") else 2.0**31 - 1
    verdict, _ = worker.call(judge, want, Expected(dtype, 1, want, atol, allow_nan=True), False)
    assert verdict.status == "wrong" or verdict.message == ZEROED_REMARK
