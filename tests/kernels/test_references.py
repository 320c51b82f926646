"""References agree with published outputs and with onnxruntime, and step back where they cannot be trusted."""

import itertools
import json
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.kernels.workloads import literal, no_cache, normal, tensor, workload, wrong  # noqa: F401
from wgfarm_kernels.cases import parse_suite
from wgfarm_kernels.manifest import parse_manifest
from wgfarm_kernels.references import registry, worker_pool
from wgfarm_kernels.workload import Workload


def published_tests(corpus, keep_outputs=True):
    for path in sorted(corpus.glob("*/build/webgpu/test.json")):
        manifest = parse_manifest(path.with_name("manifest.json").read_bytes())
        suite = json.loads(path.read_bytes())
        for case in () if keep_outputs else suite["cases"]:
            for output in case["outputs"].values():
                output.pop("data", None)
        for case in parse_suite(json.dumps(suite).encode(), "test", str(path)).cases:
            yield case, Workload(manifest, case)


def test_every_published_test_has_a_reference_that_agrees_with_its_stored_outputs(corpus):
    compared = 0
    pairs = zip(published_tests(corpus), published_tests(corpus, keep_outputs=False), strict=True)
    for (case, original), (_, stripped) in pairs:
        ours = stripped.prepare()
        assert not ours.unverified, case.name
        for port in (port for port, output in case.outputs.items() if output.data):
            assert wrong(ours.expected[port].values, original.prepare().expected[port]) == 0, case.name
            compared += 1
    assert compared >= 24


def test_every_published_bench_case_parses_with_its_metrics(corpus):
    paths = corpus.glob("*/build/webgpu/bench.json")
    cases = [case for path in paths for case in parse_suite(path.read_bytes(), "bench", str(path)).cases]
    assert len(cases) >= 400
    assert [problem for case in cases for problem in case.metric_problems()] == []


def assert_agrees_with_onnx(work, port):
    data = work.prepare()
    inputs = {name: work._input(name) for name in data.inputs}
    assert wrong(worker_pool.ask(work._call, inputs)[port].values, data.expected[port]) == 0


def test_gelu_agrees_with_onnxruntime():
    assert_agrees_with_onnx(workload("com.microsoft.Gelu", {"X": normal([999])}, {"Y": tensor([999])}), "Y")


@pytest.mark.parametrize("skip_shape", [(3, 5, 24), (1, 5, 24), (5, 24)])
def test_skip_layer_normalization_agrees_with_onnxruntime(skip_shape):
    inputs = {
        "input": normal((3, 5, 24)),
        "skip": normal(skip_shape),
        "gamma": normal([24]),
        "bias": normal([24]),
    }
    outputs = {port: tensor((3, 5, 24)) for port in ("output", "input_skip_bias_sum")}
    for port in outputs:
        assert_agrees_with_onnx(workload("com.microsoft.SkipLayerNormalization", inputs, outputs), port)


