"""What the GPU benchmarks share: jobs on agents that are already up, and packages with other cases."""

import asyncio
import json
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import wgfarm.jobs.exploring  # noqa: F401 (as for the peers, imports are not timed)
from wgfarm.cluster.session import connect
from wgfarm.jobs import control, request
from wgfarm.jobs.driver import share_interpreter
from wgfarm.jobs.runner import Runner
from wgfarm.jobs.spec import device_matches
from wgfarm.store.database import Store
from wgfarm.store.jobs import end_work
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package
from wgfarm_kernels.sources import load_packages


def benches(name):
    """A library package's bench.json."""
    return json.loads(load_packages(name)[0].files["bench.json"])


def published_cases(name):
    path = Path(os.environ["WGFARM_CORPUS"], name, "build", "webgpu", "bench.json")
    return json.loads(path.read_bytes())["cases"]


def library_space(name, wide):
    """The space that a library package declares for all its cases, or the widest that it declares for one."""
    document = benches(name)
    own = [case.get("tunableSpace", {}) for case in document["cases"] if wide]
    return document.get("tunableSpace", {}) | max(own, key=lambda s: sum(map(len, s.values())), default={})


def with_benches(name, cases, space=None, tests=False):
    """The files of a library package with these bench cases."""
    files = {
        file: data for file, data in load_packages(name)[0].files.items() if tests or file != "test.json"
    }
    files["bench.json"] = json.dumps({"tunableSpace": space or {}, "cases": cases}).encode()
    return files | {"metadata.json": refreshed(files)}


def cold(function, *arguments, **options):
    """Calls it in a new process, with empty caches of references and of the driver's compiled shaders."""
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child,
    ):
        return child.submit(_in_empty_caches, folder, function, arguments, options).result()


def _in_empty_caches(folder, function, arguments, options):
    from wgfarm_kernels.folders import cache_dir

    for kept in cache_dir().glob("*") if cache_dir().exists() else ():
        if kept.name not in ("references", "logs"):
            Path(folder, kept.name).symlink_to(kept)
    os.environ.update(
        dict.fromkeys(("WGFARM_CACHE", "XDG_CACHE_HOME", "__GL_SHADER_DISK_CACHE_PATH"), folder)
    )
    return function(*arguments, **options)


@dataclass
class Ran:
    """`start_s` is for Ray and the agent; `job_s` runs from making the job to its last stored result."""

    start_s: float
    job_s: float
    sampling_s: float
    plans: int
    failures: int


def run_job(db, packages, device, **options):
    """One job on the first device that matches, as its driver would run it. `packages` are their files."""

    async def work(store, fleet):
        post = next(post for post in fleet.arrivals() if device_matches(post.seat.device.name, [device]))
        await post.open()
        fleet.arrivals = iter([[post]] + [[]] * 10**6).__next__
        ready = time.perf_counter()
        loaded = [Package.from_files(files, "benchmark") for files in packages]
        job = control.create(store, *request.prepare(store, loaded, print, **options))
        ending = await Runner(store, job, fleet, print).run(threading.Event())
        with store.write() as connection:
            end_work(connection, job.id, *ending)
            query = "SELECT total(sampling_s) FROM batches WHERE job = ?"
            sampling_s = connection.exec_driver_sql(query, (job.id,)).scalar()
        done = time.perf_counter()
        status = control.status(store, job.number)
        assert status.state == "done", status
        return Ran(ready - began, done - ready, sampling_s, status.measured, status.failures)

    share_interpreter()
    began = time.perf_counter()
    with (
        closing(Store(Path(db))) as store,
        connect(None, False, lambda text: print(text, file=sys.stderr)) as fleet,
    ):
        return asyncio.run(work(store, fleet))
