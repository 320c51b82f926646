"""Work for a host that runs alone.

The file is itself a store: the packages, the job's spec, and what has been measured already. The host takes
it in and runs the job, and so measures just what its devices lack.
"""

import json
import tempfile
from collections.abc import Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sqlalchemy import delete

from wgfarm.jobs.agenda import Agenda
from wgfarm.jobs.request import check
from wgfarm.jobs.spec import JobSpec, device_matches
from wgfarm.store import schema
from wgfarm.store.database import Store
from wgfarm.store.devices import load_devices
from wgfarm.store.jobs import create_job, load_jobs, set_state
from wgfarm.store.merge import copy_known, merge, snapshot
from wgfarm.store.packages import load_package, save_package
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.hashing import content_hash
from wgfarm_kernels.package import Package


def emit(store: Store, packages: Sequence[Package], spec: JobSpec, path: Path) -> None:
    if path.exists():
        raise WgfarmError(f"{path}: exists already; remove it or name another file")
    with store.read() as db:
        devices = [device for device in load_devices(db) if device_matches(device.name, spec.devices)]
    agenda = Agenda(spec, packages)
    workloads = {(d.key, item.subject.workload(item.case)) for d in devices for item in agenda.items(d.key)}
    with tempfile.TemporaryDirectory(dir=path.absolute().parent) as folder:
        with closing(Store(Path(folder, "work.db"))) as work:
            with work.write() as db:
                for package in packages:
                    save_package(db, package)
            copy_known(store, work, {(device, w.data_key, w.check_key) for device, w in workloads})
            with work.write() as db:
                job = create_job(db, spec.model_dump(mode="json") | {"issued": schema.new_id()}, "emitted")
                set_state(db, job.id, "emitted", json.dumps([_keys(agenda), _versions()]))
            with work.connect() as db:
                db.exec_driver_sql("PRAGMA journal_mode = DELETE")
        work.path.rename(path)


def take_in(store: Store, path: Path, **own_options: Any) -> tuple[list[Package], JobSpec]:
    """The job in an emitted file. Which Ray to use is never the file's to say."""
    with snapshot(path) as work:
        with work.write() as db:
            job = next((job for job in load_jobs(db) if job.state == "emitted"), None)
            if job is None:
                raise WgfarmError(f"{path}: a store, but not one that `wgfarm run --emit` wrote")
            spec = JobSpec.of(**job.spec | {"address": None} | own_options)
            packages = [load_package(db, revision) for revision in spec.revisions]
            check(packages, spec)
            keys, versions = json.loads(job.message)
            if keys != _keys(Agenda(JobSpec.of(**job.spec), packages)):
                raise WgfarmError(
                    f"{path}: this host would make other inputs or references, and its results would not count "
                    f"there. Install the same versions: {versions} there, {_versions()} here"
                )
            db.execute(delete(schema.jobs).filter_by(id=job.id))
        merge(store, work)
    return packages, spec


def _keys(agenda: Agenda) -> str:
    workloads = [s.workload(case) for s in agenda.subjects.values() for case in s.cases.values()]
    return content_hash([(workload.data_key, workload.check_key) for workload in workloads])


def _versions() -> str:
    return " ".join(f"{name}=={version(name)}" for name in ("wgfarm", "numpy", "onnx", "onnxruntime"))
