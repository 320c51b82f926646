"""What a candidate's plan holds, when it has none, and the limits on making it."""

import json
import math
import struct
import tracemalloc

import pytest

from tests.kernels.packages import case, manifest, package, step, tensor, variant
from tests.kernels.planning import APPLE, DEFAULTS, candidates, one_pass, printing, selected
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.plan import Buffer
from wgfarm_kernels.planner import Planner


def test_ports_take_their_storage_and_role():
    inputs = {
        "x": {"dtype": "T"},
        "bytes": {"dtype": "uint8", "layout": "packed"},
        "index": {"dtype": "I", "storage": "int32", "narrowing": "checked"},
        "cache": {"dtype": "int8"},
        "absent": {"dtype": "T", "optional": True},
    }
    content = manifest(
        inputs=inputs,
        outputs={"y": {"dtype": "T"}, "cache": {"dtype": "int8", "optional": True}},
        typeConstraints={"T": ["float16"], "I": ["int64"]},
    )
    test = case(shape=[3], dtype="float16")
    test["inputs"] |= {"bytes": tensor(9, dtype="uint8"), "index": tensor(0, dtype="int32")}
    test["inputs"] |= {"cache": tensor(5, dtype="int8")}
    text = "{{ [dtypes.I, logicalDtypes.I, tensorDtypes.index, tensorDtypes.cache, present.absent] | join(' ') }}"
    plan = selected(content, APPLE, test, templates={"neg.wgsl.jinja": text}).plan
    assert plan.passes[0].wgsl == "i32 int64 int32 int8 false"
    assert [(b.name, b.role, b.size) for b in plan.buffers] == [
        ("x", "input", 8),
        ("bytes", "input", 12),
        ("index", "input", 4),
        ("cache", "inout", 20),
        ("y", "output", 8),
    ]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"inputs": {}}, "the input x is required"),
        ({"outputs": {"y": tensor(1), "Y": tensor(1)}}, "Y is not an output"),
        ({"outputs": {"y": tensor(100, dtype="float16")}}, "both are T"),
        ({"dtype": "int32"}, "the manifest allows float32, float16"),
        ({"attrs": {"mode": 0.1, "other": 1}}, "no attribute other"),
        ({"attrs": {}}, "attribute mode is required"),
        ({"attrs": {"mode": 0.2}}, "not one of"),
        ({"args": {}}, "arg k is required"),
        ({"args": {"k": -1}}, "wants u32"),
        ({"args": {"k": True}}, "wants u32"),
    ],
)
def test_a_call_that_the_runtime_refuses_is_an_error(keys, cause):
    content = manifest(
        args={"k": {"kind": "u32"}},
        attributes={"mode": {}},
        attributeConstraints={"mode": {"required": True, "values": [0.1]}},
    )
    sound = {"attrs": {"mode": 0.10000000149}, "args": {"k": 1.0}}
    assert selected(content, test=case(**sound)).plan
    with pytest.raises(PackageError, match=f"test.json: .*small.*{cause}"):
        candidates(content, test=case(**sound | keys))


def test_declarations_and_uniform_bytes_are_the_runtimes():
    fields = [
        {"name": "k", "type": "u32", "default": 9},
        {"name": "_pad0", "type": "i32", "value": "-3"},
        {"name": "huge", "type": "f32", "value": "pow(10, 39)"},
        {"name": "zero", "type": "f32", "value": "-0"},
        {"name": "spare", "type": "u32", "internal": True},
    ]
    bindings = ["wide", {"arg": "x", "name": "head", "length": "$two"}, "y", {"name": "p", "struct": fields}]
    keys = {
        "args": {"k": {"kind": "u32"}},
        "derive": {"two": 2, "vector": '"vec4<" ~ dtypes.T ~ ">"'},
        "bindings": {"wide": {"arg": "x", "elementType": "$vector"}},
    }
    templates = {"neg.wgsl.jinja": "{{ env.wgsl.resourceDeclarations }}"}
    (only,) = selected(
        one_pass(keys, bindings=bindings), test=case(args={"k": 7}), templates=templates
    ).plan.passes
    assert only.wgsl.splitlines() == [
        "struct Params { k: u32, _pad0: i32, huge: f32, zero: f32, spare: u32,"
        " _pad1: u32, _pad2: u32, _pad3: u32 };",
        "@group(0) @binding(0) var<storage, read> wide: array<vec4<f32>>;",
        "@group(0) @binding(1) var<storage, read> head: array<f32, 2u>;",
        "@group(0) @binding(2) var<storage, read_write> y: array<f32>;",
        "@group(0) @binding(3) var<uniform> p: Params;",
    ]
    assert [b.buffer for b in only.bindings] == ["x", "x", "y", ""]
    assert only.bindings[3].uniform == struct.pack("<Iiff16x", 7, -3, math.inf, -0.0)


