"""What changed between two jobs, for the candidate that each manifest selects."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select

from wgfarm.analysis.rows import Rows, label
from wgfarm.analysis.tables import Filter, is_faulty, selected_measurement
from wgfarm.jobs.spec import JobSpec, device_matches
from wgfarm.store.devices import load_devices
from wgfarm.store.jobs import StoredJob, load_job
from wgfarm.store.schema import batches, measurements, results, revisions, units
from wgfarm_agents import statistics
from wgfarm_agents.protocol import Device, Estimate
from wgfarm_kernels.errors import WgfarmError

# Of the changes reported, this share may be false. Between two like jobs, it is the chance of any alarm.
FALSE_DISCOVERY_RATE = 0.01

UNFINISHED = "not finished"
FINDINGS = ("slower", "newly wrong")
_COLUMNS = (
    *("package", "kind", "case", "device", "verdict", "note"),
    *("before", "after", "before_us", "after_us", "ratio"),
)


class _Side(NamedTuple):
    """A unit and its selected candidate. The first four fields say which units of two jobs are a pair."""

    device: str
    package: str
    kind: str
    case: str
    unit: str
    method: str
    data_key: str | None
    broken: bool
    variant: str | None
    plan: str | None
    batch: str | None
    clock: str | None
    median: float | None
    low: float
    high: float
    sentinel: float
    sentinel_low: float
    sentinel_high: float


_Place = tuple[str, str, str, str]
# A unit's faulty candidates: the status and the plan, by variant, tunables as JSON, and mask.
_Faults = dict[tuple[str, str, str], tuple[str, str | None]]


def compare_jobs(db: Connection, first: int, second: int, packages: Sequence[str] = ()) -> Rows:
    """A row for each bench case and device, and for each test whose failures changed.

    `verdict` is faster, slower, same, unsure, not measured again, newly wrong, fixed, added, removed or
    not finished.
    """
    jobs = [Filter(packages, job=number) for number in (first, second)]
    before, after = (_sides(db, job) for job in jobs)
    devices = {device.key: device for device in load_devices(db)}
    successor = _successors({s.device for s in before}, {s.device for s in after}, devices)
    earlier = {(successor.get(s.device, s.device), s.package, s.kind, s.case): s for s in before}
    if earlier.keys().isdisjoint(side[:4] for side in after):
        raise WgfarmError(f"jobs {first} and {second} have finished no case on a common device")
    job = load_job(db, second)
    # What the second job finds wrong is written into the first's rows too.
    old_faults = _faults(
        db, jobs[0], results.c.batch.is_(None) | (batches.c.job != job.id) | (units.c.job == job.id)
    )
    new_faults = _faults(db, jobs[1])
    waiting = _waiting(db, job, jobs[1], earlier, devices)
    rows: dict[_Place, list[Any]] = {}
    tested: list[tuple[float, list[Any]]] = []
    for new in after:
        place, old = new[:4], earlier.pop(new[:4], None)
        verdict, note, p = _judge(old, new, old_faults[old.unit] if old else {}, new_faults[new.unit])
        if place in waiting and verdict != "newly wrong":
            verdict, note, p = UNFINISHED, "", None
        if new.kind == "bench" or verdict in ("newly wrong", "fixed", UNFINISHED):
            rows[place] = _row(place, devices, verdict, note, old, new)
            if p is not None:
                tested.append((p, rows[place]))
    _withdraw_weak_claims(tested)
    for place in (waiting | {place for place, old in earlier.items() if old.kind == "bench"}) - rows.keys():
        rows[place] = _row(
            place, devices, UNFINISHED if place in waiting else "removed", "", earlier.get(place), None
        )
    return Rows(_COLUMNS, sorted(rows.values(), key=lambda row: row[:4]))


def _waiting(
    db: Connection, job: StoredJob, where: Filter, earlier: Iterable[_Place], devices: dict[str, Device]
) -> set[_Place]:
    """Its unfinished units, and the first job's on each device that it asked for and has not found."""
    own = where.narrow(db, [units.c.job == job.id])
    places = select(units.c.device, revisions.c.package, units.c.kind, units.c.case).join_from(
        units, revisions
    )
    waiting: set[_Place] = set(map(tuple, db.execute(places.where(*own, units.c.finished.is_(None)))))
    if job.state != "done":
        globs = JobSpec.of(**job.spec).devices
        asked = {key for key, device in devices.items() if device_matches(device.name, globs)}
        absent = asked.difference(db.scalars(select(units.c.device).where(*own).distinct()))
        waiting.update(place for place in earlier if place[0] in absent)
    return waiting


