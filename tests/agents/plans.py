"""Small plans and cases, written by hand."""

import struct
import uuid

import numpy as np

from wgfarm_kernels.casedata import CaseData, Expected
from wgfarm_kernels.plan import Binding, Buffer, Pass, Plan

COUNT = 1000
DOUBLE = "y[i] = 2.0 * x[i];"
NEVER_ENDS = "var v = 1u; while (v != 0u) { v = (v * v + n) | 1u; y[i] = f32(v); }"


def step(body, head="", count=COUNT, size=64, scratch=False, parameter=""):
    """A pass over `x`, `y` and `t`, if `scratch`, in which each `i` below `n` runs `body`."""
    wgsl = f"""{head}
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read_write> y: array<f32>;
        @group(0) @binding(2) var<uniform> sizes: vec4<u32>;
        {"@group(0) @binding(3) var<storage, read_write> t: array<f32>;" if scratch else ""}
        @compute @workgroup_size({size})
        fn main(@builtin(global_invocation_id) id: vec3<u32>, {parameter}) {{
          let i = id.x;
          let n = sizes.x;
          if (i < n) {{ {body} }}
        }}"""
    bindings = (
        Binding("read-only-storage", "x"),
        Binding("storage", "y"),
        Binding("uniform", uniform=struct.pack("<4I", count, 0, 0, 0)),
        *([Binding("storage", "#0")] if scratch else []),
    )
    return Pass(wgsl, bindings, (-(-count // size), 1, 1))


def plan(*bodies, count=COUNT, scratch=None, role="output", **options):
    """One pass for each body. `scratch` is the `Buffer` behind `t`."""
    buffers = (Buffer("x", "input", 4 * count), Buffer("y", role, 4 * count), *([scratch] if scratch else []))
    return Plan(buffers, tuple(step(body, count=count, scratch=bool(scratch), **options) for body in bodies))


def busy(rounds, **options):
    """A right plan whose time grows with `rounds`."""
    loop = f"var v = i; for (var k = 0u; k < {rounds}u; k++) {{ v = (v * v + n) ^ (v >> 3u); }}"
    return plan(f"{loop} y[i] = select(2.0 * x[i], 0.0, v == 77u && x[i] < 0.0);", **options)


def case(inputs, expected):
    return CaseData(uuid.uuid4().hex, inputs, expected)


def doubling(count=COUNT, known=True):
    x = np.arange(1, count + 1, dtype=np.float32)
    return case({"x": x}, {"y": Expected("float32", count, 2 * x if known else None, atol=1e-6)})
