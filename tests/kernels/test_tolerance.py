"""Derived tolerances, against kernels simulated in NumPy: honest ones pass, and skipped work does not."""

import numpy as np
import pytest
from scipy.special import erf

from tests.kernels.workloads import literal, no_cache, normal, tensor, workload, wrong  # noqa: F401

F16, F32 = np.float16, np.float32
SKIP_NORM = "com.microsoft.SkipLayerNormalization"


def accumulate(x, w, accumulator, step=1, order=slice(None)):
    """`x @ w`, rounded to the accumulator after every `step` products."""
    x, w = x[:, order].astype(F32), w[order].astype(F32)
    total = np.zeros((len(x), w.shape[1]), accumulator)
    for k in range(0, len(w), step):
        part = x[:, k : k + step] @ w[k : k + step]
        total = (total + (part.astype(accumulator) if step == 1 else part)).astype(accumulator)
    return total.astype(F32)


def honest_products(x, w):
    yield "in order", accumulate(x, w, F32)
    yield "backwards", accumulate(x, w, F32, order=slice(None, None, -1))
    parts = [accumulate(x, w, F32, 16, slice(lane, None, 4)).astype(x.dtype) for lane in range(4)]
    yield "split-K with stored partial sums", sum(part.astype(F32) for part in parts)
    if x.dtype == F16:
        yield "float16 subgroup matrices", accumulate(x, w, F16, 8)
        yield "float16 throughout", accumulate(x, w, F16)


def fast_gelu(z, tanh_error=0.0):
    return 0.5 * z * (1 + np.tanh(0.7978845608 * (z + 0.044715 * z * z * z)) + tanh_error)


def polynomial_gelu(x):
    """Abramowitz and Stegun 7.1.26, in the dtype of `x`."""
    u = np.abs(x) * 0.70710678
    t = 1 / (1 + 0.3275911 * u)
    series = ((((1.061405429 * t - 1.453152027) * t + 1.421413741) * t - 0.284496736) * t + 0.254829592) * t
    return 0.5 * x * (1 + np.sign(x) * (1 - series * np.exp(-u * u)))


def layer_norm(total, gamma, beta, accumulator=F32, one_pass=False, used=slice(None)):
    def mean(values):
        return np.cumsum(values[:, used], 1, accumulator)[:, -1:].astype(F32) / total.shape[1]

    centre = mean(total)
    variance = mean(total * total) - centre * centre if one_pass else mean((total - centre) ** 2)
    inverse = (np.maximum(variance, 0) + F32(1e-5)) ** -0.5 * F32(1 + 2.0**-22)  # inverseSqrt's 2 ULP
    return (total - centre) * inverse * gamma + beta, centre, inverse


GEMMS = [
    ("float32", 16, 64, 48, 1),
    ("float32", 7, 16384, 5, 1),
    ("float32", 1, 4096, 512, 0.25),
    ("float16", 1, 129, 124, 0.25),
    ("float16", 32, 768, 96, 1),
    ("float16", 1, 2048, 1024, 0.25),
    ("float16", 32, 4096, 64, 0.25),
]


@pytest.mark.parametrize(("dtype", "m", "k", "n", "scale"), GEMMS)
def test_gemm_passes_any_honest_sum_and_refuses_skipped_work(dtype, m, k, n, scale):
    shapes = {"X": (m, k), "W": (k, n), "bias": (n,)}
    inputs = {port: normal(shape, dtype, scale=scale) for port, shape in shapes.items()}
    data = workload("com.microsoft.GemmFastGelu", inputs, {"Y": tensor((m, n), dtype)}).prepare()
    x, w, bias = (data.inputs[port].reshape(shape) for port, shape in shapes.items())
    expected = data.expected["Y"]
    for name, product in honest_products(x, w):
        assert wrong(fast_gelu(product + bias, tanh_error=1e-5), expected) == 0, name
    x, w = x.astype(F32), w.astype(F32)
    dropped = 1 if dtype == "float32" else 4
    assert wrong(fast_gelu(x[:, :-dropped] @ w[:-dropped] + bias), expected)
    assert wrong(fast_gelu(x @ w), expected)
    unwritten = fast_gelu(x @ w + bias)
    unwritten[:, -4:] = 0
    assert wrong(unwritten, expected)


