"""Starting, watching, cancelling and resuming jobs. The work itself happens in a driver process."""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, Any

import psutil
from sqlalchemy import Connection

from wgfarm.analysis.progress import Job, describe_job
from wgfarm.cluster.membership import farm_address, state_dir
from wgfarm.jobs.spec import JobSpec
from wgfarm.processes import spawn
from wgfarm.store.database import Store
from wgfarm.store.devices import save_seat
from wgfarm.store.jobs import ACTIVE, StoredJob, create_job, hand_over, load_job, set_state
from wgfarm.store.packages import save_package
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.folders import cache_dir
from wgfarm_kernels.package import Package

Say = Callable[[str], None]
Watcher = Callable[[Job], None]

WATCH_EVERY_S = 0.5


def create(store: Store, packages: Sequence[Package], spec: JobSpec) -> StoredJob:
    with store.write() as db:
        for package in packages:
            save_package(db, package)
        return create_job(db, spec.model_dump(mode="json"), "starting")


def reopen(store: Store, number: int) -> StoredJob:
    with store.write() as db:
        job = load_job(db, number)
        if job.state in ACTIVE:
            raise WgfarmError(f"job {number} is still {job.state}")
        hand_over(db, job.id, psutil.Process())
    return job


def cancel(store: Store, number: int) -> Job:
    """Asks the driver to stop, and waits until it has. All that was measured stays."""
    with store.write() as db:
        job = load_job(db, number)
        if job.state in ACTIVE:
            set_state(db, job.id, "cancelling")
        elif job.state in ("interrupted", "incomplete"):
            set_state(db, job.id, "cancelled")
    return wait(store, number)


def wait(store: Store, number: int, watch: Watcher = lambda _: None) -> Job:
    while (job := status(store, number)).state in ACTIVE:
        watch(job)
        time.sleep(WATCH_EVERY_S)
    return job


def status(store: Store, number: int) -> Job:
    with store.read() as db:
        return describe_job(db, load_job(db, number))


def detach(store: Store, job: StoredJob) -> Job:
    """Runs the job in the background. What its driver says goes to `logs/` in the cache folder."""
    log = cache_dir() / "logs" / f"{job.id}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output, store.write() as db:
        driver = _take_over(db, store, job, "detached", stdin=subprocess.DEVNULL, stdout=output)
    threading.Thread(target=driver.wait, daemon=True).start()
    return status(store, job.number)


def attend(store: Store, job: StoredJob, say: Say, watch: Watcher) -> Job:
    """Runs the job to its end. On any exception here, Ctrl-C included, the job is stopped first."""
    with store.write() as db:
        driver = _take_over(db, store, job, "attached", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert driver.stdin and driver.stdout
    relay = threading.Thread(target=_relay, args=(driver.stdout, say), daemon=True)
    relay.start()
    try:
        while driver.poll() is None:
            watch(status(store, job.number))
            with suppress(subprocess.TimeoutExpired):
                driver.wait(WATCH_EVERY_S)
    finally:
        driver.stdin.close()
        driver.wait()
        relay.join(1)
    return status(store, job.number)


def survey(store: Store, address: str | None, software: bool, say: Say) -> float:
    """Stores the seats of the farm, or of this host. Returns a moment since which exactly those were seen."""
    began = time.time()
    if address := farm_address(address):
        kind = "software" if software else "hardware"
        with _spawn_driver(store, "survey", address, kind, stdout=subprocess.PIPE) as driver:
            lines = driver.communicate()[0].decode(errors="replace").splitlines()
        if driver.returncode:
            raise WgfarmError("\n".join(lines) or "the search for devices failed")
        for line in lines:
            say(line)
    else:
        from wgfarm_agents.discovery import find_seats

        seats = find_seats(software, say)
        with store.write() as db:
            for seat in seats:
                save_seat(db, socket.gethostname(), seat)
    return began


def _take_over(
    db: Connection, store: Store, job: StoredJob, mode: str, **pipes: Any
) -> "subprocess.Popen[bytes]":
    driver = _spawn_driver(store, str(job.number), mode, **pipes)
    hand_over(db, job.id, psutil.Process(driver.pid))
    return driver


def _spawn_driver(store: Store, *arguments: str, **pipes: Any) -> "subprocess.Popen[bytes]":
    # Ray puts its driver's working folder on its workers' import path, so it must not be a package's.
    folder = cache_dir() / "logs"
    folder.mkdir(parents=True, exist_ok=True)
    fixed = {"WGFARM_CACHE": str(cache_dir()), "WGFARM_STATE": str(state_dir().parent)}
    options = {"stderr": subprocess.STDOUT, "cwd": folder, "env": os.environ | fixed}
    return spawn("wgfarm.jobs.driver", str(store.path), *arguments, **options, **pipes)


def _relay(output: IO[bytes], say: Say) -> None:
    with output:
        for line in output:
            say(line.decode(errors="replace").rstrip())