def uniform(kind, name="p", **keys):
    return {"name": name, "struct": [{"name": "n", "type": kind} | keys]}


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"dispatch": {"x": "3 / 2"}}, "dispatch.x `3 / 2`: 1.5 is not a whole"),
        ({"dispatch": {"x": "true"}}, "not a whole"),
        ({"bindings": ["y", uniform("u32", value="-1")]}, "-1 does not fit a u32"),
        ({"bindings": ["y", uniform("i32", value="0.5")]}, "does not fit"),
        ({"bindings": ["y", uniform("f32", value="0 / 0")]}, "not a finite number"),
        ({"bindings": ["y", uniform("u32", value="true")]}, "not a finite number"),
        ({"bindings": ["y", uniform("u32")]}, "has no value"),
        ({"bindings": [uniform("u32", value=1), uniform("f32", "q", value=1)]}, "structName"),
        ({"bindings": [{"arg": "y", "length": 26, "elementType": "vec4<f32>"}]}, "needs 416 bytes"),
        ({"bindings": [{"arg": "y", "elementType": "$nope"}]}, "$nope"),
        ({"bindings": ["x", {"arg": "x", "name": "again", "buffer": "storage"}]}, "share a buffer"),
        ({"bindings": ["y", "z"]}, "the call has no z"),
        ({"profile": {"label": "nope"}}, "unknown name"),
        ({"shader": "gone.wgsl.jinja"}, "gone.wgsl.jinja: the template is missing"),
    ],
)
def test_a_selected_variant_that_cannot_be_planned_stays_selected(keys, problem):
    inputs = {"x": {"dtype": "T"}, "z": {"dtype": "T", "optional": True}}
    found = selected(manifest(variant("bad", passes=[step(**keys)]), variant("good"), inputs=inputs))
    assert (found.variant, found.plan, found.over_limit) == ("bad", None, False)
    assert problem in found.problem


def test_short_dispatches_fold_and_a_zero_axis_skips_the_pass_and_its_intermediates():
    passes = [
        step(bindings=["idle", uniform("u32", value="-1")], dispatch={"x": 5, "z": 0}),
        step(bindings=["x", "sum"], dispatch={"threads": "70000 * 8", "workgroupSize": 8}, submitAfter=True),
        step(dispatch={"workgroups": 3}),
    ]
    scratch = [
        {"id": "idle", "dtype": "float32", "shape": "[1]"},
        {"id": "sum", "dtype": "float16", "shape": ["ranks.x", 3], "zeroInit": True},
    ]
    plan = selected(manifest(variant(passes=passes, intermediates=scratch)), APPLE).plan
    assert [(p.workgroups, p.submit_after) for p in plan.passes] == [
        ((65535, 2, 1), True),
        ((3, 1, 1), False),
    ]
    assert plan.buffers[2:] == (Buffer("#0", "scratch", 8, zero_init=True),)


def test_empty_outputs_run_nothing_but_are_still_rendered():
    content, empty = one_pass(dispatch={"x": "1 / 0"}), case(shape=[2, 0])
    assert selected(content, test=empty).plan.passes == ()
    assert "stop" in printing("{{ raise_exception('stop') }}", content=content, test=empty)


def test_a_view_alias_of_one_buffer_skips_the_pass():
    alias = {"viewAlias": [{"input": "x", "output": "y"}]}
    same = step(bindings=[{"name": "x", "arg": "y", "buffer": "read-only-storage"}, "y"], **alias)
    assert len(selected(manifest(variant(passes=[same, step(**alias)]))).plan.passes) == 1


def repeated(count, index, *passes):
    return {"repeat": {"count": count, "index": index}, "passes": list(passes)}


def test_repeat_groups_nest_and_give_each_iteration_its_uniforms():
    inner = step(bindings=["y", uniform("u32", value="repeat.i * 100 + repeat.index * 10 + repeat.i_count")])
    passes = selected(
        manifest(variant(passes=[repeated(3, "i", repeated("repeat.i", "j", inner))]))
    ).plan.passes
    assert [p.bindings[1].uniform[0] for p in passes] == [103, 203, 213]
    assert passes[0].wgsl is passes[2].wgsl


@pytest.mark.parametrize(
    ("passes", "problem"),
    [
        ([repeated(0, "i", step())], "no pass at all"),
        ([repeated(65536, "i", step())], "from 0 to 65535"),
        ([repeated(65535, "i", repeated(65535, "j", step()))], "more than 131072 passes"),
        ([step(id="a"), step(id="a")], "same id"),
    ],
)
def test_the_number_of_passes_is_bounded(passes, problem):
    assert problem in selected(manifest(variant(passes=passes))).problem


