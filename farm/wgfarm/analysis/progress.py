"""How far jobs have come, and what the fleet is doing."""

from dataclasses import asdict, dataclass
from typing import Any

from sqlalchemy import Connection, func, select

from wgfarm.analysis.rows import Rows
from wgfarm.store.devices import load_devices, seen_since
from wgfarm.store.jobs import ACTIVE, BUDGET_SPENT, JobState, StoredJob, load_jobs
from wgfarm.store.schema import batches, devices, revisions, seats, units


@dataclass(frozen=True)
class DeviceProgress:
    """`done` and `total` count cases, `failures` candidates. `note` says why a seat does no more."""

    device: str
    done: int
    total: int
    failures: int
    note: str


@dataclass(frozen=True)
class Job:
    """A job at one moment. `measured` counts the plans that it ran itself, and `seconds` leaves out Ray's start."""

    number: int
    state: JobState
    message: str
    packages: list[str]
    created: float
    seconds: float
    measured: int
    devices: list[DeviceProgress]

    @property
    def active(self) -> bool:
        return self.state in ACTIVE

    @property
    def failures(self) -> int:
        return sum(device.failures for device in self.devices)

    @property
    def shortfall(self) -> str:
        """Why the job has not done what it was asked to; empty if it has."""
        if self.state == "done" or self.message == BUDGET_SPENT:
            return ""
        state = "failed" if self.state == "failed" else f"is {self.state}"
        return f"job {self.number} {state}" + (self.message and f": {self.message}")

    def to_json(self) -> dict[str, Any]:
        sums = {
            key: sum(getattr(device, key) for device in self.devices) for key in ("done", "total", "failures")
        }
        fields = asdict(self)
        return {"job": fields.pop("number")} | fields | sums


def describe_job(db: Connection, job: StoredJob) -> Job:
    gone = db.execute(select(seats).where(seats.c.job == job.id, seats.c.reason != "")).all()
    counts = db.execute(
        select(
            devices.c.id,
            devices.c.name,
            func.count(units.c.finished),
            func.count(),
            func.total(units.c.failures),
        )
        .join_from(units, devices)
        .where(units.c.job == job.id)
        .group_by(units.c.device)
        .order_by(devices.c.name)
    )
    progress = [
        DeviceProgress(
            name,
            done,
            total,
            int(failures),
            "; ".join(f"{s.host} {s.state}: {s.reason}" for s in gone if s.device == key),
        )
        for key, name, done, total, failures in counts
    ]
    names = db.scalars(select(revisions.c.package).where(revisions.c.id.in_(job.spec["revisions"])))
    measured = db.scalar(select(func.total(batches.c.plans)).filter_by(job=job.id)) or 0
    return Job(
        job.number, job.state, job.message, sorted(names), job.created, job.seconds, int(measured), progress
    )


def fleet(db: Connection, since: float = 0.0) -> Rows:
    """A row for each seat seen since that moment."""
    known = {device.key: device for device in load_devices(db, seen_since(since))}
    active = {job.id: job.number for job in load_jobs(db) if job.state in ACTIVE}
    rows = []
    for seat in db.execute(select(seats).where(seats.c.seen >= since).order_by(seats.c.host, seats.c.card)):
        device = known[seat.device]
        state = "idle" if seat.state == "busy" and seat.job not in active else seat.state
        job = active.get(seat.job) if state == "busy" else None
        facts = device.to_json()
        rows.append(
            (device.name, seat.host, seat.card, state, seat.reason, job, seat.seen, *map(facts.get, _FACTS))
        )
    return Rows(("device", "host", "card", "state", "reason", "job", "seen", *_FACTS), rows)


_FACTS = ("adapter", "runtime", "backend", "driver", "runtime_version", "toggles", "software", "profile")


def describe_jobs(db: Connection) -> list[Job]:
    return [describe_job(db, job) for job in load_jobs(db)]
