"""Packages in the store, file for file as they were run."""

import hashlib
import zlib
from pathlib import Path

from sqlalchemy import Connection, Select, func, select, update
from sqlalchemy.dialects.sqlite import insert

from wgfarm.store.schema import blobs, revisions
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import Package


def save_package(db: Connection, package: Package) -> None:
    # Absolute, so that an export from anywhere knows not to overwrite it.
    source = str(Path(package.source).absolute()) if Path(package.source).is_dir() else package.source
    if db.execute(update(revisions).filter_by(id=package.revision).values(source=source)).rowcount:
        return
    hashes = {name: hashlib.sha256(data).hexdigest() for name, data in package.files.items()}
    db.execute(
        insert(blobs).on_conflict_do_nothing(),
        [{"hash": hashes[name], "deflated": zlib.compress(data)} for name, data in package.files.items()],
    )
    db.execute(
        insert(revisions).values(
            id=package.revision, package=package.name, source=source, files=hashes, last_job="", method=""
        )
    )


def load_package(db: Connection, revision: str) -> Package:
    found = db.execute(select(revisions.c.source, revisions.c.files).filter_by(id=revision)).one_or_none()
    if found is None:
        raise WgfarmError(f"this store lacks the files of revision {revision}")
    source, hashes = found
    stored = {
        row.hash: row.deflated for row in db.execute(select(blobs).where(blobs.c.hash.in_(hashes.values())))
    }
    return Package.from_files({name: zlib.decompress(stored[key]) for name, key in hashes.items()}, source)


def find_revision(db: Connection, name: str) -> tuple[str, str] | None:
    """Id and full name of the last revision run of the package so named, with or without its domain."""
    known = {row.package: row.id for row in db.execute(latest_revisions())}
    matches = (
        [name] if name in known else [full for full in known if full.lower().endswith(f".{name.lower()}")]
    )
    if len(matches) > 1:
        raise WgfarmError(f"{name} could be {' or '.join(sorted(matches))}")
    return (known[matches[0]], matches[0]) if matches else None


def latest_revisions() -> Select[str, str, str, str]:
    """`id`, `package` and `method` of the revision of each package that was run last."""
    # SQLite takes the other columns from the row that holds the maximum.
    return (
        select(revisions.c.id, revisions.c.package, revisions.c.method, func.max(revisions.c.last_job))
        .where(revisions.c.last_job != "")
        .group_by(revisions.c.package)
    )
