"""What PKG means once there is a store."""

from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import Connection

from wgfarm.store.packages import find_revision, latest_revisions, load_package
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import Package
from wgfarm_kernels.sources import load_packages


def find_packages(db: Connection, sources: Sequence[str | Package]) -> list[Package]:
    """A folder means its files as they are now, and a name the revision that ran last. No sources mean all."""
    if not sources:
        return [load_package(db, row.id) for row in db.execute(latest_revisions()).all()]
    found = []
    for source in sources:
        if isinstance(source, Package):
            found.append(source)
        elif stored := _stored(db, source):
            found.append(load_package(db, stored[0]))
        else:
            found += load_packages(source)
    return found


def find_package(db: Connection, source: str | Package) -> Package:
    found = find_packages(db, [source])
    if len(found) > 1:
        raise WgfarmError(f"{source} holds {len(found)} packages; name one")
    return found[0]


def find_names(db: Connection, sources: Sequence[str | Package]) -> list[str]:
    names = []
    for source in sources:
        stored = _stored(db, source) if isinstance(source, str) else None
        names += [stored[1]] if stored else [package.name for package in find_packages(db, [source])]
    return names


def _stored(db: Connection, source: str) -> tuple[str, str] | None:
    return None if Path(source).exists() else find_revision(db, source)
