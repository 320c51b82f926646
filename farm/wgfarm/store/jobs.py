"""Jobs in the store, and the process that drives each."""

import socket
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
    started: float | None
    updated: float


def create_job(db: Connection, spec: dict[str, Any], state: JobState) -> StoredJob:
    number, now = (db.scalar(select(func.max(jobs.c.number))) or 0) + 1, time.time()
    db.execute(
        insert(jobs),
        {"id": new_id(), "number": number, "spec": spec, "state": state, "message": ""}
        | {"driver": _driver(psutil.Process()), "created": now, "updated": now},
    )
    return load_job(db, number)


def set_state(db: Connection, job: str, state: JobState, message: str = "", **columns: object) -> None:
    db.execute(
        update(jobs).filter_by(id=job).values(state=state, message=message, updated=time.time(), **columns)
    )


def hand_over(db: Connection, job: str, driver: psutil.Process) -> None:
    set_state(db, job, "starting", driver=_driver(driver))


def load_job(db: Connection, number: int) -> StoredJob:
    row = db.execute(select(jobs).filter_by(number=number)).one_or_none()
    if row is None:
        raise WgfarmError(f"there is no job {number}; `wgfarm jobs` lists them")
    return _job(row)


def load_jobs(db: Connection) -> list[StoredJob]:
    return [_job(row) for row in db.execute(select(jobs).order_by(jobs.c.number))]


def _driver(process: psutil.Process) -> dict[str, Any]:
    return {"host": socket.gethostname(), "process": identify(process)}


def _job(row: Row[*tuple[Any, ...]]) -> StoredJob:
    state = row.state
    if state in ACTIVE and not (
        row.driver["host"] == socket.gethostname() and is_alive(row.driver["process"])
    ):
        state = "interrupted"
    return StoredJob(row.id, row.number, row.spec, state, row.message, row.created, row.started, row.updated)
