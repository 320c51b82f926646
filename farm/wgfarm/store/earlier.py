"""The candidates that earlier work on a case had, which a job may take over."""

import json
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, or_, select

from wgfarm.evidence import Tunables
from wgfarm.store.schema import results, units
from wgfarm.store.units import Unit


class Earlier(NamedTuple):
    """A candidate, the size of the space that was searched, and the job that did."""

    variant: str
    tunables: Tunables
    mask: str
    faulty: bool
    space: float
    job: str


def _same(*names: str) -> list[ColumnElement[bool]]:
    return [units.c[name] == bindparam(name) for name in names]


_EARLIER = (
    select(
        results.c.variant, results.c.tunables, results.c.mask, results.c.faulty, units.c.space, units.c.job
    )
    .join_from(units, results)
    .where(
        *_same("revision", "device", "kind", "case"),
        or_(units.c.current, *_same("job")),
        or_(results.c.extra, bindparam("declared")),
        results.c.variant != "",
    )
)
_FAILED = (
    select(results.c.variant, results.c.tunables)
    .join_from(units, results)
    .where(
        *_same("revision", "device"), units.c.failures > 0, results.c.faulty, results.c.status != "timeout"
    )
    .distinct()
)


def earlier_candidates(db: Connection, unit: Unit, job: str, *, declared: bool) -> list[Earlier]:
    """Those of this job and of the last one by each method. Without `declared`, only the extra ones."""
    rows = db.execute(_EARLIER, unit._asdict() | {"job": job, "declared": declared}).all()
    return [Earlier(row.variant, json.loads(row.tunables), *row[2:]) for row in rows]


def failed_candidates(db: Connection, unit: Unit) -> list[tuple[str, Tunables]]:
    """On any case of the unit's revision and device. A timeout is left out, since more time may clear it."""
    return [(variant, json.loads(tunables)) for variant, tunables in db.execute(_FAILED, unit._asdict())]
