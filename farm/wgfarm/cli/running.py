"""Commands that start and control jobs."""

import json
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from wgfarm.cli import options as o
from wgfarm.cli.output import duration, say, show, show_json, show_table
from wgfarm_kernels.errors import WgfarmError

if TYPE_CHECKING:
    from wgfarm.analysis.progress import Job
    from wgfarm.analysis.rows import Rows
    from wgfarm.store.database import Store
    from wgfarm.store.jobs import StoredJob

_UNITS = {"s": 1, "m": 60, "h": 3600}


def run(
    sources: o.Packages = None,
    preset: Annotated[list[str] | None, Option(metavar="NAME", help="Only benches of these presets.")] = None,
    case: o.Cases = None,
    device: o.Devices = None,
    software: o.Software = False,
    tests_only: Annotated[bool, Option("--tests-only", help="Time nothing.")] = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="For each candidate.")] = 30.0,
    budget: Annotated[
        str | None, Option(metavar="TIME", help="Stop after so long: 90, 90s, 10m or 2h.")
    ] = None,
    fresh: Annotated[bool, Option("--fresh", help="Measure everything again.")] = False,
    cache: Annotated[
        Literal["warm", "cold"], Option(help="Cold rotates buffers past the GPU's cache.")
    ] = "warm",
    calls: Annotated[
        int, Option(metavar="N", help="Calls in one submit: 1 as in a browser, 0 as needed.")
    ] = 0,
    explore: Annotated[bool, Option("--explore", help="Search beyond the declared tunable values.")] = False,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="NAME=A,B", help="Also try these values.")
    ] = None,
    missing: Annotated[
        bool, Option("--missing", help="Measure what recommendations are waiting for.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Give counts and a time estimate, and stop.")] = False,
    detach: o.Detach = False,
    emit: Annotated[
        Path | None, Option(metavar="FILE", help="Write the job for a host that runs alone.")
    ] = None,
    from_: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Run the job that --emit wrote.")
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write a JUnit report.")] = None,
    address: o.Address = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Test, then benchmark, on every device. With no PKG, the library's quick preset."""
    from wgfarm.jobs import control, handoff, request
    from wgfarm.jobs.estimate import estimate
    from wgfarm.jobs.spec import JobSpec

    asked = JobSpec.of(
        presets=preset or (),
        cases=case or (),
        devices=device or (),
        software=software,
        tests_only=tests_only,
        timeout=timeout,
        budget=_seconds(budget),
        fresh=fresh,
        cache=cache,
        calls=calls,
        explore=explore,
        values=_values(set_),
        address=address,
    ).model_dump(exclude_defaults=True)
    if junit and (detach or dry_run or emit):
        raise WgfarmError(
            "--junit needs a job that runs to its end here, without --detach, --dry-run or --emit"
        )
    if from_ and (sources or missing):
        raise WgfarmError("--from brings its own packages")
    for file in (junit, emit):
        if file and not file.absolute().parent.is_dir():
            raise WgfarmError(f"{file}: its folder does not exist")
    store = o.open_store(db, create=not missing)
    if from_:
        packages, spec = handoff.take_in(store, from_, **asked)
    else:
        packages, spec = request.prepare(store, sources or (), say, missing=missing, **asked)
    if spec.requests == ():
        _tell({"measured": 0}, "No recommendation is waiting for a measurement.", as_json)
    elif dry_run:
        since = control.survey(store, spec.address, spec.software, say)
        with store.read() as connection:
            _show_estimate(estimate(connection, packages, spec, since), as_json)
    elif emit:
        handoff.emit(store, packages, spec, emit)
        there = o.command_line("run", "--from", emit.name, db=o.DEFAULT_DB)
        back = o.command_line("merge", "THAT_STORE", db=db)
        _tell({"file": str(emit)}, f"Wrote {emit}.\nOn the other host: {there}\nThen here: {back}", as_json)
    else:
        _start(store, control.create(store, packages, spec), db, detach, as_json, junit)


def jobs(db: o.Db = o.DEFAULT_DB, as_json: o.AsJson = False) -> None:
    """List jobs and their progress."""
    import time

    from wgfarm.analysis.progress import describe_jobs

    with o.open_store(db).read() as connection:
        found = [job.to_json() for job in describe_jobs(connection)]
    if as_json:
        return show_json(found)
    return show_table(
        ("job", "created", "state", "cases", "of", "failures", "time", "packages", "note"),
        [
            (
                job["job"],
                time.strftime("%Y-%m-%d %H:%M", time.localtime(job["created"])),
                *(job[key] for key in ("state", "done", "total", "failures")),
                duration(job["seconds"] or None),
                ", ".join(job["packages"])
                if len(job["packages"]) < 3
                else f"{len(job['packages'])} packages",
                "; ".join(filter(None, [job["message"], *(device["note"] for device in job["devices"])])),
            )
            for job in found
        ],
    )


def cancel(number: o.JobNumber, db: o.Db = o.DEFAULT_DB, as_json: o.AsJson = False) -> None:
    """Stop a job. Its results stay, and it can be resumed."""
    from wgfarm.jobs import control

    job = control.cancel(o.open_store(db), number)
    _tell(job.to_json(), f"Job {number} is {job.state}.", as_json)


def resume(
    number: o.JobNumber, detach: o.Detach = False, db: o.Db = o.DEFAULT_DB, as_json: o.AsJson = False
) -> None:
    """Measure what a job still lacks."""
    from wgfarm.jobs import control

    store = o.open_store(db)
    _start(store, control.reopen(store, number), db, detach, as_json)


def _start(
    store: "Store", job: "StoredJob", db: Path, detach: bool, as_json: bool, junit: Path | None = None
) -> None:
    from wgfarm.cli import watching
    from wgfarm.jobs import control

    if detach:
        text = f"Job {job.number} runs in the background.\nNext: {o.command_line('jobs', db=db)}"
        return _tell(control.detach(store, job).to_json(), text, as_json)
    ended = watching.attend(store, job)
    if junit:
        junit.write_bytes(_junit(store, ended))
    raise Exit(watching.conclude(store, ended, db, as_json))


def _junit(store: "Store", job: "Job") -> bytes:
    from wgfarm.analysis.formats import junit
    from wgfarm.analysis.tables import Filter, result_rows

    with store.read() as db:
        return junit(result_rows(db, Filter(job=job.number)), job.shortfall)


def _tell(document: object, text: str, as_json: bool) -> None:
    if as_json:
        show_json(document)
    else:
        show(text)


def _show_estimate(rows: "Rows", as_json: bool) -> None:
    if not rows.values:
        raise WgfarmError("no device matches; `wgfarm devices` lists them")
    if as_json:
        return show_json(rows.records())
    return show_table(
        ("device", "cards", "cases", "plans", "to measure", "about", ""),
        [(*row[:5], duration(row[5] or None), "" if row[6] else "a first guess") for row in rows.values],
    )


def _seconds(text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return float(text[:-1]) * _UNITS[text[-1]] if text[-1:] in _UNITS else float(text)
    except ValueError:
        raise WgfarmError(f"--budget {text}: write a time such as 90, 90s, 10m or 2h") from None


def _values(pairs: list[str] | None) -> dict[str, list[object]]:
    def value(text: str) -> object:
        with suppress(ValueError):
            return json.loads(text)
        return text

    values: dict[str, list[object]] = {}
    for name, texts in o.assignments("--set", pairs):
        values.setdefault(name, []).extend(value(text.strip()) for text in texts.split(",") if text.strip())
    return values
