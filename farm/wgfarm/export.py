"""A tuned package, with the patch that makes it from its source and a report for a pull request."""

import difflib
import io
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from wgfarm.evidence import Evidence
from wgfarm.recommend import Judge, Options, Prediction
from wgfarm.recommend.report import report
from wgfarm_kernels.edits import Edit, apply_edits
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import BUILD, MANIFEST, Package

PATCH = "tuning.patch"
REPORT = "report.md"
_PARTS = (BUILD, PATCH, REPORT)


@dataclass(frozen=True)
class Export:
    """`files` are by path relative to the folder to write. `source` says where the original came from."""

    package: Package
    files: Mapping[str, bytes]
    prediction: Prediction
    source: str

    def zip(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, data in self.files.items():
                archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
        return buffer.getvalue()

    def write(self, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write all or nothing. `overwrite` replaces an earlier export, but never the source."""
        root = Path(folder)
        try:
            self._check_target(root, overwrite)
            (root / BUILD).parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".wgfarm-", dir=root) as scratch:
                self._stage(Path(scratch, "new"))
                _swap_in(Path(scratch, "new"), root, Path(scratch))
        except OSError as error:
            raise WgfarmError(f"cannot write the export to {root}: {error.strerror or error}") from error

    def _check_target(self, root: Path, overwrite: bool) -> None:
        target, source = (root / BUILD).resolve(), Path(self.source)
        for origin in (source, source / BUILD):
            if (origin / MANIFEST).exists() and origin.resolve().is_relative_to(target):
                raise WgfarmError(
                    f"{root} holds the package's source; export elsewhere and apply {PATCH} here"
                )
        taken = [root / part for part in _PARTS if os.path.lexists(root / part)]
        if (root / MANIFEST).exists():
            raise WgfarmError(f"{root} holds a package's source; choose another folder")
        if 0 < len(taken) < len(_PARTS):
            raise WgfarmError(f"{taken[0]} exists, and is no part of a whole export; choose another folder")
        if taken and not overwrite:
            raise WgfarmError(f"{root} holds an export; choose another folder, or pass --overwrite")

    def _stage(self, folder: Path) -> None:
        for name, data in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)


def _swap_in(staged: Path, root: Path, attic: Path) -> None:
    with ExitStack() as undo:
        for part in _PARTS:
            target, old = root / part, attic / Path(part).name
            if os.path.lexists(target):
                target.rename(old)
                undo.callback(old.rename, target)
            (staged / part).rename(target)
            undo.callback(target.rename, staged / part)
        undo.pop_all()


def build_export(
    package: Package, evidence: Evidence, edits: Sequence[Edit], options: Options | None = None
) -> Export:
    """Refuses edits that break a safety rule or lack results, as a subset of safe ones may."""
    return export_judged(Judge(package, evidence, options), edits)


def export_judged(judge: Judge, edits: Sequence[Edit]) -> Export:
    """`build_export`, for a caller that has a judge already."""
    package = judge.catalog.package
    tuned = apply_edits(package, edits)
    prediction = judge.predict(edits, tuned)
    if not prediction.safe:
        raise WgfarmError("\n  ".join(["these edits are not safe to export:", *_reasons(prediction)]))
    files = {f"{BUILD}/{name}": data for name, data in sorted(tuned.files.items())}
    source = Path(package.source)
    folder = "" if (source / MANIFEST).is_file() and not source.resolve().match(BUILD) else f"{BUILD}/"
    files[PATCH] = b"".join(
        line
        for name in sorted(tuned.files)
        for line in _diff(folder + name, package.files.get(name), tuned.files[name])
    )
    with judge.lock:
        files[REPORT] = report(judge, tuple(edits), prediction).encode()
    return Export(tuned, files, prediction, package.source)


def _reasons(prediction: Prediction, shown: int = 5) -> Iterator[str]:
    yield from (violation.message for violation in prediction.violations[:shown])
    if len(prediction.violations) > shown:
        yield f"and {len(prediction.violations) - shown} more"
    if missing := prediction.missing:
        first = f"{missing[0].variant} on {missing[0].case}"
        yield f"{len(missing)} selected candidates have no result, such as {first}; run the package first"


def _diff(name: str, old: bytes | None, new: bytes) -> Iterator[bytes]:
    """With no `diff --git` line, git takes paths from the current folder, even in a larger repository."""
    path = name.encode()
    before, after = io.BytesIO(old or b"").readlines(), io.BytesIO(new).readlines()
    origin = b"/dev/null" if old is None else b"a/" + path
    for line in difflib.diff_bytes(difflib.unified_diff, before, after, origin, b"b/" + path):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
