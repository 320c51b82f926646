"""Units of work in the store: what a job has to do, and the rows that each unit leaves when it is filed."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, and_, bindparam, delete, func, insert, select, update

from wgfarm.store.schema import batches, devices, measurements, new_id, results, revisions, units


class Unit(NamedTuple):
    """One case on one device. A test's method is empty."""

    revision: str
    device: str
    kind: str
    case: str
    method: str


NO_BEST = dict.fromkeys(("efficiency", "best", "best_tunables", "best_us"))

_SAME_UNIT = [units.c[name] == bindparam(f"u_{name}") for name in Unit._fields]
_RETIRE = update(units).where(*_SAME_UNIT, units.c.current).values(current=False)
_FILE = update(units).where(units.c.id == bindparam("u_id"))
_MARK = (
    update(revisions)
    .where(revisions.c.id == bindparam("u_revision"), revisions.c.last_job <= bindparam("u_job"))
    .values(last_job=bindparam("u_job"), method=func.coalesce(bindparam("u_method"), revisions.c.method))
)
_CLEAR = delete(results).where(results.c.unit == bindparam("u_id"))


def _keys(unit: Unit) -> dict[str, str]:
    return {f"u_{name}": value for name, value in zip(Unit._fields, unit, strict=True)}


def open_units(db: Connection, job: str, device: str, wanted: Iterable[Unit]) -> dict[Unit, str]:
    """Adds those of a device's units that the job lacks. Gives the ids of the unfinished ones."""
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


def reopen_units(db: Connection, job: str, device: str) -> None:
    """Their rows stand until they are filed again."""
    db.execute(update(units).filter_by(job=job, device=device).values(finished=None))


def file_unit(
    db: Connection,
    unit_id: str,
    unit: Unit,
    summary: Mapping[str, Any],
    rows: Sequence[Mapping[str, Any]],
    *,
    current: bool,
    finished: bool,
) -> None:
    if current:
        db.execute(_RETIRE, _keys(unit))
    now = time.time()
    state = {"filed": now, "finished": now if finished else None, "current": current}
    db.execute(_FILE, {"u_id": unit_id, **state, **summary})
    db.execute(_CLEAR, {"u_id": unit_id})
    db.execute(insert(results), [{"unit": unit_id, "position": i, **row} for i, row in enumerate(rows)])


def mark_run(db: Connection, unit: Unit, job: str) -> None:
    """Makes this the revision, and the method, that reports show for its package, unless a later job has."""
    db.execute(_MARK, {"u_revision": unit.revision, "u_job": job, "u_method": unit.method or None})


def overrule(db: Connection) -> None:
    """Corrects the current rows of plans that are known to be wrong from another job or store."""
    sound, wrong = measurements.alias(), measurements.alias()
    here, there = batches.alias(), batches.alias()
    disputes = (
        select(there.c.device, there.c.data_key, wrong.c.plan, here.c.id, there.c.id)
        .join_from(wrong, there)
        .join(here, and_(*(here.c[key] == there.c[key] for key in ("device", "data_key", "check_key"))))
        .join(sound, and_(sound.c.batch == here.c.id, sound.c.plan == wrong.c.plan))
        .where(wrong.c.status == "wrong", sound.c.status != "wrong")
    )
    for device, data_key, plan, old, new in db.execute(disputes).all():
        current = select(units.c.id).filter_by(device=device, data_key=data_key, current=True)
        corrected = db.execute(
            update(results)
            .where(results.c.unit.in_(current), results.c.plan == plan, results.c.batch == old)
            .values(status="wrong", faulty=True, batch=new)
            .returning(results.c.unit, results.c.selected)
        )
        for unit, selected in corrected.all():
            # The wrong plan may have been the best; the next run finds the efficiency again.
            broken = {"broken": True, "selected_status": "wrong", "selected_batch": new} if selected else {}
            db.execute(
                update(units).filter_by(id=unit).values(failures=units.c.failures + 1, **NO_BEST, **broken)
            )


def count_pending(db: Connection, job: str) -> dict[str, int]:
    """Unfinished units by device name."""
    query = (
        select(devices.c.name, func.count())
        .join_from(units, devices)
        .where(units.c.job == job, units.c.finished.is_(None))
        .group_by(devices.c.name)
    )
    return dict(db.execute(query).all())