@pytest.mark.parametrize(
    ("size", "kernel", "result", "attrs"),
    [
        ((9,), (3,), (4,), {"strides": [2]}),
        ((9,), (4,), (5,), {"strides": [2], "auto_pad": "SAME_UPPER"}),
        ((9, 8), (4, 3), (5, 3), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
        ((9, 8), (3, 3), (7, 6), {"auto_pad": "VALID", "group": 2}),
        ((9, 8), (3, 3), (9, 8), {"pads": [1, 1, 1, 1], "group": 4}),
        ((2, 8), (3, 2), (5, 3), {"pads": [5, 0, 2, 1], "dilations": [2, 3], "strides": [1, 2]}),
        ((9, 9), (9, 9), (1, 1), {}),
        ((4, 5, 6), (2, 3, 1), (4, 3, 6), {"pads": [1, 0, 0, 0, 0, 0]}),
    ],
)
def test_quantized_convolution_agrees_with_onnxruntime(size, kernel, result, attrs):
    for last, dtype in itertools.product((0, 1), ("uint8", "int8")):
        x, y = ((2, *v, n) if last else (2, n, *v) for v, n in ((size, 4), (result, 8)))
        inputs = {"x": tensor(x, dtype), "x_scale": literal(0.02), "x_zero_point": literal(3, dtype)}
        inputs |= {"w": tensor((8, 4 // attrs.get("group", 1), *kernel), dtype, min=0, max=9)}
        inputs |= {"w_scale": tensor([8], min=0.01, max=0.02), "w_zero_point": literal(4, dtype)}
        inputs |= {"y_scale": literal(0.03), "y_zero_point": literal(20, dtype), "B": tensor([8], "int32")}
        keys = {"attrs": attrs | {"channels_last": last}}
        assert_agrees_with_onnx(
            workload("com.microsoft.QLinearConv", inputs, {"y": tensor(y, dtype)}, **keys), "y"
        )


GRID = literal([[1, 5], [7, 3]])


@pytest.mark.parametrize(
    ("op", "inputs", "keys", "want"),
    [
        ("Sub", {"b": literal([1]), "a": literal([5])}, {}, {"c": [4]}),
        ("Clip", {"input": literal([1, 9]), "max": literal(4)}, {}, {"output": [1, 4]}),
        (
            "Concat",
            {"a": literal([1]), "b": literal([2]), "d": literal([3])},
            {"attrs": {"axis": 0}},
            {"c": [1, 2, 3]},
        ),
        ("Split", {"input": literal([1, 2, 3])}, {}, {"y0": [1, 2], "y1": [3]}),
        ("ReduceSum", {"x": GRID}, {"attrs": {"axes": [0], "keepdims": 0}}, {"y": [8, 8]}),
        ("ReduceSum", {"x": GRID}, {"attrs": {"axes": [], "keepdims": 0}}, {"y": 16}),
        ("TopK", {"x": GRID}, {"args": {"k": 1}}, {"values": [[5], [7]], "indices": [[1], [0]]}),
        ("Tile", {"input": literal([1, 2]), "repeats": literal([2], "uint32")}, {}, {"output": [1, 2, 1, 2]}),
        (
            "Pad",
            {"data": literal([1]), "constant_value": literal(9)},
            {"attrs": {"pads": [1, 0]}},
            {"y": [9, 1]},
        ),
        ("Resize", {"x": literal([1, 2])}, {"attrs": {"scales": [], "roi": []}}, {"y": [1, 1, 2, 2]}),
        ("Pow", {"x": literal([3]), "y": literal([2])}, {"args": {"constantY": 2}}, {"z": [9]}),
        (
            "ConstantOfShape",
            {"input": literal([2], "uint32")},
            {"attrs": {"value": "Infinity"}},
            {"y": [np.inf] * 2},
        ),
        (
            "Constant",
            {},
            {"attrs": {"value": {"dtype": "float32", "shape": [2], "values": [1, 2]}}},
            {"y": [1, 2]},
        ),
        ("Clip", {"x": literal([1, 9])}, {"since": 6, "attrs": {"max": 4}}, {"y": [1, 4]}),
        ("Clip", {"x": literal([1, 9])}, {"since": 13, "attrs": {"max": 4}}, {"y": [1, 4]}),
        ("Cast", {"x": literal([-1.9], "float16")}, {"attrs": {"to": 1}}, {"y": [np.float16(-1.9)]}),
    ],
)
def test_ports_attributes_and_args_find_their_place_in_the_onnx_node(op, inputs, keys, want):
    outputs = {
        port: tensor(np.shape(v), "uint32" if port == "indices" else "float32") for port, v in want.items()
    }
    data = workload(op, inputs, outputs, "test", **keys).prepare()
    assert data.unverified == ""
    assert {port: e.values.tolist() for port, e in data.expected.items()} == {
        port: np.ravel(values).tolist() for port, values in want.items()
    }


ONE, WHOLE = tensor([1]), tensor([1], "int32")
COLLIDING = {"data": literal([0]), "indices": literal([0, 0], "int32"), "updates": literal([1, 2])}


@pytest.mark.parametrize(
    ("op", "inputs", "output", "attrs", "words"),
    [
        ("org.example.Relu", {"x": literal([1])}, ONE, {}, "no reference is known"),
        ("Relu", {"x": literal([1])}, ONE, {"leak": 1}, "no attribute leak"),
        ("com.microsoft.Gelu", {"x": literal([1])}, ONE, {"approximate": "tanh"}, "has no approximate"),
        ("Relu", {"x": literal([1, 2])}, ONE, {}, "shape [2]"),
        ("Bernoulli", {"x": literal([0.5])}, ONE, {}, "no reference is known"),
        ("Gather", {"data": literal([1]), "indices": literal([5], "int32")}, ONE, {}, "out of data bounds"),
        ("Cast", {"x": literal([3e9])}, WHOLE, {"to": 6}, "outside int32"),
        ("Div", {"a": literal([1], "int32"), "b": literal([0], "int32")}, WHOLE, {}, "divided by zero"),
        ("ScatterElements", COLLIDING, ONE, {}, "collide"),
        ("ReduceProd", {"x": literal([1e30, 1e30, 1e-30])}, ONE, {}, "disagree"),
        ("Sqrt", {"x": literal([-1])}, ONE, {}, "allows none"),
        (
            "com.microsoft.EPContext",
            {"x": literal([1])},
            ONE,
            {"ep_cache_context": "a"},
            "no reference is known",
        ),
        ("Einsum", {"x": literal([1])}, ONE, {"equation": "../weights"}, "plain words"),
        ("Constant", {}, ONE, {"value": {"external_data": {"location": "weights"}}}, "values"),
    ],
)
def test_an_untrustworthy_result_is_no_reference(op, inputs, output, attrs, words):
    work = workload(op, inputs, {"out": output}, "test", attrs=attrs)
    data = work.prepare()
    assert data.expected["out"].values is None and words in data.unverified
    assert not work.has_reference()


def test_a_result_that_overflows_on_substitute_inputs_is_no_reference():
    data = workload("Exp", {"x": normal([99], "float16", scale=9)}, {"y": tensor([99], "float16")}).prepare()
    assert "not finite" in data.unverified


def _abs_works():
    return workload("Abs", {"x": literal([-2])}, {"y": ONE}).prepare().expected["y"].values.tolist() == [2]


def test_a_huge_allocation_costs_one_reference():
    inputs = {"input": literal([1]), "repeats": literal([1 << 29], "uint32")}
    assert "memory" in workload("Tile", inputs, {"y": ONE}).prepare().unverified
    assert _abs_works()


def test_an_engine_that_runs_out_of_time_or_is_killed_is_replaced(monkeypatch):
    assert _abs_works()
    with monkeypatch.context() as patch:
        patch.setattr(worker_pool, "BASE_SECONDS", 0.2)
        worker = worker_pool._idle[-1]
        psutil.Process(worker.pid).suspend()
        assert "crashed" in workload("Abs", {"x": literal([1])}, {"y": ONE}).prepare().unverified
    assert worker.poll() is not None and _abs_works()


def test_python_files_in_the_current_folder_are_not_imported(tmp_path, monkeypatch):
    (tmp_path / "onnx.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(worker_pool, "_idle", [])
    assert _abs_works() and not (tmp_path / "ran").exists()


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a distribution whose reference serves `org.example.Twice`."""
    module = f"twice_{tmp_path.name}"

    def forget():
        registry.plugins.cache_clear()
        registry.version.cache_clear()

    def install(body, version="1.0"):
        info = Path(tmp_path, "twice-0.dist-info")
        info.mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: twice\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[wgfarm.references]\norg.example.Twice = {module}:twice\n")
        (tmp_path / f"{module}.py").write_text(f"def twice(call, inputs):\n    {body}\n")
        monkeypatch.syspath_prepend(tmp_path)
        forget()
        return workload("org.example.Twice", {"x": normal([500])}, {"y": tensor([500])}, attrs={"by": 2})

    yield install
    forget()


def test_a_plugin_is_a_reference_and_its_version_and_source_are_in_the_key(install):
    body = "inputs['x'] *= call.attrs['by']; return {'y': inputs['x']}"
    work = install(body)
    data = work.prepare()
    assert (
        wrong(data.inputs["x"] * 2, data.expected["y"])
        == 0
        < wrong(data.inputs["x"] * 2.01, data.expected["y"])
    )
    keys = [work.check_key, install(body, "1.1").check_key, install(body + " ").check_key]
    assert len(set(keys)) == 3 and install(body).check_key == keys[0]


def test_a_plugin_that_fails_gives_no_reference(install):
    assert "ZeroDivisionError" in install("1 / 0").prepare().unverified


@pytest.mark.parametrize("attrs", [{"activations": 3}, {"activation_alpha": 0.5}])
def test_a_recurrent_op_with_a_number_for_a_list_has_no_reference(attrs):
    case = workload("LSTM", {"X": normal([1, 1, 2])}, {"Y": tensor([1, 1, 1, 2])}, attrs=attrs)
    assert "lists" in case.prepare().unverified
