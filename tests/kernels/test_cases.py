"""Reading `test.json` and `bench.json`, and making their tensors."""

import json
import math

import numpy as np
import pytest

from tests.kernels.workloads import literal, normal, parse_case, tensor
from wgfarm_kernels.cases import parse_suite
from wgfarm_kernels.cases.generate import generate
from wgfarm_kernels.dtypes import buffer_size, to_storage
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.profile import DEFAULT_LIMITS, Profile

# Longer than one block of the generator.
LONG = 600_001


def made(spec, port="x", **top):
    return generate(parse_case({"inputs": {port: spec}}, **top).inputs[port], port)


def data(shape, dtype="float32", **keys):
    return tensor(shape, dtype, data=keys)


@pytest.mark.parametrize(
    ("spec", "want"),
    [
        (data([2, 2], kind="values", values=[1, "-Infinity", "NaN", 0.5]), [[1, -np.inf], [np.nan, 0.5]]),
        (data([2], "int64", kind="values", values=["9223372036854775807", "-3"]), [2**63 - 1, -3]),
        (data([3], "bool", kind="values", values=[0, 1, True]), [False, True, True]),
        (data([], "uint8", kind="constant", value=255), 255),
        (data([2, 4], "int8", kind="cycle", values=[1, -2, 3]), [[1, -2, 3, 1], [-2, 3, 1, -2]]),
        (data([2], kind="cycle", values=[1, 2, 3]), [1, 2]),
        (data([4], kind="cycle", values=[1], nanStart=1, nanCount=2), [1, np.nan, np.nan, 1]),
        (data([3], kind="linspace", start=1, end=-1), [1, 0, -1]),
        (data([1], kind="linspace", start=7, end=9), [7]),
        (data([70_000], "int32", kind="linspace", start=-35_000, end=34_999), np.arange(-35_000, 35_000)),
        (data([2], "float16", kind="negativeInfinity"), [-np.inf] * 2),
        (data([0, 3], kind="values", values=[]), np.zeros((0, 3))),
        (tensor([2], "float16", dist="constant", value=0.1), [np.float16(0.1)] * 2),
        (
            tensor([LONG], "int32", dist="linearMod", mod=97, step=17, offset=5),
            (5 + 17 * np.arange(LONG)) % 97,
        ),
        (tensor([4], "bool", dist="linearMod", mod=3), [False, True, True, False]),
        (tensor([2], dist="empty"), [0, 0]),
    ],
)
def test_exact_kinds_give_their_elements(spec, want):
    got = made(spec)
    assert (got.dtype, list(got.shape)) == (spec["dtype"], spec["shape"])
    np.testing.assert_array_equal(got, want)


def test_waves_follow_their_formula_across_blocks():
    index = np.arange(LONG)
    got = made(data([LONG], kind="fillFloat32", sinStep=0.13, cosStep=0.29, scale=2, offset=1))
    np.testing.assert_allclose(
        got, 1 + 2 * (0.7 * np.sin(0.13 * index) + 0.3 * np.cos(0.29 * index)), atol=1e-6
    )


def test_rotary_tables_are_the_cosine_and_sine_of_one_angle():
    specs = [data([LONG], kind=kind, thetaStart=0.1, thetaStep=0.2) for kind in ("rotaryCos", "rotarySin")]
    cosine, sine = map(made, specs)
    np.testing.assert_allclose(cosine + 1j * sine, np.exp(1j * (0.1 + 0.2 * np.arange(LONG))), atol=1e-6)
    assert parse_case({"inputs": {"x": specs[0]}}).inputs["x"].is_substitute


def test_waves_with_a_quantization_step_are_its_nearest_multiples():
    smooth, stepped = (made(data([500], kind="fillFloat32", **keys)) for keys in ({}, {"srqStep": 0.25}))
    assert set(stepped) == {step / 4 for step in range(-4, 5)}
    assert np.abs(stepped - smooth).max() <= 0.125