def _row(
    place: _Place, devices: dict[str, Device], verdict: str, note: str, old: _Side | None, new: _Side | None
) -> list[Any]:
    before, after = old.median if old else None, new.median if new else None
    alike = old and new and (old.data_key, old.method, old.clock) == (new.data_key, new.method, new.clock)
    ratio = after / before if alike and before and after else None
    name = devices[place[0]].name
    return [*place[1:], name, verdict, note, old and old.variant, new and new.variant, before, after, ratio]


def _judge(old: _Side | None, new: _Side, was: _Faults, now: _Faults) -> tuple[str, str, float | None]:
    """The verdict, its reason, and the p-value if times were compared."""
    known = {plan for _, plan in was.values() if plan}
    if fresh := [
        candidate for candidate, (_, plan) in now.items() if candidate not in was and plan not in known
    ]:
        named = (f"{label(v, json.loads(t), m) or 'the case'}: {now[v, t, m][0]}" for v, t, m in fresh)
        return "newly wrong", "; ".join(named), None
    if old is None:
        return "added", "", None
    if new.broken and not old.broken:
        return "newly wrong", f"the selected variant, {new.variant}, does not work", None
    if old.variant and not new.variant:
        return "newly wrong", "no variant is selected any more", None
    judged = _judge_times(old, new)
    mended = (was and not now) or (old.broken and not new.broken)
    return ("fixed", "", None) if mended and judged[0] != "slower" else judged


def _judge_times(old: _Side, new: _Side) -> tuple[str, str, float | None]:
    if not (old.median and new.median):
        return "unsure", "not timed in both jobs", None
    if old.batch == new.batch and old.plan == new.plan:
        return "not measured again", "", None
    if old.data_key != new.data_key:
        return "unsure", "the inputs differ", None
    if old.method != new.method or old.clock != new.clock:
        return "unsure", "timed by different methods", None
    doubt = 1.0
    if old.batch != new.batch and not statistics.same_state(Estimate(*old[-3:]), Estimate(*new[-3:])):
        if old.device == new.device:
            return "unsure", "the device was in another state", None
        # Another driver compiles the sentinel differently, so only a change beyond the sentinel's counts.
        doubt = max(old.sentinel / new.sentinel, new.sentinel / old.sentinel)
    times = Estimate(new.median, new.low / doubt, new.high * doubt), Estimate(old.median, old.low, old.high)
    verdict = statistics.compare(*times)
    if verdict in ("faster", "slower") and old.device == new.device and old.plan == new.plan:
        return "unsure", "the plan and the device are the same", None
    return verdict, "", statistics.p_value(*times)


def _withdraw_weak_claims(tested: list[tuple[float, list[Any]]]) -> None:
    """Benjamini and Hochberg's procedure."""
    ranked = sorted(p for p, _ in tested)
    bar = max((p for i, p in enumerate(ranked, 1) if p <= FALSE_DISCOVERY_RATE * i / len(ranked)), default=-1)
    for p, row in tested:
        if p > bar and row[4] in ("faster", "slower"):
            row[4:6] = "unsure", f"could be chance among {len(ranked)} comparisons"


def _sides(db: Connection, job: Filter) -> list[_Side]:
    query = (
        select(
            units.c.device,
            revisions.c.package,
            *units.c["kind", "case", "id", "method", "data_key", "broken"],
            *units.c["selected", "selected_plan", "selected_batch"],
            *measurements.c[_Side._fields[-7:]],
        )
        .join_from(units, revisions)
        .outerjoin(measurements, selected_measurement())
        .where(*job.conditions(db))
    )
    return list(map(_Side._make, db.execute(query).all()))


def _faults(db: Connection, job: Filter, *conditions: ColumnElement[bool]) -> dict[str, _Faults]:
    query = (
        select(*results.c["unit", "variant", "tunables", "mask", "status", "plan"])
        .join_from(units, results)
        .outerjoin(batches, batches.c.id == results.c.batch)
        .where(*job.conditions(db), is_faulty(), *conditions)
    )
    found: dict[str, _Faults] = defaultdict(dict)
    for unit, variant, tunables, mask, status, plan in db.execute(query).all():
        found[unit][variant, tunables, mask] = status, plan
    return found


def _successors(before: set[str], after: set[str], devices: dict[str, Device]) -> dict[str, str]:
    """Pairs a device that only the first job has with the same adapter and runtime under another driver."""
    kinds: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for key in before ^ after:
        device = devices[key]
        kinds[device.adapter, device.runtime, device.backend][key in after].append(key)
    return {old[0]: new[0] for old, new in kinds.values() if len(old) == len(new) == 1}
