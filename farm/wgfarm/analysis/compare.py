"""What changed between two jobs, for the candidate that each manifest selects."""

from collections import defaultdict
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from wgfarm.analysis.rows import Rows, label
from wgfarm.analysis.tables import Filter, failure_rows, selected_measurement
from wgfarm.store.devices import load_devices
from wgfarm.store.jobs import load_job
from wgfarm.store.schema import measurements, revisions, units
from wgfarm_agents import statistics
from wgfarm_agents.protocol import Device, Estimate
from wgfarm_kernels.errors import WgfarmError

# Of the changes reported, this share may be false. Between two like jobs, it is the chance of any alarm at all.
FALSE_DISCOVERY_RATE = 0.01

FINDINGS = ("slower", "newly wrong")
_COLUMNS = (
    *("package", "kind", "case", "device", "verdict", "note"),
    *("before", "after", "before_us", "after_us", "ratio"),
)


class _Side(NamedTuple):
    device: str
    package: str
    kind: str
    case: str
    method: str
    data_key: str | None
    failures: int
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


def compare_jobs(db: Connection, first: int, second: int) -> Rows:
    """A row for each bench case and device, and for each test whose failures changed.

    `verdict` is faster, slower, same, unsure, not measured again, newly wrong, fixed, added or removed.
    """
    before, after = _sides(db, first), _sides(db, second)
    devices = {device.key: device for device in load_devices(db)}
    successor = _successors({s.device for s in before}, {s.device for s in after}, devices)
    earlier = {(successor.get(s.device, s.device), s.package, s.kind, s.case): s for s in before}
    if earlier.keys().isdisjoint(side[:4] for side in after):
        raise WgfarmError(f"jobs {first} and {second} have finished no case on a common device")
    failed_before, failed_after = _failures(db, first), _failures(db, second)
    rows: list[list[Any]] = []
    tested: list[tuple[float, list[Any]]] = []
    for new in after:
        old, name = earlier.pop(new[:4], None), devices[new.device].name
        was = failed_before[devices[old.device].name, *old[1:4]] if old and old.failures else {}
        now = failed_after[name, *new[1:4]] if new.failures else {}
        verdict, note, p = _judge(old, new, was, now)
        if new.kind == "bench" or verdict in ("newly wrong", "fixed"):
            old_us = old.median if old else None
            ratio = new.median / old_us if new.median and old_us else None
            rows.append(
                [*new[1:4], name, verdict, note, old and old.variant, new.variant, old_us, new.median, ratio]
            )
            if p is not None:
                tested.append((p, rows[-1]))
    _withdraw_weak_claims(tested)
    rows += [
        [*old[1:4], devices[old.device].name, "removed", "", old.variant, None, old.median, None, None]
        for old in earlier.values()
        if old.kind == "bench"
    ]
    return Rows(_COLUMNS, sorted(rows, key=lambda row: row[:4]))


def _judge(
    old: _Side | None, new: _Side, was: dict[str, str], now: dict[str, str]
) -> tuple[str, str, float | None]:
    """The verdict, its reason, and the p-value if times were compared."""
    if fresh := [f"{candidate}: {status}" for candidate, status in now.items() if candidate not in was]:
        return "newly wrong", "; ".join(fresh), None
    if old is None:
        return "added", "", None
    if not (old.median and new.median):
        return ("fixed", "", None) if was and not now else ("unsure", "not timed in both jobs", None)
    if (old.batch, old.plan) == (new.batch, new.plan):
        return "not measured again", "", None
    if old.data_key != new.data_key:
        return "unsure", "the inputs differ", None
    if (old.method, old.clock) != (new.method, new.clock):
        return "unsure", "timed by different methods", None
    if old.batch != new.batch and not statistics.same_state(Estimate(*old[-3:]), Estimate(*new[-3:])):
        return "unsure", "the device was in another state", None
    times = Estimate(new.median, new.low, new.high), Estimate(old.median, old.low, old.high)
    verdict = statistics.compare(*times)
    if verdict in ("faster", "slower") and (old.device, old.plan) == (new.device, new.plan):
        return "unsure", "the plan and the device are the same", None
    return verdict, "", statistics.p_value(*times)


def _withdraw_weak_claims(tested: list[tuple[float, list[Any]]]) -> None:
    """Benjamini and Hochberg's procedure."""
    ranked = sorted(p for p, _ in tested)
    bar = max((p for i, p in enumerate(ranked, 1) if p <= FALSE_DISCOVERY_RATE * i / len(ranked)), default=-1)
    for p, row in tested:
        if p > bar and row[4] in ("faster", "slower"):
            row[4:6] = "unsure", f"could be chance among {len(ranked)} comparisons"


def _sides(db: Connection, number: int) -> list[_Side]:
    query = (
        select(
            units.c.device,
            revisions.c.package,
            *units.c[
                "kind",
                "case",
                "method",
                "data_key",
                "failures",
                "selected",
                "selected_plan",
                "selected_batch",
            ],
            *measurements.c[_Side._fields[-7:]],
        )
        .join_from(units, revisions)
        .outerjoin(measurements, selected_measurement())
        .where(units.c.job == load_job(db, number).id, units.c.finished.is_not(None))
    )
    return list(map(_Side._make, db.execute(query).all()))


def _failures(db: Connection, number: int) -> dict[tuple[str, ...], dict[str, str]]:
    found: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for row in failure_rows(db, Filter(job=number)).records():
        candidate = label(row["variant"], row["tunables"], row["mask"]) or "the case"
        # A faulty candidate that becomes the selected one is news too.
        found[row["device"], row["package"], row["kind"], row["case"]] |= {candidate: row["status"]} | (
            {f"{candidate}, now selected": row["status"]} if row["selected"] else {}
        )
    return found


def _successors(before: set[str], after: set[str], devices: dict[str, Device]) -> dict[str, str]:
    """Pairs a device that only the first job has with the same adapter and runtime under another driver."""
    kinds: dict[tuple[str, ...], tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for key in before ^ after:
        device = devices[key]
        kinds[device.adapter, device.runtime, device.backend][key in after].append(key)
    return {old[0]: new[0] for old, new in kinds.values() if len(old) == len(new) == 1}
