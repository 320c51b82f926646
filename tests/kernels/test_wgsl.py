import ast

import pytest

from tests.kernels.packages import case, manifest, package, tensor
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.planning.wgsl import finish
from wgfarm_kernels.profile import Profile


@pytest.mark.parametrize(
    ("code", "added"),
    [
        ("var x: vec4<f16>;", ["f16"]),
        ("let a = 1.5h;", ["f16"]),
        ("let a = 0x1p-2h + .5e1h;", ["f16"]),
        ("let a1h = b.0h + myf16;", []),
        ("// f16\n/* /* f16 */ subgroupAdd(1) */", []),
        ("// /*\nf16", ["f16"]),
        ("enable subgroups, f16;\nf16 subgroupAdd(1)", []),
        ("// enable f16;\nquadSwapX (1h)", ["f16", "subgroups"]),
        ("subgroupMatrixLoad(a) subgroupAdd", []),
        ("@subgroup_size(32) fn f(@builtin( num_subgroups ) n: u32)", ["subgroups", "subgroup_size_control"]),
    ],
)
def test_enable_lines_are_added_for_what_the_code_uses(code, added):
    assert finish(code).wgsl == "".join(f"enable {name};\n" for name in added) + code


@pytest.mark.parametrize(
    ("module", "size", "want"),
    [
        ("", "8, 4u, 2,", (8, 4, 2, 64)),
        ("const W: u32 = H * 4u; const H = 1 << 4;", "W, min(H, 9)", (64, 9, 1, 576)),
        ("fn f() { const W = 999; } const W = u32(0x10);", "W", (16, 1, 1, 16)),
        ("const A = B; const B = A; const F = 2.5;", "A, u32(F * 400), 3", (1, 1, 3, 3)),
        ("@compute @workgroup_size(999) fn other() {}", "1 << 1, 2", (2, 2, 1, 4)),
    ],
)
def test_the_workgroup_size_is_read_where_it_is_plain(module, size, want):
    needs = finish(
        f"{module}\n@compute @workgroup_size({size})\nfn main(@builtin(x) i: vec3<u32>) {{}}"
    ).needs
    assert tuple(needs.values())[:4] == want


@pytest.mark.parametrize(
    ("kind", "body", "want"),
    [
        ("array<f32, N * 2>", "t[0] = 1;", 80),
        ("array<array<vec3f, N>, 2u>", "helper();", 320),
        ("array<Pair, N>", "helper();", 320),
        ("array<mat2x2<f16>, N>", "helper();", 80),
        ("atomic<u32>", "helper();", 16),
        ("array<Half, N>", "helper();", 32),
        ("array<f32, N>", "p.t = 1;", 0),
        ("array<f32, N>", "let t = 1; f(t);", 0),
        ("array<f32, countOneBits(7)>", "helper();", 0),
    ],
)
def test_workgroup_memory_counts_only_what_main_reaches(kind, body, want):
    code = f"""const N = 10; alias Half = f16; struct Pair {{ a: f32, b: vec4<f32>, }};
        var<workgroup> t: {kind};
        fn helper() {{ if (true) {{ _ = t; }} }}
        @compute @workgroup_size(1) fn main() {{ {body} }}"""
    assert finish(code).needs["maxComputeWorkgroupStorageSize"] == want


@pytest.mark.parametrize(
    ("body", "allowed"),
    [
        ("y[i * 2] = x[a[i] + 1];", True),
        ("let v: vec2<u32> = x[i]; y[i] = select(v, x[0], i > 1);", True),
        ("y[i] = x[i] + x[i];", False),
        ("let v = (x[i]); let w = v; z = w.x;", False),
        ("y[i] = max(x[i], b);", False),
    ],
)
def test_a_shader_may_only_move_int64_elements(body, allowed):
    test = case(inputs={"x": tensor(2, dtype="int64")}, outputs={"y": tensor(2, dtype="int64")})
    built = package(manifest(typeConstraints={"T": ["int64"]}), {"neg.wgsl.jinja": body}, [test])
    found = Planner(built).select(built.cases[0], Profile())
    assert (found.plan is not None, "int64" in found.problem) == (allowed, not allowed)


def test_a_constant_that_cannot_be_read_is_parsed_once(monkeypatch):
    parsed, parse = [], ast.parse
    monkeypatch.setattr(ast, "parse", lambda text, **keys: parsed.append(text) or parse(text, **keys))
    chain = "".join(f"const c{n} = c{n + 1} + 1;" for n in range(50))
    arrays = "".join(f"var<workgroup> a{n}: array<f32, c0 + {n}>;" for n in range(50))
    uses = "".join(f"a{n}[0] = 0;" for n in range(50))
    assert finish(f"{chain}{arrays}fn main() {{ {uses} }}").needs["maxComputeWorkgroupStorageSize"] == 0
    assert len(parsed) == 100
