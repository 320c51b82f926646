"""Results, cases and efficiency as tables."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, and_, case, exists, func, or_, select, tuple_

from wgfarm.analysis.rows import Rows
from wgfarm.jobs.spec import case_matches, device_matches
from wgfarm.store.jobs import load_job
from wgfarm.store.packages import latest_revisions
from wgfarm.store.schema import batches, devices, jobs, measurements, results, revisions, units

_parse = lru_cache(maxsize=1 << 16)(json.loads)


@dataclass(frozen=True)
class Filter:
    """Without a `job`: the newest results of the revision and method with which each package last ran.

    `packages` are full names. `devices` and `cases` are globs, as for a run.
    """

    packages: Sequence[str] = ()
    devices: Sequence[str] = ()
    cases: Sequence[str] = ()
    job: int | None = None

    def conditions(self, db: Connection, *, every_fault: bool = False) -> list[ColumnElement[bool]]:
        """`every_fault` adds faulty cases that ran only by other methods: a kernel is as wrong by any."""
        found: list[ColumnElement[bool]]
        if self.job is None:
            found = [units.c.current, units.c.revision.in_(select(latest_revisions().subquery().c.id))]
            found.append(or_(_by_last_method(), _faulty_by_another()) if every_fault else _by_last_method())
        else:
            found = [units.c.job == load_job(db, self.job).id, units.c.filed.is_not(None)]
        return self.narrow(db, found)

    def narrow(self, db: Connection, found: list[ColumnElement[bool]]) -> list[ColumnElement[bool]]:
        if self.packages:
            found.append(
                units.c.revision.in_(select(revisions.c.id).where(revisions.c.package.in_(self.packages)))
            )
        if self.devices:
            named = db.execute(select(devices.c.id, devices.c.name))
            found.append(
                units.c.device.in_([key for key, name in named if device_matches(name, self.devices)])
            )
        if self.cases:
            every = db.execute(select(units.c.kind, units.c.case).join(revisions).where(*found).distinct())
            found.append(
                tuple_(units.c.kind, units.c.case).in_([c for c in every if case_matches(*c, self.cases)])
            )
        return found


def _by_last_method() -> ColumnElement[bool]:
    return or_(units.c.method == "", units.c.method == revisions.c.method)


def _faulty_by_another() -> ColumnElement[bool]:
    other = units.alias()
    same_case = (other.c[name] == units.c[name] for name in ("revision", "device", "kind", "case"))
    preferred = or_(other.c.method == revisions.c.method, other.c.id > units.c.id)
    return and_(units.c.failures > 0, ~exists().where(*same_case, other.c.current, preferred))


def from_units(*columns: Any) -> Select[*tuple[Any, ...]]:
    return select(*columns).select_from(units).join(revisions).join(devices, devices.c.id == units.c.device)


def is_faulty() -> ColumnElement[bool]:
    return and_(units.c.failures > 0, results.c.faulty)


def selected_measurement() -> ColumnElement[bool]:
    return and_(measurements.c.batch == units.c.selected_batch, measurements.c.plan == units.c.selected_plan)


_WHERE = (revisions.c.package, units.c.kind, units.c.case, devices.c.name.label("device"))
_ORDER = (revisions.c.package, units.c.kind.desc(), units.c.case, devices.c.name, units.c.method)
_TIME = tuple(measurements.c[name].label(f"{name}_us") for name in ("median", "low", "high"))


def _rows(db: Connection, query: Select[*tuple[Any, ...]], **convert: Any) -> Rows:
    found = db.execute(query)
    columns, values = list(found.keys()), [list(row) for row in found.all()]
    for name, function in convert.items():
        at = columns.index(name)
        for row in values:
            row[at] = row[at] and function(row[at])
    return Rows(columns, values)


def _candidates(*more: Any) -> Select[*tuple[Any, ...]]:
    micro = measurements.c.median * 1000
    return (
        from_units(
            *_WHERE[:3],
            *results.c["variant", "tunables"],
            _WHERE[3],
            *results.c["demoted", "selected", "status"],
            *_TIME,
            (units.c.bytes / micro).label("gb_per_s"),
            (units.c.flops / micro).label("gflop_per_s"),
            func.coalesce(measurements.c.message, results.c.reason).label("reason"),
            *results.c["faulty", "superseded", "mask"],
            devices.c.software,
            *units.c["preset", "elements", "substitute_inputs", "method"],
            measurements.c.clock,
            func.coalesce(batches.c.job != units.c.job, False).label("reused"),
            jobs.c.number.label("job"),
            *batches.c["host", "card"],
            units.c.revision,
            results.c.plan,
            *more,
        )
        .join(jobs, jobs.c.id == units.c.job)
        .join(results)
        .outerjoin(
            measurements, and_(measurements.c.batch == results.c.batch, measurements.c.plan == results.c.plan)
        )
        .outerjoin(batches, batches.c.id == results.c.batch)
        .order_by(*_ORDER, results.c.position)
    )


def _tunables(text: str) -> dict[str, Any]:
    return dict(_parse(text))


def _differences(text: str) -> Any:
    """NaN and the infinities become strings, as in a `test.json`."""
    return json.loads(text, parse_constant=str)


def result_rows(db: Connection, where: Filter, *, masks: bool = False, samples: bool = False) -> Rows:
    """A row for each candidate, case and device. Plans that only a mask reaches show when asked for, or faulty."""
    query = _candidates(*([measurements.c.calls, measurements.c.samples] if samples else []))
    if not masks:
        query = query.where(or_(results.c.mask == "", results.c.faulty))
    convert = {"samples": lambda raw: memoryview(raw).cast("d").tolist()} if samples else {}
    return _rows(db, query.where(*where.conditions(db)), tunables=_tunables, **convert)


def failure_rows(db: Connection, where: Filter) -> Rows:
    """The faulty candidates and cases. `differences` lists port, index, value found and value wanted."""
    query = _candidates(measurements.c.differences).where(
        *where.conditions(db, every_fault=True), is_faulty()
    )
    return _rows(db, query, tunables=_tunables, differences=_differences)


def _cases() -> Select[*tuple[Any, ...]]:
    return (
        from_units(
            *_WHERE,
            devices.c.software,
            *units.c["selected", "selected_status"],
            *_TIME,
            measurements.c.clock,
            *units.c[
                "best", "best_tunables", "best_us", "efficiency", "broken", "failures", "candidates", "space"
            ],
            *units.c["preset", "elements", "bytes", "flops", "method", "revision"],
            units.c.filed.label("finished"),
            jobs.c.number.label("job"),
        )
        .join(jobs, jobs.c.id == units.c.job)
        .outerjoin(measurements, selected_measurement())
    )


def case_rows(db: Connection, where: Filter) -> Rows:
    """A row for each case and device: the selected candidate and its time, beside the best."""
    return _rows(db, _cases().where(*where.conditions(db)).order_by(*_ORDER), best_tunables=_tunables)


def history_rows(db: Connection, where: Filter) -> Rows:
    """As `case_rows`, for every job and revision, oldest first."""
    conditions = where.narrow(db, [units.c.filed.is_not(None), units.c.kind == "bench"])
    return _rows(db, _cases().where(*conditions).order_by(units.c.filed), best_tunables=_tunables)


def efficiency_rows(db: Connection, where: Filter) -> Rows:
    """A row for each package and device. `coverage` is the share of the candidates in its spaces that were tried."""
    is_bench = units.c.kind == "bench"
    efficiency = units.c.efficiency if where.job else case((_by_last_method(), units.c.efficiency))
    query = from_units(
        _WHERE[0],
        _WHERE[3],
        devices.c.software,
        func.avg(func.ln(efficiency)).label("efficiency"),
        func.min(efficiency).label("worst"),
        func.count(efficiency).label("timed"),
        func.count().label("cases"),
        func.count().filter(units.c.broken).label("broken"),
        func.sum(units.c.failures).label("failures"),
        func.count().filter(units.c.selected_status == "unverified").label("unverified"),
        func.count().filter(units.c.candidates == 0).label("skipped"),
        (func.sum(units.c.candidates).filter(is_bench) / func.sum(units.c.space).filter(is_bench)).label(
            "coverage"
        ),
    )
    grouped = query.where(*where.conditions(db, every_fault=True)).group_by(units.c.revision, units.c.device)
    rows = _rows(db, grouped.order_by(revisions.c.package, devices.c.name))
    return Rows(
        rows.columns, [(*r[:3], None if r[3] is None else math.exp(r[3]), *r[4:]) for r in rows.values]
    )
