"""Units of work in the store: what a job has to do, and the rows that each finished unit leaves."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from wgfarm.evidence import Tunables
from wgfarm.store.schema import devices, new_id, results, revisions, units


class Unit(NamedTuple):
    """One case on one device. A test's method is empty."""

    revision: str
    device: str
    kind: str
    case: str
    method: str


_SAME_UNIT = [units.c[name] == bindparam(f"u_{name}") for name in Unit._fields]
_EXTRAS = (
    select(results.c.variant, results.c.tunables, results.c.mask, units.c.space)
    .join_from(units, results)
    .where(*_SAME_UNIT, units.c.current, results.c.extra)
)
_RETIRE = update(units).where(*_SAME_UNIT, units.c.current).values(current=False)
_FINISH = update(units).where(units.c.id == bindparam("u_id"))
_CLEAR = delete(results).where(results.c.unit == bindparam("u_id"))


def _keys(unit: Unit) -> dict[str, str]:
    return {f"u_{name}": value for name, value in zip(Unit._fields, unit, strict=True)}


def open_units(db: Connection, job: str, device: str, wanted: Iterable[Unit]) -> dict[Unit, str]:
    """Adds those of a device's units that the job lacks, and gives the ids of the unfinished ones, in order."""
    query = select(units.c.id, units.c.finished, *units.c[Unit._fields]).filter_by(job=job, device=device)
    stored = {Unit(*row[2:]): (row.id, row.finished) for row in db.execute(query)}
    ids = {unit: stored.get(unit) or (new_id(), None) for unit in wanted}
    new = [
        unit._asdict() | {"id": ids[unit][0], "job": job, "current": False}
        for unit in ids
        if unit not in stored
    ]
    if new:
        db.execute(insert(units), new)
    return {unit: unit_id for unit, (unit_id, finished) in ids.items() if finished is None}


def reopen_units(db: Connection, job: str, again: Iterable[Unit]) -> None:
    """Makes finished units pending again. Their rows stay until they are finished anew."""
    for unit in again:
        db.execute(update(units).where(units.c.job == job, *_SAME_UNIT).values(finished=None), _keys(unit))


def finish_unit(
    db: Connection,
    unit_id: str,
    unit: Unit,
    summary: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    *,
    current: bool,
) -> None:
    if current:
        db.execute(_RETIRE, _keys(unit))
    db.execute(_FINISH, {"u_id": unit_id, "finished": time.time(), "current": current, **summary})
    db.execute(_CLEAR, {"u_id": unit_id})
    db.execute(insert(results), [{"unit": unit_id, "position": i, **row} for i, row in enumerate(rows)])


def extra_candidates(db: Connection, unit: Unit) -> tuple[list[tuple[str, Tunables, str]], float]:
    """What earlier jobs tried here outside the declared space, and the size of the space that they searched."""
    rows = db.execute(_EXTRAS, _keys(unit)).all()
    return [(row.variant, json.loads(row.tunables), row.mask) for row in rows], rows[0].space if rows else 0


def mark_run(db: Connection, revision: str, job: str, method: str) -> None:
    """Makes this the revision, and the method, that reports show for its package."""
    db.execute(update(revisions).filter_by(id=revision).values(last_job=job, method=method))


def count_pending(db: Connection, job: str) -> dict[str, int]:
    """Unfinished units by device name."""
    query = (
        select(devices.c.name, func.count())
        .join_from(units, devices)
        .where(units.c.job == job, units.c.finished.is_(None))
        .group_by(devices.c.name)
    )
    return dict(db.execute(query).all())