def test_a_package_cannot_hold_the_planner_or_fill_memory(monkeypatch):
    doubling = {"d0": "[1]"} | {f"d{n}": [f"d{n - 1}"] * 2 for n in range(1, 60)}
    with pytest.raises(PackageError, match=r"derive\.d1\d "):
        candidates(manifest(derive=doubling))
    wide = {f"T{n}": list(range(10)) for n in range(400)}
    with pytest.raises(PackageError, match="more than 20,000 candidates"):
        candidates(
            manifest(variant(derive={"all": "tunables"}, tunables={n: {"default": 0} for n in wide})),
            space=wide,
        )
    monkeypatch.setattr("wgfarm_kernels.planning.clock.SECONDS", 0.05)
    idle = repeated(65535, "i", repeated(65535, "j", repeated(0, "k", step())))
    with pytest.raises(PackageError, match="planning it takes more than"):
        candidates(manifest(variant(passes=[idle])))


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ({"passes": [step(dispatch={"x": 1, "y": 65536})]}, "maxComputeWorkgroupsPerDimension of 65536"),
        ({"tunables": {"WORKGROUP_SIZE": {"default": 512}}}, "maxComputeWorkgroupSizeX of 512"),
        (
            {
                "intermediates": [{"id": "s", "dtype": "int8", "shape": 50 << 20}],
                "passes": [step(bindings=["s"])],
            },
            f"maxStorageBufferBindingSize of {200 << 20}",
        ),
    ],
)
def test_a_plan_beyond_the_device_is_over_limit(keys, limit):
    found = selected(manifest(variant(**keys)))
    assert (found.plan, found.over_limit) == (None, True)
    assert limit in found.problem


def test_a_shader_that_needs_a_missing_feature_has_no_plan():
    unguarded = selected(None, templates={"neg.wgsl.jinja": "subgroupAdd(1)"})
    assert (unguarded.plan, unguarded.over_limit) == (None, False)
    assert selected(None, test=case(dtype="float16")).over_limit


def test_skipped_cases_say_why():
    big = {"name": "big", "inputs": {"x": tensor(50 << 20)}, "outputs": {"y": tensor(50 << 20)}}
    built = package(
        tests=[case(), case("half", dtype="float16"), case("r", requires={"features": ["subgroups"]}), big]
    )
    planner = Planner(built)
    assert [planner.skip_reason(each, DEFAULTS) for each in built.cases] == [
        None,
        "needs the feature shader-f16",
        "needs the feature subgroups",
        f"x takes {200 << 20} bytes, and the device's maxStorageBufferBindingSize is {128 << 20}",
    ]
    assert not any(planner.skip_reason(each, APPLE) for each in built.cases)


def test_includes_are_text_with_shared_variables():
    more = {
        "lib/a.wgsl.jinja": '{% set n = 2 %}a{% include "./b.wgsl" %}\r\n',
        "lib/b.wgsl": "\ufeffb",
    }
    text = "top\r\n  {% include \"lib/a.wgsl.jinja\" %}\r\n{{ n }} {% include 'lib/b.wgsl' %}."
    assert printing(text, more=more) == "top\nab\n2 b."


@pytest.mark.parametrize(
    ("path", "problem"),
    [
        ("../x.wgsl", "outside the package"),
        ("/etc/passwd", "not a .wgsl"),
        ("neg.wgsl.jinja", "circle"),
        ("t0.wgsl", "longer than"),
    ],
)
def test_an_include_cannot_escape_loop_or_explode(path, problem):
    bomb = {f"t{n}.wgsl": f'{{% include "t{n + 1}.wgsl" %}}' * 9 for n in range(20)} | {"t20.wgsl": "x"}
    assert problem in printing(f'{{% include "{path}" %}}', more=bomb)


def test_an_edited_manifest_shares_the_plans_that_it_leaves_alone():
    before = package(manifest(variant("a")))
    after = before.with_manifest(json.dumps(manifest(variant("a"), variant("copy", priority=1))).encode())
    old, new = (Planner(each).select(each.cases[0], DEFAULTS) for each in (before, after))
    assert (old.variant, new.variant) == ("a", "copy")
    assert new.plan is old.plan
    assert after.warnings == [] and after.revision != before.revision


def test_an_attribute_that_is_nested_too_deeply_names_its_case():
    deep = json.loads("[" * 50 + "]" * 50)
    pkg = package(manifest(attributes={"a": {}}), tests=[case(attrs={"a": deep})])
    with pytest.raises(PackageError, match=r"test\.json.*small.*nested"):
        Planner(pkg).select(pkg.cases[0], DEFAULTS)


def test_a_huge_value_is_not_kept_again_for_each_case_variant_and_point():
    huge = "x" * 500_000
    content = manifest(
        *(variant(f"v{n}", derive={"n": n}) for n in range(30)), attributes={"a": {"default": huge}}
    )
    content["inputs"]["x"]["description"] = huge
    content["tunables"]["NOTE"] = {"default": huge}
    pkg = package(content, tests=[case(f"c{n}", [n + 1]) for n in range(30)])
    planner = Planner(pkg)
    tracemalloc.start()
    try:
        assert all(
            planner.candidate(each, DEFAULTS, f"v{n}", {"WORKGROUP_SIZE": n + 1}).plan
            for n, each in enumerate(pkg.cases)
        )
        kept = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert kept < 10 * len(huge)
