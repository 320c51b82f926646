"""The Python API. Tables come as pandas data frames."""

import glob
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from wgfarm.analysis import candidates, contents, progress, standings, tables
from wgfarm.analysis.compare import compare_jobs
from wgfarm.analysis.names import find_names, find_package
from wgfarm.analysis.progress import Job
from wgfarm.analysis.reproduce import Reproduction, reproduce
from wgfarm.analysis.rows import Rows
from wgfarm.analysis.versus import capability_rows, versus_rows
from wgfarm.jobs import control, request
from wgfarm.jobs.estimate import estimate
from wgfarm.recommend import Missing, Options, Recommendation
from wgfarm.store.database import Store
from wgfarm.store.jobs import StoredJob
from wgfarm.store.merge import merge_file
from wgfarm.store.packages import load_package
from wgfarm.tuning import Picks, Study, follow_up, verified_gains
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import Package

if TYPE_CHECKING:
    from pandas import DataFrame

    from wgfarm.export import Export

Source = str | os.PathLike[str] | Package
Names = str | Sequence[str]


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


class Farm:
    """A store, and the jobs that fill it. Failures that a user can mend raise `WgfarmError`."""

    def __init__(
        self, db: str | os.PathLike[str] | None = None, say: Callable[[str], None] = _to_stderr
    ) -> None:
        self._store = Store(Path(db or os.environ.get("WGFARM_DB") or "wgfarm.db"))
        self._say = say

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    def devices(
        self, *, look: bool = True, software: bool = False, address: str | None = None
    ) -> "DataFrame":
        """The seats of this host or its farm. Without `look`, all that the store has ever seen."""
        since = control.survey(self._store, address, software, self._say) if look else 0.0
        with self._store.read() as db:
            return progress.fleet(db, since).frame()

    def run(self, *packages: Source, detach: bool = False, **options: Any) -> Job:
        """Runs a job to its end, or starts it in the background. The options are those of `wgfarm run`."""
        loaded, spec = request.prepare(self._store, [*map(_source, packages)], self._say, **options)
        return self._start(control.create(self._store, loaded, spec), detach)

    def estimate(self, *packages: Source, **options: Any) -> "DataFrame":
        """What `run` would measure on each stored device, and in about how many seconds."""
        loaded, spec = request.prepare(self._store, [*map(_source, packages)], self._say, **options)
        with self._store.read() as db:
            return estimate(db, loaded, spec).frame()

    def resume(self, job: int, *, detach: bool = False) -> Job:
        return self._start(control.reopen(self._store, job), detach)

    def cancel(self, job: int) -> Job:
        return control.cancel(self._store, job)

    def wait(self, job: int) -> Job:
        return control.wait(self._store, job)

    def job(self, job: int) -> Job:
        return control.status(self._store, job)

    def jobs(self) -> list[Job]:
        with self._store.read() as db:
            return progress.describe_jobs(db)

    def results(
        self, *packages: Source, masks: bool = False, samples: bool = False, **where: Any
    ) -> "DataFrame":
        """A row for each candidate, case and device. Like all tables, it takes `devices`, `cases` and `job`."""
        return self._table(tables.result_rows, packages, where, masks=masks, samples=samples)

    def failures(self, *packages: Source, **where: Any) -> "DataFrame":
        """The faulty rows of `results`, with their first wrong elements."""
        return self._table(tables.failure_rows, packages, where)

    def cases(self, *packages: Source, **where: Any) -> "DataFrame":
        """A row for each case and device: the selected candidate beside the best."""
        return self._table(tables.case_rows, packages, where)

    def history(self, *packages: Source, **where: Any) -> "DataFrame":
        """The bench rows of `cases`, from every job and revision."""
        return self._table(tables.history_rows, packages, where)

    def efficiency(self, *packages: Source, **where: Any) -> "DataFrame":
        """A row for each package and device."""
        return self._table(tables.efficiency_rows, packages, where)

    def standings(self, *packages: Source, **where: Any) -> "DataFrame":
        """`efficiency` with each package's totals, the largest possible gain first."""
        return self._table(standings.standing_rows, packages, where)

    def candidates(self, *packages: Source, samples: bool = False, **where: Any) -> "DataFrame":
        """The bench rows of `results`, each against the best of its case and device."""
        return self._table(candidates.candidate_rows, packages, where, samples=samples)

    def variants(self, *packages: Source, **where: Any) -> "DataFrame":
        """Of `candidates`, the fastest of each variant."""
        return self._table(candidates.variant_rows, packages, where)

    def effect(self, package: Source, variant: str, tunables: Sequence[str], **where: Any) -> "DataFrame":
        """Of a variant's `candidates`, the fastest for each combination of these tunables' values."""
        return self._table(candidates.effect_rows, [package], where, variant=variant, tunables=tunables)

    def scaling(self, package: Source, by: str = "elements", **where: Any) -> "DataFrame":
        """`variants` by `elements`, `bytes` or `flops`, with the sizes at which one overtakes another."""
        return self._table(candidates.scaling_rows, [package], where, by=by)

    def versus(self, package: Source, first: str, second: str, **where: Any) -> "DataFrame":
        """Two devices, by their full names, case by case."""
        both = where | {"devices": [glob.escape(first), glob.escape(second)]}
        return self._table(versus_rows, [package], both, first=first, second=second)

    def capabilities(self, devices: Sequence[str]) -> "DataFrame":
        """The features and limits of devices, by their full names, side by side."""
        with self._store.read() as db:
            return capability_rows(db, devices).frame()

    def reproduce(self, result: Mapping[str, Any]) -> Reproduction:
        """The WGSL of a row of `results` or `failures`, and the command that runs it again."""
        with self._store.read() as db:
            return reproduce(db, result)

    def packages(self) -> "DataFrame":
        """A row for each package that has run, with its last revision."""
        with self._store.read() as db:
            return contents.package_rows(db).frame()

    def revision(self, revision: str) -> Package:
        with self._store.read() as db:
            return load_package(db, revision)

    def stamp(self, package: str | None = None) -> str:
        """A cheap key that changes with the results of the package so named, or of any."""
        with self._store.read() as db:
            return contents.stamp(db, package)

    def compare(self, first: int, second: int, *packages: Source) -> "DataFrame":
        with self._store.read() as db:
            return compare_jobs(db, first, second, find_names(db, [*map(_source, packages)])).frame()

    def package(self, source: Source) -> Package:
        """A folder's package, or by name the revision that ran last."""
        with self._store.read() as db:
            return find_package(db, _source(source))

    def study(self, package: Source, *, ignore_devices: Names = (), **options: Any) -> Study:
        """A package's evidence, to advise on and to export from. The options are those of `wgfarm recommend`."""
        with self._store.read() as db:
            return Study.load(db, _source(package), Options(**options), _names(ignore_devices))

    def measure(self, study: Study, missing: Sequence[Missing], *, detach: bool = False) -> Job:
        """Runs the candidates that a study lacks, by the method of the times that it has."""
        return self.run(study.package, detach=detach, **follow_up([(study, missing)]))

    def recommend(self, package: Source, **options: Any) -> "DataFrame":
        """A row for each recommended edit, in the order in which they apply."""
        found = self.study(package, **options).advise().to_json()["recommendations"]
        columns = ["id", "title", *(field.name for field in fields(Recommendation))]
        return Rows(columns, [[row[name] for name in columns] for row in found]).frame()

    def export(
        self,
        package: Source,
        out: str | os.PathLike[str],
        *,
        edits: Picks = None,
        overwrite: bool = False,
        **options: Any,
    ) -> "Export":
        """Writes the package with all recommended edits, or with those given by id."""
        export = self.study(package, **options).export(edits)
        export.write(Path(out), overwrite=overwrite)
        return export

    def verify(self, study: Study, export: "Export", **options: Any) -> "DataFrame":
        """Measures a study's export beside its original, and gives predicted and measured gains."""
        spec = study.verification(export, **options)
        job = self._start(control.create(self._store, [study.package, export.package], spec), detach=False)
        if job.shortfall:
            raise WgfarmError(job.shortfall)
        with self._store.read() as db:
            return verified_gains(db, job.number, export).frame()

    def merge(self, file: str | os.PathLike[str]) -> dict[str, int]:
        return merge_file(self._store, Path(file))

    def _start(self, job: StoredJob, detach: bool) -> Job:
        if detach:
            return control.detach(self._store, job)
        ended = control.attend(self._store, job, self._say, lambda _: None)
        if ended.state == "failed":
            raise WgfarmError(ended.shortfall)
        return ended

    def _table(
        self, rows: Callable[..., Rows], packages: Sequence[Source], where: dict[str, Any], **options: Any
    ) -> "DataFrame":
        globs = {key: _names(where.pop(key, ())) for key in ("devices", "cases")}
        with self._store.read() as db:
            names = find_names(db, [*map(_source, packages)])
            return rows(
                db, tables.Filter(names, globs["devices"], globs["cases"], **where), **options
            ).frame()


def _source(source: Source) -> str | Package:
    return source if isinstance(source, Package) else os.fspath(source)


def _names(names: Names) -> Sequence[str]:
    return [names] if isinstance(names, str) else names
