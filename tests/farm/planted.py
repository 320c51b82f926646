"""A package for `y = -x` whose variants are slow, fast or faulty on purpose."""

import json

from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package

TEMPLATE = """{{ env.wgsl.resourceDeclarations }}

@compute @workgroup_size({{ tunables.WORKGROUP_SIZE }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  let i = id.x;
  if (i >= params.count) { return; }
  var value = x[i];
{% if kind == "slow" %}
  var waste = value;
  for (var round = 0u; round < params.rounds; round++) { waste = sin(waste) + 0.5; }
  if (waste > 100.0) { value = waste; }
{% elif kind == "lazy" %}
  if (i >= 1024u) { return; }
{% elif kind == "garbled" %}
  value = no_such_function(value);
{% elif kind == "endless" %}
  // Software drivers cap a loop's rounds, so this one is also dispatched 65,535 squared times.
  for (var round = 0u; params.rounds > 0u; round++) { value = sin(value); if (value > 2.0) { break; } }
{% endif %}
  y[i] = -value;
}
"""


def variant(kind, priority=0, **more):
    fields = {"count": "numel(shapes.x)", "rounds": "100"}
    params = {"name": "params", "struct": [{"name": k, "type": "u32", "value": v} for k, v in fields.items()]}
    dispatch = {"x": "ceilDiv(numel(shapes.x), tunables.WORKGROUP_SIZE)"}
    if kind == "endless":
        dispatch |= {"y": 65535, "z": 65535}
    shader = {"shader": "neg.wgsl.jinja", "bindings": ["x", "y", params], "dispatch": dispatch}
    return {
        "id": kind,
        "priority": priority,
        "derive": {"kind": json.dumps(kind)},
        "passes": [shader],
        **more,
    }


def case(name, count, **more):
    tensor = {"dtype": "float32", "shape": [count]}
    data = {"data": {"kind": "linspace", "start": 1, "end": 2}}
    return {"name": name, "inputs": {"x": tensor | data}, "outputs": {"y": dict(tensor)}, **more}


def files(variants=None, tests=None, benches=None, space=None, template=TEMPLATE, name="Neg"):
    documents = {
        "manifest.json": {
            "name": name,
            "sinceVersion": 13,
            "inputs": {"x": {"onnx": "X", "dtype": "float32"}},
            "outputs": {"y": {"onnx": "Y", "dtype": "float32", "shape": "shapes.x"}},
            "tunables": {"WORKGROUP_SIZE": {"default": 64}, "UNREAD": {"default": 1}},
            "variants": variants or [variant("slow", 20), variant("fast", 10)],
        },
        "test.json": {"cases": [case("small", 100)] if tests is None else tests},
        "bench.json": {
            "tunableSpace": space or {},
            "cases": [case("large", 20_000, preset="quick")] if benches is None else benches,
        },
    }
    made = {file: json.dumps(document, indent=2).encode() + b"\n" for file, document in documents.items()}
    made["neg.wgsl.jinja"] = template.encode()
    return made | {"metadata.json": refreshed(made)}


def package(**parts):
    return Package.from_files(files(**parts), "planted")


def write(folder, **parts):
    build = folder / "build" / "webgpu"
    build.mkdir(parents=True, exist_ok=True)
    for name, data in files(**parts).items():
        (build / name).write_bytes(data)
    return folder
