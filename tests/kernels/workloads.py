"""One-case packages for the tests of case data and references."""

import json

import numpy as np
import pytest

from wgfarm_kernels.cases import parse_suite
from wgfarm_kernels.compare import differences
from wgfarm_kernels.manifest import parse_manifest
from wgfarm_kernels.references import cache
from wgfarm_kernels.workload import Workload

_SPELLED = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


@pytest.fixture(autouse=True)
def no_cache(tmp_path, monkeypatch):
    """Every reference is computed afresh."""
    monkeypatch.setenv("WGFARM_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "is_worth_keeping", lambda expected, seconds: False)


def tensor(shape, dtype="float32", **keys):
    return {"dtype": dtype, "shape": list(shape), **keys}


def normal(shape, dtype="float32", **keys):
    return tensor(shape, dtype, dist="normal", **keys)


def literal(values, dtype="float32", **keys):
    array = np.asarray(values)
    numbers = [_SPELLED.get(str(value), value) for value in array.reshape(-1).tolist()]
    return tensor(array.shape, dtype, data={"kind": "values", "values": numbers}, **keys)


def parse_case(case, kind="test", **top):
    text = json.dumps({"cases": [{"name": "c", "outputs": {}, **case}], **top})
    return parse_suite(text.encode(), kind, f"{kind}.json").cases[0]


def workload(op, inputs, outputs, kind="bench", ports=None, since=None, **case):
    """The manifest has the case's ports, in its order; `ports` adds keys to them."""
    domain, _, name = op.rpartition(".")
    sides = [
        {port: {"dtype": spec["dtype"], **(ports or {}).get(port, {})} for port, spec in side.items()}
        for side in (inputs, outputs)
    ]
    step = {"shader": "a.wgsl", "bindings": list(outputs), "dispatch": {"x": 1}}
    manifest = {"domain": domain or "ai.onnx", "name": name, "inputs": sides[0], "outputs": sides[1]}
    manifest |= {"variants": [{"passes": [step]}]} | ({"sinceVersion": since} if since else {})
    parsed = parse_case({"inputs": inputs, "outputs": outputs, **case}, kind)
    return Workload(parse_manifest(json.dumps(manifest).encode()), parsed)


def wrong(got, expected):
    """How many elements of a simulated kernel's result are refused."""
    return differences(np.asarray(got).astype(expected.dtype), expected).size