def test_a_shared_array_keeps_negative_zero_and_takes_each_tensor_s_dtype():
    shared = {"kind": "values", "values": {"$ref": "#/fixtureArrays/a~1b"}}
    inputs = {"x": data([2], **shared), "y": data([2], "uint32", **shared)}
    text = json.dumps({"cases": [{"name": "c", "inputs": inputs, "outputs": {}}]})
    text = "\ufeff" + text[:-1] + ',\r\n"fixtureArrays": {"a/b": [-0, 3]}}'
    (case,) = parse_suite(text.encode(), "test", "test.json").cases
    x, y = (generate(spec, port) for port, spec in case.inputs.items())
    assert np.signbit(x[0]) and (y.dtype, y.tolist()) == ("uint32", [0, 3])


@pytest.mark.parametrize(
    ("dtype", "keys", "low", "high"),
    [
        ("float32", {}, -1, 1),
        ("float32", {"min": 2, "max": 5}, 2, 5),
        ("float16", {"dist": "uniform", "scale": 2, "offset": -1}, -1, 1),
        ("float32", {"dist": "uniform", "scale": 32, "signed": False}, 0, 32),
        ("float32", {"dist": "uniform", "scale": 3, "signed": True}, -3, 3),
        ("float32", {"dist": "randint", "min": -2, "max": 3}, -2, 2),
        ("int8", {"dist": "uniform", "min": -128, "max": 128}, -128, 127),
        ("int32", {"min": 0, "max": 1024}, 0, 1023),
        ("int64", {"dist": "randint", "min": -(2**40), "max": 2**40}, -(2**40), 2**40),
        ("bool", {"dist": "uniform"}, 0, 1),
        ("bool", {"dist": "randint", "min": 0, "max": 1}, 0, 1),
        ("uint8", {"dist": "q4pair"}, 0, 255),
        ("uint32", {"dist": "uniformBits"}, 0, 2**32 - 1),
    ],
)
def test_even_distributions_fill_their_range_and_stay_in_it(dtype, keys, low, high):
    got = made(tensor([200_000], dtype, **keys)).astype(np.float64)
    margin = (high - low) / 2000
    assert low <= got.min() <= low + margin and high - margin <= got.max() <= high
    assert got.mean() == pytest.approx((low + high) / 2, abs=10 * margin)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_normal_data_is_normal_has_no_subnormals_and_never_repeats(dtype):
    got = made(normal([1 << 20], dtype, scale=0.01, seed=5))
    assert np.abs(got).min() >= np.finfo(dtype).smallest_normal
    unit = got.astype(np.float64) * 100
    assert [np.mean(unit**power) for power in (1, 2, 4)] == pytest.approx([0, 1, 3], abs=0.03)
    correlation = np.fft.irfft(np.abs(np.fft.rfft(unit)) ** 2) / unit.size
    assert np.abs(correlation[1:]).max() < 0.01
    assert dtype == "float16" or np.unique(got).size > 0.9 * got.size


def test_the_seed_decides_the_data_and_the_port_stands_in_for_it():
    assert (made(normal([9], seed=1), "a") == made(normal([9], seed=1), "b")).all()
    assert (made(normal([9], seed=1)) != made(normal([9], seed=2))).all()
    assert (made(normal([9]), "a") != made(normal([9]), "b")).all()


