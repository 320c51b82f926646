"""A package in memory: its files, and what they say."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from wgfarm_kernels.cases import Case, Kind, Suite, parse_suite
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.hashing import content_hash
from wgfarm_kernels.jsonfile import check_size
from wgfarm_kernels.manifest import Manifest, parse_manifest
from wgfarm_kernels.metadata import METADATA, parse_metadata, refreshed, stale_entries
from wgfarm_kernels.templates import Templates, is_template

BUILD = "build/webgpu"
MANIFEST = "manifest.json"
MAX_FILES = 2000
MAX_PACKAGE_BYTES = 256 << 20


def is_package_file(name: str) -> bool:
    """Whether a file counts even if the metadata does not list it."""
    return name in (MANIFEST, METADATA, "test.json", "bench.json") or is_template(name)


class PackageFiles(dict[str, bytes]):
    """Files as they are gathered. Sizes are held against the limits before anything is read."""

    def __init__(self, source: str) -> None:
        self._source = source

    def check_room(self, name: str, size: int) -> None:
        check_size(size, _path(self._source, name))
        if len(self) >= MAX_FILES or size + sum(map(len, self.values())) > MAX_PACKAGE_BYTES:
            cause = f"a package has at most {MAX_FILES:,} files and {MAX_PACKAGE_BYTES:,} bytes"
            raise PackageError(self._source, "", cause)

    def add(self, name: str, path: Path) -> None:
        self.check_room(name, path.stat().st_size)
        self[name] = path.read_bytes()


@dataclass(frozen=True, eq=False)
class Package:
    """`source` is where it came from, a folder or a Hub id; errors name files under it."""

    source: str
    manifest: Manifest = field(repr=False)
    tests: Suite = field(repr=False)
    benches: Suite = field(repr=False)
    templates: Templates = field(repr=False)
    _files: Mapping[str, bytes] = field(repr=False)
    _edited: bool = False

    @classmethod
    def from_files(cls, files: Mapping[str, bytes], source: str) -> Self:
        """`files` are keyed by their path under `build/webgpu`. Only the manifest has to be there."""
        if METADATA in files:  # First, so that another spec is named before its keys are refused.
            parse_metadata(files[METADATA], _path(source, METADATA))
        if MANIFEST not in files:
            raise PackageError(_path(source, MANIFEST), "", "the file is missing")

        def suite(kind: Kind) -> Suite:
            name = f"{kind}.json"
            return parse_suite(files[name], kind, _path(source, name)) if name in files else Suite()

        manifest = parse_manifest(files[MANIFEST], _path(source, MANIFEST))
        return cls(source, manifest, suite("test"), suite("bench"), Templates(files), dict(files))

    def with_manifest(self, text: bytes) -> Self:
        """This package with another manifest, and metadata to match. Cases and templates are shared."""
        manifest = parse_manifest(text, self.path(MANIFEST))
        return replace(self, manifest=manifest, _files={**self._files, MANIFEST: text}, _edited=True)

    @property
    def name(self) -> str:
        return self.manifest.op_id

    def path(self, name: str) -> str:
        return _path(self.source, name)

    @cached_property
    def files(self) -> Mapping[str, bytes]:
        return {**self._files, METADATA: refreshed(self._files)} if self._edited else self._files

    @cached_property
    def revision(self) -> str:
        return content_hash({name: hashlib.sha256(data).hexdigest() for name, data in self.files.items()})

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        return (*self.tests.cases, *self.benches.cases)

    @cached_property
    def stale(self) -> list[PackageError]:
        """Where `metadata.json` is behind the other files. None of it stops a run."""
        return list(stale_entries(self.files, self.manifest, self.path(METADATA)))

    @property
    def warnings(self) -> list[str]:
        return [str(entry) for entry in self.stale]

    def space(self, case: Case) -> dict[str, Sequence[Any]]:
        """The files' `tunableSpace`, overlaid with the case's, less what the case pins.

        Test cases get the space of `bench.json` too: whatever is timed must be tested.
        """
        space = self.tests.tunable_space | self.benches.tunable_space | case.tunable_space
        return {name: values for name, values in space.items() if name not in case.tunables}


def _path(source: str, name: str) -> str:
    return f"{source}/{name}" if source else name
