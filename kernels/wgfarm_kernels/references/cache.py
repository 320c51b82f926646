"""Expectations on disk. Any fault of the cache only means that a reference is computed again."""

import json
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from wgfarm_kernels.casedata import Expected
from wgfarm_kernels.folders import cache_dir

MAX_BYTES = 2 << 30
_ARRAYS = ("values", "slack")


def _path(key: str) -> Path:
    return cache_dir() / "references" / f"{key}.npz"


def _size(expected: Mapping[str, Expected]) -> int:
    return sum(array.nbytes for e in expected.values() for array in (e.values, e.slack) if array is not None)


def is_worth_keeping(expected: Mapping[str, Expected], seconds: float) -> bool:
    """Whether computing took several times as long as writing and reading would."""
    return seconds > 0.05 + _size(expected) / 100e6


def load(key: str) -> dict[str, Expected] | None:
    """Each member of the archive has a checksum, so a damaged entry fails to load."""
    try:
        with _path(key).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            ports = json.loads(archive["fields"].item())[key]
            expected = {
                port: Expected(**fields | {name: archive[fields[name]] for name in _ARRAYS if fields[name]})
                for port, fields in ports.items()
            }
    except Exception:
        return None
    with suppress(OSError):
        os.utime(_path(key))
    return expected


def store(key: str, expected: Mapping[str, Expected]) -> None:
    if _size(expected) > MAX_BYTES // 4:
        return
    arrays: dict[str, Any] = {}
    ports = {}
    for index, (port, entry) in enumerate(expected.items()):
        members = {name: f"{name}{index}" for name in _ARRAYS if getattr(entry, name) is not None}
        arrays |= {member: getattr(entry, name) for name, member in members.items()}
        ports[port] = vars(entry) | members
    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _evict(path.parent, MAX_BYTES - _size(expected))
        handle, name = tempfile.mkstemp(".part", dir=path.parent)
        try:
            with os.fdopen(handle, "wb") as file:
                np.savez(file, fields=json.dumps({key: ports}), **arrays)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)


def _evict(folder: Path, room: int) -> None:
    """Removes the files used longest ago, among them any that a killed process left half written."""
    files = []
    for entry in os.scandir(folder):
        with suppress(OSError):
            files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for _, size, name in sorted(files, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                Path(name).unlink()