def test_storage_widens_narrow_integers_and_packs_bytes_low_first():
    assert to_storage(np.array([-1], np.int8), "int8").tobytes() == b"\xff" * 4
    assert to_storage(np.array([1, 2, 3, 4, 5], np.uint8), "uint8", packed=True).tolist() == [0x04030201, 5]
    sizes = [buffer_size("float16", 3), buffer_size("bool", 3), buffer_size("uint8", 5, True)]
    assert [*sizes, buffer_size("int64", 0)] == [8, 12, 8, 4]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ({"expectError": True}, "expectError: unknown key"),
        ({"inputs": {"x": tensor([1], storage="int32")}}, "inputs.x.storage: unknown key"),
        ({"inputs": {"x": data([1], kind="constant", value=1, step=2)}}, "inputs.x.data.step: unknown key"),
        ({"inputs": {"x": tensor([1], "bfloat16")}}, "bfloat16"),
        ({"inputs": {"x": tensor([-1])}}, "inputs.x.shape"),
        ({"inputs": {"x": tensor([1] * 17)}}, "more than 16 axes"),
        ({"inputs": {"x": tensor([0, 2**30, 2**30])}}, "more than"),
        ({"inputs": {"x": data([3], kind="values", values=[1])}}, "1 values for shape [3]"),
        ({"inputs": {"x": data([3], kind="cycle", values=[])}}, "0 values"),
        ({"inputs": {"x": data([1], kind="values", values=["one"])}}, "'one' is not a number"),
        ({"inputs": {"x": data([1], kind="cycle", values={"$ref": "/etc/passwd"})}}, "names no array"),
        ({"inputs": {"x": literal([math.nan], "int32")}}, "must be finite"),
        ({"inputs": {"x": tensor([1], dist="linearMod")}}, "needs 'mod'"),
        ({"inputs": {"x": tensor([1], min=2, max=1)}}, "above max"),
        ({"outputs": {"y": tensor([1], tolerance=-1)}}, "outputs.y.tolerance"),
        ({"bench": {"metrics": [{"type": "joules", "value": 1}]}}, "joules"),
        ({"tunableSpace": {"X": []}}, "tunableSpace.X"),
        ({"inputs": []}, "inputs"),
    ],
)
def test_a_fault_is_named_with_its_file_and_case(case, words):
    with pytest.raises(PackageError, match=r"^test\.json: cases\['c'\]") as raised:
        parse_case(case)
    assert words in str(raised.value)


def test_two_cases_cannot_share_a_name():
    text = json.dumps({"cases": [{"name": "c", "outputs": {}}] * 2})
    with pytest.raises(PackageError, match="same name"):
        parse_suite(text.encode(), "bench", "bench.json")


def test_a_case_keeps_its_tunables_preset_and_non_finite_attributes():
    keys = {
        "preset": "quick",
        "tunables": {"A": 1},
        "tunableSpace": {"B": [2, 3]},
        "bench": {"primary": True},
    }
    case = parse_case({**keys, "attrs": {"value": {"values": ["-Infinity"]}, "mode": "edge"}}, "bench")
    assert (case.id, case.preset, case.primary) == ("bench/c", "quick", True)
    assert (case.tunables, case.tunable_space) == ({"A": 1}, {"B": [2, 3]})
    assert case.attrs == {"value": {"values": [-math.inf]}, "mode": "edge"}


def test_a_skip_gives_its_reason():
    assert parse_case({}).skip_reason(Profile()) is None
    assert "subnormal" in parse_case({"skipGpu": {"reason": "subnormal"}}).skip_reason(Profile())
    needy = parse_case({"requires": {"features": ["subgroups"], "limits": {"maxBufferSize": 2**30}}})
    assert "subgroups" in needy.skip_reason(Profile())
    assert "1073741824, and the device has 268435456" in needy.skip_reason(Profile(frozenset({"subgroups"})))
    roomy = Profile(frozenset({"subgroups"}), {**DEFAULT_LIMITS, "maxBufferSize": 2**40})
    assert needy.skip_reason(roomy) is None
    assert "17179869184 bytes" in parse_case({"inputs": {"x": tensor([2**32])}}).skip_reason(roomy)


def test_metrics_read_vars_and_shapes_and_a_broken_one_is_left_out():
    metrics = [
        {"type": "gflops", "value": "args.missing * 2"},
        {"type": "bandwidth", "value": "numel(shapes.x) * dtypeBytes(args.dtype)"},
        {"type": "bandwidth", "value": 1},
    ]
    case = parse_case(
        {"inputs": {"x": tensor([2, 3])}, "vars": {"dtype": "float16"}, "bench": {"metrics": metrics}}
    )
    assert case.metrics() == {"bytes": 12}
    assert ["gflops" in str(problem) for problem in case.metric_problems()] == [True]


def test_a_metric_over_a_number_beyond_doubles_is_a_problem_of_the_case():
    metrics = [{"type": "gflops", "value": "2 * args.n"}]
    case = parse_case({"vars": {"n": 10**400}, "bench": {"metrics": metrics}}, "bench")
    assert "is not an amount" in str(case.metric_problems()[0])
