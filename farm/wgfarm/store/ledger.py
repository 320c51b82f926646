"""Measurements: appending them, and the rules for which of them still count."""

import json
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select

from wgfarm.store.schema import batches, measurements, new_id
from wgfarm_agents.protocol import FAILURES, Batch, Estimate, Report, Seat, Status, Timing, Verdict
from wgfarm_agents.statistics import same_state
from wgfarm_kernels.workload import Workload


@dataclass(slots=True)
class Record:
    """A measurement without its samples."""

    batch: str
    job: str
    method: str
    timeout_s: float
    plan: str
    status: Status
    disputed: bool
    clock: str | None
    time: Estimate | None
    sentinel: Estimate | None

    @property
    def faulty(self) -> bool:
        return self.status in FAILURES or self.disputed

    def comparable(self, other: "Record") -> bool:
        """Whether two times were taken side by side, or else by one clock with the device in one state."""
        if self.batch == other.batch:
            return True
        if self.sentinel is None or other.sentinel is None or self.clock != other.clock:
            return False
        return same_state(self.sentinel, other.sentinel)


class Ledger:
    """All that was measured for one case's data and expectations on one device, by plan hash.

    The newest verdict counts, except that `wrong` stands for good: a plan that is wrong only now and then
    has a race, and must not be cleared by a lucky run.
    """

    def __init__(self, method: str, records: Iterable[Record] = ()) -> None:
        self.verdicts: dict[str, Record] = {}
        self.crashed: set[str] = set()
        self._method = method
        self._agreeing: dict[str, set[str]] = defaultdict(set)
        self._timings: dict[str, list[Record]] = defaultdict(list)
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        """Takes records oldest first."""
        for record in records:
            # A lack of memory under one method says nothing of another.
            if record.status == "skipped" and record.method not in ("", self._method):
                continue
            earlier = self.verdicts.get(record.plan)
            if earlier is None or earlier.status != "wrong":
                self.verdicts[record.plan] = record
            if record.status == "crash":
                self.crashed.add(record.plan)
            if record.status == "unverified" and not record.disputed:
                self._agreeing[record.batch].add(record.plan)
            if record.time is not None and record.method == self._method:
                self._timings[record.plan].append(record)

    def forget(self, plans: Iterable[str]) -> None:
        for plan in plans:
            del self.verdicts[plan]
            self._timings.pop(plan, None)

    def keep_to_standard(self, preferred: Iterable[str]) -> None:
        """With no reference, a batch's plans are compared with its first, which may be gone from the package.

        The first undisputed plan of `preferred` is the standard now. Verdicts are forgotten unless their batch
        held it, or a plan that is known to agree with it.
        """
        unverified = {plan: r for plan, r in self.verdicts.items() if r.status == "unverified"}
        agreed = set([plan for plan in preferred if plan in unverified and not unverified[plan].disputed][:1])
        apart = dict(self._agreeing)
        while joined := [batch for batch, plans in apart.items() if plans & agreed]:
            agreed.update(*map(apart.pop, joined))
        sound = self._agreeing.keys() - apart.keys()
        self.forget(plan for plan, record in unverified.items() if record.batch not in sound)

    def times(self, plans: Iterable[str], beside: str | None = None) -> dict[str, Record]:
        """Each sound plan's newest timing that can be compared with batch `beside`, by default the newest."""
        timed = {
            plan: self._timings[plan]
            for plan in plans
            if plan in self._timings and self.verdicts[plan].status not in FAILURES
        }
        every = [record for records in timed.values() for record in records]
        if not every:
            return {}
        anchor = max(every, key=lambda record: (record.batch == beside, record.batch))
        found = {
            plan: next(filter(anchor.comparable, reversed(records)), None) for plan, records in timed.items()
        }
        return {plan: record for plan, record in found.items() if record}


_RECORDS = (
    select(
        *batches.c["id", "job", "method", "timeout_s"],
        *measurements.c["plan", "status"],
        measurements.c.differences.is_not(None),
        *measurements.c["clock", "median", "low", "high", "sentinel", "sentinel_low", "sentinel_high"],
    )
    .join_from(batches, measurements)
    .where(*(batches.c[name] == bindparam(name) for name in ("device", "data_key", "check_key")))
    .order_by(batches.c.id)
)


def load_records(db: Connection, device: str, workload: Workload) -> Iterator[Record]:
    keys = {"device": device, "data_key": workload.data_key, "check_key": workload.check_key}
    for row in db.execute(_RECORDS, keys).all():
        batch, job, method, timeout_s, plan, status, disputed, clock = row[:8]
        time, sentinel = (Estimate(*row[8:11]), Estimate(*row[11:])) if clock else (None, None)
        yield Record(batch, job, method, timeout_s, plan, status, disputed, clock, time, sentinel)


def save_report(
    db: Connection, job: str, host: str, seat: Seat, workload: Workload, batch: Batch, report: Report
) -> list[Record]:
    batch_id, method = new_id(), batch.method.key if batch.timed else ""
    db.execute(
        insert(batches),
        {
            "id": batch_id,
            "job": job,
            "device": seat.device.key,
            "host": host,
            "card": seat.card,
            "data_key": workload.data_key,
            "check_key": workload.check_key,
            "method": method,
            "timeout_s": batch.timeout_s,
            "plans": len(report.verdicts),
            "began": report.held[0],
            "ended": report.held[1],
            "sampling_s": report.sampling_s,
        },
    )
    rows, records = [], []
    for plan, verdict in report.verdicts.items():
        timing = report.timings.get(plan)
        rows.append({"batch": batch_id, "plan": plan} | _verdict_columns(verdict) | _timing_columns(timing))
        timed = (timing.clock, timing.time, timing.sentinel) if timing else (None, None, None)
        disputed = bool(verdict.differences)
        records.append(Record(batch_id, job, method, batch.timeout_s, plan, verdict.status, disputed, *timed))
    db.execute(insert(measurements), rows)
    return records


def _verdict_columns(verdict: Verdict) -> dict[str, Any]:
    differences = json.dumps([astuple(d) for d in verdict.differences]) if verdict.differences else None
    return {"status": verdict.status, "message": verdict.message, "differences": differences}


_TIMING = ("median", "low", "high", "sentinel", "sentinel_low", "sentinel_high", "clock", "calls", "samples")


def _timing_columns(timing: Timing | None) -> dict[str, Any]:
    if timing is None:
        return dict.fromkeys(_TIMING)
    time, sentinel = timing.time, timing.sentinel
    samples = struct.pack(f"<{len(timing.samples)}d", *timing.samples)
    values = (time.median, time.low, time.high, sentinel.median, sentinel.low, sentinel.high)
    return dict(zip(_TIMING, (*values, timing.clock, timing.calls, samples), strict=True))
