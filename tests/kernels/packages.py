"""Small packages for tests, in memory or on disk. The default is a working float32 `Neg`."""

import json
from pathlib import Path

from wgfarm_kernels.manifest import parse_manifest
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package
from wgfarm_kernels.schema import PassEntry, walk_steps

NEG = """{{ env.wgsl.resourceDeclarations }}
@compute @workgroup_size({{ tunables.WORKGROUP_SIZE }})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x < params.count) { y[id.x] = -x[id.x]; }
}
"""


def step(**keys):
    """A pass over `x` and `y` with one invocation for each element."""
    params = {"name": "params", "struct": [{"name": "count", "type": "u32", "value": "numel(shapes.y)"}]}
    dispatch = {"x": "ceilDiv(numel(shapes.y), tunables.WORKGROUP_SIZE)"}
    return {"shader": "neg.wgsl.jinja", "bindings": ["x", "y", params], "dispatch": dispatch} | keys


def variant(id="plain", shader="neg.wgsl.jinja", **keys):
    return {"id": id, "passes": [step(shader=shader)]} | keys


def manifest(*variants, **keys):
    return {
        "name": "Neg",
        "sinceVersion": 13,
        "inputs": {"x": {"onnx": "X", "dtype": "T"}},
        "outputs": {"y": {"onnx": "Y", "dtype": "T", "shape": "shapes.x"}},
        "typeConstraints": {"T": ["float32", "float16"]},
        "tunables": {"WORKGROUP_SIZE": {"default": 64}},
        "variants": list(variants) or [variant()],
    } | keys


def tensor(*shape, dtype="float32", **keys):
    return {"dtype": dtype, "shape": list(shape)} | keys


def case(name="small", shape=(100,), dtype="float32", **keys):
    """For `test.json` or `bench.json`."""
    x = tensor(*shape, dtype=dtype, data={"kind": "linspace", "start": -2, "end": 3})
    return {"name": name, "inputs": {"x": x}, "outputs": {"y": tensor(*shape, dtype=dtype)}} | keys


def files(content=None, templates=None, tests=None, benches=(), space=None):
    """A package's files, with fresh metadata. `content` is the manifest; `templates` are added to Neg's."""
    documents = {
        "manifest.json": manifest() if content is None else content,
        "test.json": {"cases": [case()] if tests is None else list(tests)},
        "bench.json": {"tunableSpace": space or {}, "cases": list(benches)},
    }
    result = {name: (json.dumps(value, indent=2) + "\n").encode() for name, value in documents.items()}
    result |= {name: text.encode() for name, text in ({"neg.wgsl.jinja": NEG} | (templates or {})).items()}
    return result | {"metadata.json": refreshed(result)}


def package(*args, **kwargs):
    """Takes what `files` takes."""
    return Package.from_files(files(*args, **kwargs), "pkg")


def write(root, package_files):
    """Lays the files out under `root/build/webgpu`, and returns `root`."""
    for name, data in package_files.items():
        path = Path(root, "build", "webgpu", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return Path(root)


def stand_in_templates(manifest_bytes):
    """For a manifest without its templates: each prints its declarations and the derives of its passes."""
    derives = {}
    for entry in parse_manifest(manifest_bytes).variants:
        for _, item in walk_steps(entry.passes):
            if isinstance(item, PassEntry):
                derives.setdefault(item.shader, {}).update(entry.derive | item.derive)
    head = "{{ env.wgsl.resourceDeclarations }}\n"
    return {
        shader: (head + "".join(f"// {name} = {{{{ {name} }}}}\n" for name in names)).encode()
        for shader, names in derives.items()
    }
