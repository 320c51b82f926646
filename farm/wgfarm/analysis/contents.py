"""What a store holds, and whether that has changed."""

from sqlalchemy import Connection, func, select

from wgfarm.analysis.rows import Rows
from wgfarm.store.packages import latest_revisions
from wgfarm.store.schema import revisions, units
from wgfarm_kernels.hashing import content_hash


def stamp(db: Connection, package: str | None = None) -> str:
    """Changes whenever the results of this package, or of any, do. It reads an index, not the results."""
    own = [] if package is None else [revisions.c.package == package]
    runs = select(revisions.c.id, revisions.c.last_job).where(*own)
    filed = select(func.count(units.c.filed), func.max(units.c.filed))
    if own:
        filed = filed.where(units.c.revision.in_(select(revisions.c.id).where(*own)))
    return content_hash([[list(row) for row in db.execute(query)] for query in (runs, filed)])


def package_rows(db: Connection) -> Rows:
    """A row for each package: the revision and the method with which it last ran, and where it came from."""
    latest = latest_revisions().subquery()
    query = select(*revisions.c["package", "id", "method", "source"]).join(
        latest, latest.c.id == revisions.c.id
    )
    return Rows(("package", "revision", "method", "source"), db.execute(query.order_by("package")).all())
