"""What a job would measure, and how long that would take."""

from collections.abc import Sequence

from sqlalchemy import Connection, func, select

from wgfarm.analysis.rows import Rows
from wgfarm.jobs.agenda import Agenda
from wgfarm.jobs.sheet import Sheet
from wgfarm.jobs.spec import JobSpec, device_matches
from wgfarm.store.devices import load_devices, seen_since
from wgfarm.store.schema import batches, seats
from wgfarm_agents.protocol import Device
from wgfarm_kernels.package import Package

# Seconds for one plan on a device that has no history: hardware, then software.
FIRST_GUESS_S = (0.02, 0.15)
HISTORY = 500

_COLUMNS = ("device", "cards", "cases", "plans", "to_measure", "seconds", "from_history")


def estimate(db: Connection, packages: Sequence[Package], spec: JobSpec, since: float = 0.0) -> Rows:
    """A row for each device seen since that moment. Devices of one card take turns; others work side by side.

    The plans that `explore` adds are not known beforehand, and are not counted.
    """
    agenda, rows = Agenda(spec, packages), []
    for device in load_devices(db, seen_since(since)):
        if not device_matches(device.name, spec.devices):
            continue
        cards = (
            db.scalar(select(func.count()).where(seats.c.device == device.key, seats.c.seen >= since)) or 1
        )
        cases = plans = 0
        due = {"test": 0, "bench": 0}
        for item in agenda.items(device.key):
            sheet = Sheet(db, agenda, item, device)
            cases, plans = cases + 1, plans + len(sheet.roster.plans)
            due[item.unit.kind] += len(sheet.due())
        pace = {kind: _pace(db, device, timed=kind == "bench") for kind in due}
        seconds = sum(due[kind] * (pace[kind] or FIRST_GUESS_S[device.software]) for kind in due) / cards
        known = all(pace[kind] for kind in due if due[kind])
        rows.append((device.name, cards, cases, plans, sum(due.values()), seconds, known))
    return Rows(_COLUMNS, rows)


def _pace(db: Connection, device: Device, timed: bool) -> float | None:
    recent = (
        select((batches.c.ended - batches.c.began).label("seconds"), batches.c.plans)
        .where(batches.c.device == device.key, (batches.c.method != "") == timed, batches.c.ended > 0)
        .order_by(batches.c.id.desc())
        .limit(HISTORY)
        .subquery()
    )
    pace: float | None = db.scalar(select(func.sum(recent.c.seconds) / func.sum(recent.c.plans)))
    return pace
