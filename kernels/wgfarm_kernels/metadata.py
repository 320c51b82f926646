"""`metadata.json`: its rules, whether it matches the files beside it, and bringing it up to date."""

import base64
import codecs
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.jsonfile import parse_json
from wgfarm_kernels.jsontext import rewrite
from wgfarm_kernels.manifest import MAX_MANIFEST_BYTES, Manifest, parse_manifest
from wgfarm_kernels.schema import JAVASCRIPT_NAMES, Model
from wgfarm_kernels.schema.validation import validated
from wgfarm_kernels.templates import Templates, is_template

METADATA = "metadata.json"
SPEC = "2.1"

_FILE_NAME = re.compile(r"[\w.-]+(/[\w.-]+)*", re.ASCII)
_NAME_RULE = "a file's name is relative, made of A-Za-z0-9._- and /, without .."


class _Backend(Model, extra="ignore"):
    type: Literal["webgpu"]


class _Digest(Model, extra="ignore"):
    algorithm: Literal["sha256"]
    files: dict[str, str]


class _WebGpu(Model, extra="ignore"):
    manifest_spec: str | float
    variants: dict[str, list[str]] | None = None


class Metadata(Model, extra="ignore"):
    name: str = ""
    backend: _Backend
    webgpu: _WebGpu
    digest: _Digest


def parse_metadata(data: bytes, file: str = METADATA) -> Metadata:
    """Refuses what no refresh could mend: another backend, spec or hash, or a name outside the package."""
    metadata = validated(Metadata, parse_json(data, file, MAX_MANIFEST_BYTES), file)
    if str(metadata.webgpu.manifest_spec) != SPEC:
        cause = f"spec {metadata.webgpu.manifest_spec} is not supported; wgfarm reads {SPEC}"
        raise PackageError(file, "webgpu.manifestSpec", cause)
    for name in metadata.digest.files:
        if not _is_listable(name):
            raise PackageError(file, f"digest.files.{name}", _NAME_RULE)
    return metadata


def digest(data: bytes) -> str:
    """The runtime hashes a file's decoded text, so a byte order mark does not count."""
    return base64.b64encode(hashlib.sha256(data.removeprefix(codecs.BOM_UTF8)).digest()).decode()


def stale_entries(files: Mapping[str, bytes], manifest: Manifest, file: str) -> Iterator[PackageError]:
    """Where the metadata disagrees with the other files. A listed file that is absent cannot be judged."""
    if METADATA not in files:
        yield PackageError(file, "", "the file is missing")
        return
    metadata = parse_metadata(files[METADATA], file)
    digests, listed = metadata.digest.files, metadata.webgpu.variants or {}
    needed = _needed_templates(manifest, Templates(files))
    if metadata.name != manifest.op_id:
        yield PackageError(file, "name", f"{metadata.name!r} is not the manifest's op id, {manifest.op_id}")
    for name in sorted(digests.keys() & files.keys()):
        if digests[name] != digest(files[name]):
            yield PackageError(file, f"digest.files.{name}", "the digest does not match the file")
    for name in sorted({"manifest.json"}.union(*needed.values()) - digests.keys()):
        yield PackageError(
            file, "digest.files", f"{name} is not listed" if _is_listable(name) else _NAME_RULE
        )
    for variant, names in listed.items():
        if variant not in needed:
            yield PackageError(file, f"webgpu.variants.{variant}", "the manifest has no such variant")
        for name in names:
            if name not in needed.get(variant, ()) and not (name in digests and is_template(name)):
                yield PackageError(
                    file, f"webgpu.variants.{variant}", f"{name} is not a template in digest.files"
                )
    for variant, names in needed.items():
        if missing := [name for name in names if name not in listed.get(variant, ())]:
            yield PackageError(file, f"webgpu.variants.{variant}", f"does not list {', '.join(missing)}")


def refreshed(files: Mapping[str, bytes]) -> bytes:
    """`metadata.json` with its name, digests and `webgpu.variants` up to date, in the layout that it has."""
    manifest = parse_manifest(files["manifest.json"])
    old = files.get(METADATA) or _blank(manifest)
    metadata = parse_metadata(old)
    current = {name: digest(data) for name, data in files.items() if name != METADATA and _is_listable(name)}
    digests = metadata.digest.files | current
    if len(digests) > len(metadata.digest.files):
        digests = dict(sorted(digests.items()))

    listed = metadata.webgpu.variants or {}
    variants = {}
    for variant, names in _needed_templates(manifest, Templates(files)).items():
        have = listed.get(variant, [])
        sound = set(names) <= set(have) <= {*names, *filter(is_template, digests)}
        variants[variant] = have if sound else names

    value = parse_json(old, METADATA)
    value["name"] = manifest.op_id
    value["digest"]["files"] = digests
    value["webgpu"]["variants"] = listed | variants if listed.keys() == variants.keys() else variants
    if METADATA not in files:
        return (json.dumps(value, indent=2) + "\n").encode()
    return rewrite(old.decode(), value).encode()


def _blank(manifest: Manifest) -> bytes:
    blank: dict[str, Any] = {
        "name": manifest.op_id,
        "version": 1,
        "backend": {"type": "webgpu"},
        "digest": {"algorithm": "sha256", "files": {}},
        "webgpu": {"manifestSpec": SPEC},
    }
    return json.dumps(blank).encode()


def _needed_templates(manifest: Manifest, templates: Templates) -> dict[str, list[str]]:
    return {
        variant.id: sorted({name for shader in variant.shaders for name in templates.source(shader).files})
        for variant in manifest.variants
    }


def _is_listable(name: str) -> bool:
    return (
        bool(_FILE_NAME.fullmatch(name)) and ".." not in name and JAVASCRIPT_NAMES.isdisjoint(name.split("/"))
    )
