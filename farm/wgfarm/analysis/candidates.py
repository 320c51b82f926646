"""A case's candidates against each other: by variant, by tunable and by problem size.

Only times of one case on one device are ever divided. Those share a method, a clock and a state of the device.
"""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from sqlalchemy import Connection, and_, case

from wgfarm.analysis.rows import Rows
from wgfarm.analysis.tables import Filter, from_units
from wgfarm.store.packages import load_package
from wgfarm.store.schema import devices, measurements, results, revisions, units
from wgfarm_agents.protocol import Estimate
from wgfarm_agents.statistics import compare

Record = dict[str, Any]

_OF_SELECTED = {
    "selected_status": "status",
    "selected_faulty": "faulty",
    "selected_tunables": "tunables",
    "selected_us": "median_us",
    "selected_slowdown": "slowdown",
}
_GROUP = ("tried", "failures", *_OF_SELECTED)


def candidate_rows(db: Connection, where: Filter, *, samples: bool = False) -> Rows:
    """A row for each candidate of a bench case, on each device's own profile.

    `slowdown` is the time over the best candidate's. A faulty candidate has no time here.
    """
    median, low, high = (
        case((~results.c.faulty, measurements.c[name])) for name in ("median", "low", "high")
    )
    best = and_(results.c.variant == units.c.best, results.c.tunables == units.c.best_tunables)
    query = (
        from_units(
            *(revisions.c.package, units.c.case, devices.c.name.label("device")),
            *results.c["variant", "tunables", "demoted", "superseded", "selected", "status", "faulty"],
            case((best, True), else_=False).label("best"),
            *(median.label("median_us"), low.label("low_us"), high.label("high_us")),
            (median / units.c.best_us).label("slowdown"),
            (units.c.bytes / median / 1000).label("gb_per_s"),
            (units.c.flops / median / 1000).label("gflop_per_s"),
            *units.c["elements", "bytes", "flops", "method", "revision"],
            *measurements.c["clock", "calls"],
            *([measurements.c.samples] if samples else []),
        )
        .join(results)
        .outerjoin(
            measurements, and_(measurements.c.batch == results.c.batch, measurements.c.plan == results.c.plan)
        )
        .where(*where.conditions(db), units.c.kind == "bench", results.c.mask == "", results.c.variant != "")
        .order_by(revisions.c.package, units.c.case, devices.c.name, results.c.position)
    )
    found = db.execute(query)
    columns = list(found.keys())
    records = Rows(columns, found.all()).records()
    for record in records:
        record["tunables"] = json.loads(record["tunables"])
        if samples:
            record["samples"] = memoryview(record["samples"] or b"").cast("d").tolist()
    return _rows(columns, records)


def variant_rows(db: Connection, where: Filter) -> Rows:
    """For each case, device and variant: its fastest candidate, with counts and the selected one's time."""
    found = candidate_rows(db, where)
    return _rows((*found.columns, *_GROUP), _leaders(found.records(), lambda r: r["variant"]))


def effect_rows(db: Connection, where: Filter, *, variant: str, tunables: Sequence[str]) -> Rows:
    """As `variant_rows`, within one variant, for each combination of these tunables' `values`."""
    found = candidate_rows(db, where)
    own = [
        record | {"values": tuple(record["tunables"].get(name) for name in tunables)}
        for record in found.records()
        if record["variant"] == variant
    ]
    return _rows((*found.columns, "values", *_GROUP), _leaders(own, lambda r: r["values"]))


def scaling_rows(db: Connection, where: Filter, *, by: str = "elements") -> Rows:
    """The timed `variant_rows`, by rising `elements`, `bytes` or `flops`.

    Cases form a series if they share the device, the clock and the input types, `dtypes`. `overtakes` names
    the variant that led that series at smaller sizes, where this row's variant is first clearly faster.
    """
    found = variant_rows(db, where)
    records = sorted(
        (r for r in found.records() if r["median_us"] and r[by]), key=lambda r: (r[by], r["case"])
    )
    dtypes = {
        (revision, bench.name): ", ".join(sorted({tensor.dtype for tensor in bench.inputs.values()}))
        for revision in {record["revision"] for record in records}
        for bench in load_package(db, revision).benches.cases
    }
    for record in records:
        record |= {"dtypes": dtypes.get((record["revision"], record["case"]), ""), "overtakes": None}
    for series in grouped(records, lambda r: (r["package"], r["device"], r["clock"], r["dtypes"])):
        _mark_crossings(series)
    return _rows((*found.columns, "dtypes", "overtakes"), records)


def _mark_crossings(series: list[Record]) -> None:
    leader = None
    for rivals in grouped(series, lambda r: r["case"]):
        fastest = min(rivals, key=_rank)
        holder = next((rival for rival in rivals if rival["variant"] == leader), None)
        if holder and compare(estimate_of(fastest), estimate_of(holder)) == "faster":
            fastest["overtakes"] = leader
        if leader is None or fastest["overtakes"]:
            leader = fastest["variant"]


def estimate_of(record: Record) -> Estimate:
    return Estimate(record["median_us"], record["low_us"], record["high_us"])


def grouped(records: Iterable[Record], key: Callable[[Record], Hashable]) -> list[list[Record]]:
    groups: dict[Hashable, list[Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return list(groups.values())


def _rank(record: Record) -> tuple[float, bool, bool]:
    return record["median_us"] or math.inf, not record["best"], not record["faulty"]


def _leaders(records: Iterable[Record], key: Callable[[Record], Hashable]) -> list[Record]:
    leaders = []
    for group in grouped(records, lambda r: (r["package"], r["case"], r["device"], r["method"], key(r))):
        selected = next((record for record in group if record["selected"]), {})
        counts = len(group), sum(record["faulty"] for record in group)
        figures = (*counts, *map(selected.get, _OF_SELECTED.values()))
        leaders.append(min(group, key=_rank) | dict(zip(_GROUP, figures, strict=True)))
    return leaders


def _rows(columns: Sequence[str], records: Iterable[Record]) -> Rows:
    return Rows(columns, [[record[name] for name in columns] for record in records])
