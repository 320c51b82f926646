import copy
import json
import math
import random

import pytest

from tests.kernels.packages import case, files, manifest, step, variant
from wgfarm_kernels.check import check_package
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.explain import explain
from wgfarm_kernels.jsonfile import MAX_DEPTH, parse_json
from wgfarm_kernels.manifest import parse_manifest
from wgfarm_kernels.package import Package


def parse(content):
    return parse_manifest(json.dumps(content).encode(), "m.json")


def with_pass(**keys):
    return manifest(variant(passes=[step(**keys)]))


def with_input(**port):
    return manifest(inputs={"x": {"dtype": "T"}, "z": port})


def group(index, *passes, count=2):
    return {"repeat": {"count": count, "index": index}, "passes": list(passes)}


def test_json_keeps_negative_zero_and_ignores_a_byte_order_mark():
    zero, other, plain = parse_json(b"\xef\xbb\xbf[-0,\r\n-0.5, 0]", "f")
    assert (math.copysign(1, zero), other, type(plain)) == (-1, -0.5, int)
    assert parse_json(b"[" * MAX_DEPTH + b"]" * MAX_DEPTH, "f")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n "a": 1,\n}', "f.json: line [23], column"),
        (b'{"a":\n NaN}', "line 2, column 2: NaN is not JSON"),
        (b'\n"\xff"', "line 2: the file is not UTF-8"),
        (b"[" * 65 + b"]" * 65, "nested more than 64"),
        (b"[" * 200_000, "nested more than 64"),
        (b"9" * 5000, "thousands of digits"),
        (b'"\\ud800"', "surrogate"),
        (b"", "line 1, column 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_json_is_refused_with_its_place(data, message):
    with pytest.raises(PackageError, match=message):
        parse_json(data, "f.json")


MATRIX = {"subgroupMatrixConfigs": [{"M": 8}]}
FIELD = {"name": "n", "type": "u32"}
PASS = "variants[0].passes[0]"


@pytest.mark.parametrize(
    ("content", "place", "cause"),
    [
        ([], "", "should be an object"),
        (manifest(constants={}), "constants", "unknown key"),
        (manifest(variants=[]), "variants", "empty"),
        (manifest(domain="Com"), "domain", "dotted domain"),
        (manifest(derive={"toString": 1}), "derive.toString", "Object.prototype"),
        (manifest(derive={"numel": 1}), "derive.numel", "built-in"),
        (manifest(derive={"T": 1}), "derive.T", "type variable"),
        (manifest(derive={"a b": 1}), "derive.a b", "not an identifier"),
        (manifest(derive={f"d{n}": 1 for n in range(2001)}), "derive", "2000"),
        (manifest(**{"$comment": 1}), "$comment", "string"),
        (manifest(tunables={"A": 4}), "tunables.A", "object"),
        (manifest(tunables={"A": {"default": [1]}}), "tunables.A.default", "string"),
        (manifest(typeConstraints={"T": ["float64"]}), "typeConstraints.T[0]", "float32"),
        (manifest(args={"x": {"kind": "u32"}}), "inputs.x", "an arg has the same name"),
        (manifest(args={"k": {"kind": "u32", "oneOf": ["a"]}}), "args.k", "oneOf"),
        (manifest(attributeConstraints={"a": {"required": True}}), "attributeConstraints.a", "no attribute"),
        (
            manifest(attributes={"a": {"default": 1}}, attributeConstraints={"a": {"values": [True]}}),
            "attributeConstraints.a",
            "lacks the default",
        ),
        (manifest(bindings={"spare": {"elementType": "f32"}}), "bindings.spare", "not a port"),
        (with_input(dtype="int64", storage="int32"), "inputs.z", "narrowing"),
        (with_input(dtype="float32", storage="int32"), "inputs.z", "storage"),
        (with_input(dtype="int8", layout="packed"), "inputs.z", "uint8"),
        (manifest(outputs={"y": {"dtype": "T"}, "x": {"dtype": "int8"}}), "outputs.x", "in-place"),
        (manifest(variant("_a")), "variants[0].id", "not an id"),
        (manifest(variant("valueOf")), "variants[0].id", "Object.prototype"),
        (manifest(variant("a"), variant("a")), "variants[1].id", "also called a"),
        (manifest(variant(priority=True)), "variants[0].priority", "number"),
        (manifest(variant(when=[])), "variants[0].when", "empty"),
        (manifest(variant(when=None)), "variants[0]", "when is null"),
        (manifest(variant(demoteWhen=[True])), "variants[0].demoteWhen[0]", "string"),
        (manifest(variant(supersededBy=["b"])), "variants[0]", "not a variant"),
        (manifest(variant("a", supersededBy=["b"]), variant("b")), "variants[0]", "does not outrank"),
        (manifest(variant(requires={"features": ["f16"]})), "variants[0].requires.features[0]", "shader-f16"),
        (manifest(requires={"limits": {"maxFoo": 1}}), "requires.limits.maxFoo", "not a WebGPU limit"),
        (manifest(variant(requires=MATRIX), requires=MATRIX), "variants[0]", "keep one"),
        (manifest(variant(intermediates=[{"id": "x", "dtype": "int32"}])), "variants[0]", "also a port"),
        (with_pass(description="x"), f"{PASS}.description", "unknown key"),
        (with_pass(dispatch={"y": 1}), f"{PASS}.dispatch", "a dispatch is"),
        (with_pass(dispatch={"x": -1}), f"{PASS}.dispatch.x", "0"),
        (with_pass(bindings=["x", "nope"]), PASS, "bindings[1]: nope is not"),
        (with_pass(bindings=["x", "x"]), PASS, "bound twice"),
        (with_pass(bindings=[{"scratch": "s", "elementType": "f32"}]), PASS, "not an intermediate"),
        (with_pass(bindings=[{"name": "p", "struct": [FIELD, FIELD]}]), PASS, "same name"),
        (with_pass(bindings=[{"arg": "x", "length": "n"}]), f"{PASS}.bindings[0].length", "$name"),
        (with_pass(viewAlias=[{"input": "y", "output": "x"}]), PASS, "viewAlias"),
        (manifest(variant(passes=[group("count", step())])), PASS, "cannot be called"),
        (manifest(variant(passes=[group("i", group("i", step()))])), PASS, "also has the index"),
        (manifest({"cases": [{"a": 1}], "variants": [variant("v{b}")]}), "variants[0]", "no value for {b}"),
        (manifest({"cases": [{"a": [1]}], "variants": [variant("v{a}")]}), "variants[0]", "whole string"),
        (manifest({"axes": {"a": [{"$key": "k"}]}, "variants": [variant()]}), "variants[0]", "two axes"),
        (
            manifest({"cases": [{"n": n} for n in range(2001)], "variants": [variant("v{n}")]}),
            "variants[0]",
            "more than 2,000",
        ),
        (
            manifest({"cases": [{"a": "x" * 10**5}], "variants": [variant(when=["{a} "] * 1000)]}),
            "variants[0]",
            "expand to more than",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_rule_of_the_official_loader_names_its_place(content, place, cause):
    with pytest.raises(PackageError) as caught:
        parse(content)
    assert (caught.value.file, caught.value.place) == ("m.json", place)
    assert cause in caught.value.cause


def test_what_the_official_loader_tolerates_loads():
    scratch = {"id": "s", "dtype": "int32", "shape": 4.0, "note": 1}
    unnamed = {"passes": [group("i", step(dispatch={"x": 1.0})) | {"note": 1}], "intermediates": [scratch]}
    content = manifest(
        variant(priority=-0.5), unnamed, onnx={}, derive={"$comment": "a", "a": {"$comment": "b"}}
    )
    loaded = parse(content | {"$schema": "s"})
    assert [entry.id for entry in loaded.ranked] == ["variant_1", "plain"]
    assert (loaded.op_id, loaded.derive) == ("ai.onnx.Neg", {"a": {}})


FAMILY = {
    "axes": {
        "width": [
            {"$key": "one", "n": 1, "guards": []},
            {"$key": "four", "n": 4, "guards": ["true", "1 < 2"]},
        ],
        "kind": [{"$key": "slow", "tag": "s", "rank": None}, {"$key": "fast", "tag": "f", "rank": 5}],
    },
    "exclude": [{"width": "one", "kind": "fast"}],
    "cases": [{"width": "four", "kind": "fast", "rank": 9}],
    "variants": [
        variant("v{n}{tag}", priority="{rank}", when=["{guards}", "{n} > 0"], derive={"{tag}": "{n}"})
    ],
}


def test_a_family_is_written_out_for_each_cell():
    loaded = parse(manifest(FAMILY))
    assert [(v.id, v.priority, v.when, v.derive) for v in loaded.variants] == [
        ("v1s", 0, ["1 > 0"], {"s": 1}),
        ("v4s", 0, ["true", "1 < 2", "4 > 0"], {"s": 4}),
        ("v4f", 9, ["true", "1 < 2", "4 > 0"], {"f": 4}),
    ]
    assert loaded.place("v4f") == "variants[0].variants[0] (case 2)"


JUNK = [
    None,
    True,
    0,
    -1,
    1.5,
    -0.0,
    1e308,
    10**400,
    "",
    "x",
    "$T",
    "$",
    "{n}",
    "1 / 0",
    "derive",
    "shapes",
    "../a",
]
JUNK += [
    [],
    [[]],
    ["x"],
    [None],
    {},
    {"default": None},
    {"repeat": {}},
    {"cases": []},
    "min",
    "é\0",
    "[1, 'a']",
]


def mutate(value, chance):
    """Replaces, deletes, copies or renames one part, anywhere."""
    parts, stack = [], [value]
    while stack:
        parent = stack.pop()
        for key in list(parent) if isinstance(parent, dict) else range(len(parent)):
            parts.append((parent, key))
            stack += [parent[key]] if isinstance(parent[key], dict | list) else []
    (parent, key), (donor, name) = chance.choice(parts), chance.choice(parts)
    action = chance.randrange(5)
    if action == 0:
        del parent[key]
    elif action == 1 and isinstance(parent, dict):
        parent[str(name)] = copy.deepcopy(donor[name])
    else:
        parent[key] = copy.deepcopy(donor[name] if action == 2 else chance.choice(JUNK))


def test_a_damaged_package_gives_a_report_or_a_package_error(monkeypatch):
    monkeypatch.setattr("wgfarm_kernels.workload.Workload.has_reference", lambda _: False)
    fields = [{"name": "k", "type": "f32", "default": 1}, {"name": "i", "type": "i32", "value": "repeat.i"}]
    rich = variant(
        "rich",
        priority=10,
        demoteWhen=["n > 500"],
        requires={"limits": {"maxBufferSize": 4}, "subgroupMinSize": 4, **MATRIX},
        tunables={"B": {"default": 2}},
        derive={"m": ["n", {"a": "tunables.B"}]},
        intermediates=[{"id": "s", "dtype": "uint32", "shape": "[n]", "zeroInit": True}],
        passes=[group("i", step(bindings=["s", "sized", {"name": "u", "struct": fields}]), count="attrs.a")],
    )
    content = manifest(
        rich,
        FAMILY,
        variant(supersededBy=["rich"], passes=[step(dispatch={"threads": "n", "workgroupSize": 64})]),
        derive={"n": "numel(shapes.x)"},
        args={"k": {"kind": "f32", "required": False}},
        attributes={"a": {"default": 2}},
        attributeConstraints={"a": {"values": [1, 2]}},
        bindings={"sized": {"arg": "x", "length": "$n"}},
    )
    sound = files(content, tests=[case(args={"k": 2}, tunables={"B": 1})], space={"WORKGROUP_SIZE": [32, 64]})
    profile = EXAMPLE_PROFILES["example-apple"]
    chance, loaded = random.Random(1), 0
    for _ in range(1500):
        name = chance.choice(["manifest.json"] * 7 + ["metadata.json", "test.json", "bench.json"])
        document = json.loads(sound[name])
        mutate(document, chance)
        try:
            package = Package.from_files(sound | {name: json.dumps(document).encode()}, "pkg")
            loaded += 1
            assert package.with_manifest(package.files["manifest.json"]).files
            json.dumps(check_package(package, {"apple": profile}).to_json())
            json.dumps([explain(package, each, profile) for each in package.cases], allow_nan=False)
        except PackageError as error:
            assert error.file and error.cause
    assert loaded > 200
