"""Jobs in the store, and the process that drives each."""

import time
from dataclasses import dataclass
from typing import Any, Literal

import psutil
from sqlalchemy import Connection, Row, func, insert, select, update

from wgfarm.processes import identify, is_alive
from wgfarm.store.schema import jobs, new_id
from wgfarm_kernels.errors import WgfarmError

# `interrupted` is also what an active job is shown as once its driver is gone.
JobState = Literal[
    "starting", "running", "cancelling", "done", "incomplete", "cancelled", "interrupted", "failed", "emitted"
]
ACTIVE: frozenset[JobState] = frozenset({"starting", "running", "cancelling"})
BUDGET_SPENT = "the budget is spent"


@dataclass(frozen=True)
class StoredJob:
    id: str
    number: int
    spec: dict[str, Any]
    state: JobState
    message: str
    created: float
    seconds: float


def create_job(db: Connection, spec: dict[str, Any], state: JobState) -> StoredJob:
    number, now = (db.scalar(select(func.max(jobs.c.number))) or 0) + 1, time.time()
    db.execute(
        insert(jobs),
        {"id": new_id(), "number": number, "spec": spec, "state": state, "message": ""}
        | {"driver": identify(psutil.Process()), "seconds": 0, "created": now, "updated": now},
    )
    return load_job(db, number)


def set_state(db: Connection, job: str, state: JobState, message: str = "", **columns: object) -> None:
    now = time.time()
    db.execute(update(jobs).filter_by(id=job).values(state=state, message=message, updated=now, **columns))


def hand_over(db: Connection, job: str, driver: psutil.Process) -> None:
    set_state(db, job, "starting", driver=identify(driver), started=None)


def begin_work(db: Connection, job: str) -> None:
    """Leaves alone a job that has been cancelled meanwhile."""
    db.execute(update(jobs).filter_by(id=job, state="starting").values(state="running", started=time.time()))


def end_work(db: Connection, job: str, state: JobState, message: str) -> None:
    worked = jobs.c.seconds + func.coalesce(time.time() - jobs.c.started, 0)
    set_state(db, job, state, message, seconds=worked, started=None)


def load_job(db: Connection, number: int) -> StoredJob:
    row = db.execute(select(jobs).filter_by(number=number)).one_or_none()
    if row is None:
        raise WgfarmError(f"there is no job {number}; `wgfarm jobs` lists them")
    return _job(row)


def load_jobs(db: Connection) -> list[StoredJob]:
    return [_job(row) for row in db.execute(select(jobs).order_by(jobs.c.number))]


def _job(row: Row[*tuple[Any, ...]]) -> StoredJob:
    state: JobState = "interrupted" if row.state in ACTIVE and not is_alive(row.driver) else row.state
    seconds = row.seconds + (time.time() - row.started if state in ACTIVE and row.started else 0)
    return StoredJob(row.id, row.number, row.spec, state, row.message, row.created, seconds)
