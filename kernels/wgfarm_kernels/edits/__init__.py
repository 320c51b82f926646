"""Changes to a manifest, as plain values."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from wgfarm_kernels.edits.draft import Draft
from wgfarm_kernels.edits.guard import Devices, Guard
from wgfarm_kernels.edits.kinds import (
    Copy,
    Demote,
    Edit,
    Exclude,
    SetDefaults,
    SetPriority,
    SetThreshold,
    Undemote,
)
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.jsonfile import decode
from wgfarm_kernels.jsontext import rewrite
from wgfarm_kernels.package import MANIFEST, Package

__all__ = [
    "Copy",
    "Demote",
    "Devices",
    "Edit",
    "Exclude",
    "Guard",
    "SetDefaults",
    "SetPriority",
    "SetThreshold",
    "Undemote",
    "apply_edits",
    "draft_of",
    "edit_from_json",
    "manifest_text",
]


def edit_from_json(data: Mapping[str, Any]) -> Edit:
    kinds = {kind.__name__: kind for kind in Edit.__subclasses__()}
    if data.get("kind") not in kinds:
        raise WgfarmError(f"an edit's kind must be one of {', '.join(kinds)}, not {data.get('kind')!r}")
    try:
        return TypeAdapter(kinds[data["kind"]]).validate_python(data)
    except ValidationError as error:
        first = error.errors()[0]
        raise WgfarmError(f"{data['kind']}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from error


def _source_text(package: Package) -> str:
    return decode(package.files[MANIFEST], package.path(MANIFEST))


def draft_of(package: Package, edits: Iterable[Edit] = ()) -> Draft:
    """The manifest's JSON after the edits, in order. Exclusions come last, so that no copy inherits one."""
    draft = Draft(json.loads(_source_text(package)), package.files)
    for edit in sorted(edits, key=lambda edit: isinstance(edit, Exclude)):
        edit.apply(draft)
    return draft


def manifest_text(package: Package, edits: Iterable[Edit]) -> str:
    """The edited manifest.json: the source's layout, and no byte order mark."""
    return rewrite(_source_text(package), draft_of(package, edits).json)


def apply_edits(package: Package, edits: Iterable[Edit]) -> Package:
    return package.with_manifest(manifest_text(package, edits).encode())