@pytest.mark.parametrize(("dtype", "m", "k", "n", "scale"), GEMMS)
def test_a_matrix_product_that_only_onnx_knows_is_judged_as_well(dtype, m, k, n, scale):
    inputs = {"A": normal((m, k), dtype, scale=scale), "B": normal((k, n), dtype, scale=scale)}
    data = workload("MatMul", inputs, {"Y": tensor((m, n), dtype)}).prepare()
    x, w = data.inputs["A"].reshape(m, k), data.inputs["B"].reshape(k, n)
    for name, product in honest_products(x, w):
        assert wrong(product, data.expected["Y"]) == 0, name
    dropped = 1 if dtype == "float32" else 4
    assert wrong(x[:, :-dropped].astype(F32) @ w[:-dropped].astype(F32), data.expected["Y"])


@pytest.mark.parametrize(
    ("dtype", "dist", "rows", "length", "dropped"),
    [
        ("float32", "normal", 1, 1 << 18, 256),
        ("float32", "normal", 64, 16384, 1),
        ("float32", "uniform", 64, 4096, 2),
        ("float16", "normal", 512, 1024, 3),
        ("float16", "normal", 256, 4096, 8),
        ("float16", "normal", 64, 32768, 128),
        ("float16", "uniform", 256, 1024, 32),
    ],
)
def test_a_long_reduction_passes_and_a_skipped_tail_does_not(dtype, dist, rows, length, dropped):
    inputs = {"data": tensor((rows, length), dtype, dist=dist)}
    data = workload("ReduceSum", inputs, {"reduced": tensor((rows, 1), dtype)}, attrs={"axes": [1]}).prepare()
    x, expected = data.inputs["data"].reshape(rows, length), data.expected["reduced"]
    assert wrong(np.cumsum(x, 1, F32)[:, -1], expected) == 0
    lanes = x.reshape(rows, -1, max(length // 4096, 1))
    assert wrong(np.cumsum(lanes, 1, dtype)[:, -1].sum(1, F32), expected) == 0
    assert wrong(x[:, :-dropped].sum(1, F32), expected)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", ["com.microsoft.Gelu", "Gelu"])
@pytest.mark.parametrize("scale", [0.05, 0.5, 3])
def test_gelu_passes_a_polynomial_erf_and_refuses_unwritten_elements(op, dtype, scale):
    shape = (100_003,)
    data = workload(op, {"X": normal(shape, dtype, scale=scale)}, {"Y": tensor(shape, dtype)}).prepare()
    x, expected = data.inputs["X"], data.expected["Y"]
    assert wrong(polynomial_gelu(x), expected) == 0
    assert wrong(polynomial_gelu(x.astype(F32)), expected) == 0
    for filler in (0, np.nan):
        assert wrong(np.append(polynomial_gelu(x)[:-3], [filler] * 3), expected)
    if dtype == "float32" and scale >= 0.5:
        assert wrong(fast_gelu(x), expected), "the tanh form is another function"


def _exp(x):
    return np.exp(x) * (1 + (3 + 2 * np.abs(x)) * np.finfo(x.dtype).eps)


@pytest.mark.parametrize(
    ("op", "spec", "kernel"),
    [
        ("Exp", {"scale": 4}, _exp),
        ("Sigmoid", {"scale": 4}, lambda x: 1 / (1 + _exp(-x))),
        ("Tanh", {"scale": 1}, lambda x: np.tanh(x) + 1e-5),
        ("Tanh", {"scale": 0.01}, lambda x: np.tanh(x) + 1e-5),
        ("Erf", {"scale": 0.01}, lambda x: erf(x) + 3e-7),
        ("Elu", {"scale": 0.01}, lambda x: np.where(x > 0, x, _exp(x) - 1)),
        ("Softplus", {"scale": 4}, lambda x: np.log(1 + _exp(x)) + 2.0**-21),
        ("Sin", {"scale": 1}, lambda x: np.sin(x) + 2.0**-11),
        ("Reciprocal", {"scale": 1}, lambda x: 1 / x * (1 + 2.5 * 2.0**-23)),
        ("Log", {"scale": 0.01, "offset": 1}, lambda x: np.log(x) + 2.0**-21),
    ],
)
def test_the_errors_that_wgsl_allows_its_builtins_pass(op, spec, kernel):
    data = workload(op, {"x": normal((50_000,), **spec)}, {"y": tensor((50_000,))}).prepare()
    y = kernel(data.inputs["x"])
    assert wrong(y, data.expected["y"]) == 0
    assert wrong(y * 1.01, data.expected["y"]) > y.size / 2


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("rows", "hidden"), [(4099, 1), (4099, 2), (512, 128), (128, 770), (16, 4096)])
def test_layer_norm_passes_either_variance_and_refuses_skipped_work(dtype, rows, hidden):
    inputs = {port: normal((rows, hidden), dtype, scale=0.2) for port in ("input", "skip")}
    inputs["gamma"] = tensor((hidden,), dtype, dist="uniform", scale=0.1, offset=1)
    inputs |= {port: normal((hidden,), dtype, scale=0.1) for port in ("beta", "bias")}
    outputs = {"output": tensor((rows, hidden), dtype), "mean": tensor((rows, 1))}
    outputs |= {"inv_std_var": tensor((rows, 1)), "input_skip_bias_sum": tensor((rows, hidden), dtype)}
    data = workload(SKIP_NORM, inputs, outputs, attrs={"epsilon": 1e-5}).prepare()
    x, skip, gamma, beta, bias = (data.inputs[port].reshape(-1, hidden) for port in inputs)

    def refused(total, beta=beta, **how):
        results = (*layer_norm(total.astype(F32), gamma, beta, **how), total)
        return [wrong(got, expected) for got, expected in zip(results, data.expected.values(), strict=True)]

    exact = x.astype(F32) + skip + bias
    assert refused(exact) == refused(exact, one_pass=True) == refused(x + skip + bias) == [0] * 4
    assert hidden > 1024 or refused(x + skip + bias, accumulator=dtype) == [0] * 4
    assert refused(exact, beta=0)[0]
    if hidden > 1:
        assert refused(exact - bias)[0]
        assert refused(exact, used=slice(-1 if dtype == "float32" else -hidden // 16))[0]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_softmax_passes_and_a_short_denominator_does_not(dtype):
    shape = (256, 260)
    data = workload("Softmax", {"x": normal(shape, dtype)}, {"y": tensor(shape, dtype)}).prepare()
    x = data.inputs["x"].reshape(shape)
    powers = np.exp(x - x.max(1, keepdims=True))
    assert wrong(powers / np.cumsum(powers, 1, dtype)[:, -1:], data.expected["y"]) == 0
    assert wrong(powers / powers[:, :-4].sum(1, keepdims=True), data.expected["y"])


def test_a_scan_passes_in_any_order_and_a_lost_carry_does_not():
    shape = (4, 8192)
    inputs = {"x": tensor(shape, dist="uniform")}
    data = workload("CumSum", inputs, {"y": tensor(shape)}, args={"axis": 1}).prepare()
    x, expected = data.inputs["x"].reshape(shape), data.expected["y"]
    assert wrong(np.cumsum(x, 1, F32), expected) == wrong(np.cumsum(x, 1, np.float64), expected) == 0
    assert wrong(np.cumsum(x * (np.arange(8192) != 4095), 1), expected)


def test_only_ties_may_be_requantised_off_by_one():
    inputs = {"x": tensor((1, 32, 40, 40), "uint8"), "x_scale": literal(0.02)}
    inputs |= {"x_zero_point": literal(128, "uint8"), "w": tensor((16, 32, 1, 1), "int8")}
    inputs |= {"w_scale": literal(0.05), "w_zero_point": literal(0, "int8"), "y_scale": literal(1.0)}
    inputs |= {"y_zero_point": literal(0, "int8"), "B": tensor((16,), "int32", min=-99, max=99)}
    data = workload("com.microsoft.QLinearConv", inputs, {"y": tensor((1, 16, 40, 40), "int8")}).prepare()
    product = data.inputs["w"].reshape(16, 32) @ (data.inputs["x"].reshape(32, -1).astype(int) - 128)
    sums, expected = product + data.inputs["B"][:, None], data.expected["y"]

    def refused(values):
        return wrong(np.clip(values, -128, 127), expected)

    assert (sums % 1000 == 500).any()
    assert refused(np.rint(sums.astype(F32) * (F32(0.02) * F32(0.05)))) == 0
    assert refused((sums + 500) // 1000) == refused((sums + 499) // 1000) == 0
    assert refused(sums // 1000) and refused(np.rint(product / 1000))


def test_ties_of_an_op_that_only_onnx_knows_may_go_either_way():
    inputs = {"x": tensor((20_000,), dist="randint", min=0, max=2500), "y_scale": literal(10.0)}
    data = workload("QuantizeLinear", inputs, {"y": tensor((20_000,), "uint8")}).prepare()
    x, expected = data.inputs["x"], data.expected["y"]
    assert wrong((x + 5) // 10, expected) == wrong((x + 4) // 10, expected) == 0
    assert wrong(x // 10, expected)


def test_moved_values_must_be_exact():
    data = workload("Transpose", {"x": normal((200, 300))}, {"y": tensor((300, 200))}).prepare()
    y = data.inputs["x"].reshape(200, 300).T
    assert wrong(y, data.expected["y"]) == 0
    assert wrong(np.nextafter(y, F32(9)), data.expected["y"]) == y.size


def test_a_declared_tolerance_is_kept_even_where_operands_cancel():
    inputs = {
        "input": literal([[40000, 40001, 40002, 40003]]),
        "skip": literal([[-39999, -39999.5, -4e4, -4e4]]),
    }
    outputs = {"output": tensor((1, 4), tolerance=1e-6)}
    expected = workload(SKIP_NORM, inputs | {"gamma": literal([1] * 4)}, outputs, "test").prepare().expected
    assert wrong(expected["output"].values + 1e-6, expected["output"]) == 0
    assert wrong(expected["output"].values + 1e-5, expected["output"]) == 4


def waves(shape, **keys):
    return tensor(shape, data={"kind": "fillFloat32", "scale": 2, **keys})


@pytest.mark.parametrize("offset", [0, 1000, 10_000])
def test_a_softmax_far_from_zero_keeps_its_declared_tolerance(offset):
    inputs, outputs = {"x": waves((4, 67), offset=offset)}, {"y": tensor((4, 67), tolerance=1e-6)}
    data = workload("Softmax", inputs, outputs, "test").prepare()
    x = data.inputs["x"].reshape(4, 67)
    powers = np.exp(x - x.max(1, keepdims=True))
    assert wrong(powers / powers.sum(1, keepdims=True), data.expected["y"]) == 0
    assert wrong(powers / powers[:, :64].sum(1, keepdims=True), data.expected["y"])


def test_rows_that_are_meant_to_cancel_refuse_a_one_pass_variance():
    inputs = {"input": waves((4, 64), offset=300), "skip": waves((4, 64)), "gamma": literal([1] * 64)}
    outputs = {"output": tensor((4, 64), tolerance=1e-3)}
    data = workload(SKIP_NORM, inputs, outputs, "test", attrs={"epsilon": 1e-5}).prepare()
    total = (data.inputs["input"] + data.inputs["skip"]).reshape(4, 64)
    assert wrong(layer_norm(total, 1, 0)[0], data.expected["output"]) == 0
    assert wrong(layer_norm(total, 1, 0, one_pass=True)[0], data.expected["output"])


@pytest.mark.parametrize(("dtype", "masked"), [("float32", -1e9), ("float16", -1e4)])
def test_large_elements_do_not_excuse_small_ones(dtype, masked):
    mask = tensor((4096,), dtype, data={"kind": "cycle", "values": [0, 0, 0, masked]})
    data = workload("Add", {"A": normal((4096,), dtype), "B": mask}, {"C": tensor((4096,), dtype)}).prepare()
    a, b = data.inputs["A"], data.inputs["B"]
    assert wrong(a + b, data.expected["C"]) == 0
    assert wrong(b, data.expected["C"]) > 2000


def test_stored_values_with_no_tolerance_admit_the_rounding_of_their_sum():
    x = np.random.default_rng(0).normal(size=(1, 768)).astype(F32)
    x -= x.mean()
    outputs = {"reduced": literal(x.sum(1, np.float64, keepdims=True))}
    expected = workload("ReduceSum", {"data": literal(x)}, outputs, "test").prepare().expected["reduced"]
    assert wrong(np.cumsum(x, 1, F32)[:, -1], expected) == 0
    assert wrong(x[:, :-1].sum(1), expected)
