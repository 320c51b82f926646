"""From what a user types as PKG to packages: a folder, a folder of packages, a library name or a Hub id."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wgfarm_kernels.errors import PackageError, WgfarmError
from wgfarm_kernels.metadata import METADATA, parse_metadata
from wgfarm_kernels.package import BUILD, MANIFEST, Package, PackageFiles, is_package_file
from wgfarm_kernels.sources.hub import download, is_hub_id

MAX_FOLDER_ENTRIES = 20_000


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WgfarmError(f"cannot read {error.filename or 'the package'}: {error.strerror}") from None


def load_packages(spec: str) -> list[Package]:
    """A folder comes first, then the library, then the Hub."""
    if roots := _local_roots(spec):
        return [_load(root) for root in roots]
    if os.path.lexists(spec):
        raise WgfarmError(f"{spec} holds no package: no {MANIFEST} in it, in {BUILD} or in a folder below")
    # A mistyped path under a folder that exists is not sent to the Hub.
    if is_hub_id(spec) and ("@" in spec or not os.path.lexists(Path(spec).parent)):
        return [download(spec)]
    raise WgfarmError(
        f"{spec!r} is not a folder, a Hub id (OWNER/OP_ID[@REVISION]) or a library package"
        f" ({', '.join(library_names())})"
    )


def each_package(spec: str) -> list[str]:
    """A spec for each package that `spec` stands for. None is loaded, so a faulty one hides no other."""
    return [str(root) for root in _local_roots(spec)] or [spec]


def library_names() -> list[str]:
    """The op ids of the packages that ship with wgfarm."""
    return sorted(path.parents[2].name for path in _library().glob(f"*/{BUILD}/{MANIFEST}"))


def _library() -> Path:
    """Inside the import package in a wheel; beside it in a checkout."""
    here = Path(__file__).parents[1]
    beside = here.parent / "library"
    return beside if here.parent.name == "kernels" and beside.is_dir() else here / "library"


@_reading()
def _local_roots(spec: str) -> list[Path]:
    path = Path(os.path.expanduser(spec))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if spec and path.exists() and (roots := _roots(path)):
        return roots
    names = [name for name in library_names() if spec in (name, name.rpartition(".")[2])]
    if len(names) > 1:
        raise WgfarmError(f"{spec} could be {' or '.join(names)}; give the full name")
    return [_library() / name for name in names]


def _roots(path: Path) -> list[Path]:
    if path.is_file():
        return [path.parent] if path.name == MANIFEST else []
    if _is_package(path):
        return [path]
    return sorted(child for child in path.iterdir() if not child.name.startswith(".") and _is_package(child))


def _is_package(root: Path) -> bool:
    return os.path.lexists(root / BUILD / MANIFEST) or os.path.lexists(root / MANIFEST)


@_reading()
def _load(root: Path) -> Package:
    folder = root / BUILD if os.path.lexists(root / BUILD / MANIFEST) else root
    inside = Path(os.path.realpath(root))
    files = PackageFiles(str(folder))

    def read(name: str) -> None:
        path = Path(os.path.realpath(folder / name))
        if not path.is_relative_to(inside):
            raise PackageError(str(folder / name), "", "a link leads outside the package's folder")
        if not path.is_file():
            raise PackageError(str(folder / name), "", "not a regular file")
        files.add(name, path)

    read(MANIFEST)
    names = _file_names(folder)
    if METADATA in names:
        read(METADATA)
    listed = parse_metadata(files[METADATA], str(folder / METADATA)).digest.files if METADATA in files else {}
    for name in names:
        if name not in files and (is_package_file(name) or name in listed):
            read(name)
    return Package.from_files(files, str(folder))


def _file_names(folder: Path) -> list[str]:
    """Hidden files are left out, and links to folders are not followed."""
    names: list[str] = []
    entries = 0
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        entries += len(folders) + len(files)
        if entries > MAX_FOLDER_ENTRIES:
            raise PackageError(str(folder), "", f"the folder has more than {MAX_FOLDER_ENTRIES:,} entries")
        names += [
            Path(parent, name).relative_to(folder).as_posix() for name in files if not name.startswith(".")
        ]
    return sorted(names)
