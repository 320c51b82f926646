"""A job on the terminal: progress bars while it runs, and a summary when it ends."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from wgfarm.analysis.progress import Job
from wgfarm.analysis.rows import label
from wgfarm.analysis.tables import Filter, efficiency_rows, failure_rows
from wgfarm.cli.options import command_line
from wgfarm.cli.output import duration, percent, plain, say, show, show_json, show_table
from wgfarm.jobs import control
from wgfarm.store.database import Store
from wgfarm.store.jobs import StoredJob

FINDINGS_SHOWN = 12
# Off a terminal, a line for each such share of a device's cases.
LOG_STEP = 0.25


def attend(store: Store, job: StoredJob) -> Job:
    """Ctrl-C stops the job, and returns it as it then stands."""
    console = Console(stderr=True)
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
    )
    bars: dict[str, TaskID] = {}
    logged: dict[str, int] = defaultdict(int)
    say(f"Job {job.number} is starting.")
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, refresh_per_second=2
    ) as ui:

        def watch(now: Job) -> None:
            for device in now.devices:
                if device.device not in bars:
                    bars[device.device] = ui.add_task(plain(device.device), total=device.total)
                ui.update(bars[device.device], completed=device.done, total=device.total)
                step = int(device.done / device.total / LOG_STEP)
                if not console.is_terminal and step > logged[device.device]:
                    logged[device.device] = step
                    say(f"{device.device}: {device.done} of {device.total} cases")

        try:
            return control.attend(store, job, say, watch)
        except KeyboardInterrupt:
            return control.status(store, job.number)


def conclude(store: Store, job: Job, db: Path, as_json: bool) -> int:
    """Prints the summary, and returns the exit status."""
    with store.read() as connection:
        efficiency = efficiency_rows(connection, Filter(job=job.number)).records()
        failures = failure_rows(connection, Filter(job=job.number)).records()
    if as_json:
        show_json(job.to_json() | {"efficiency": efficiency, "findings": [_finding(row) for row in failures]})
    else:
        _summarise(job, efficiency, failures, db)
    if job.shortfall:
        say(f"error: {job.shortfall}")
        return 2
    return 1 if failures else 0


def _finding(row: dict[str, Any]) -> dict[str, Any]:
    return {
        key: row[key]
        for key in ("package", "kind", "case", "variant", "tunables", "device", "status", "reason")
    }


def _summarise(job: Job, efficiency: list[dict[str, Any]], failures: list[dict[str, Any]], db: Path) -> None:
    if not job.devices:
        return
    done, total = (sum(getattr(device, count) for device in job.devices) for count in ("done", "total"))
    show(
        f"Job {job.number}: {done} of {total} cases, {job.measured} plans measured in {duration(job.seconds)}.\n"
    )
    counts = ("cases", "failures", "broken", "unverified", "skipped")
    if efficiency:
        show_table(
            ("package", "device", "efficiency", "worst", *counts),
            [
                (
                    r["package"],
                    r["device"],
                    percent(r["efficiency"]),
                    percent(r["worst"]),
                    *(r[c] for c in counts),
                )
                for r in efficiency
            ],
        )
        show(
            "\nEfficiency is the best correct candidate's time over that of the one that the manifest selects."
        )
    if any(row["software"] for row in efficiency):
        show("Software devices show whether kernels are right. Their times say little about a GPU.")
    for device in job.devices:
        if device.note:
            show(f"{device.device}: {device.note}")
    if done:
        _list_findings(failures)
    if done < total:
        show(f"\nNext: {command_line('resume', str(job.number), db=db)}")
    elif failures:
        show(f"\nNext: {command_line('results', '--failed', db=db)}")
    elif any(row["timed"] for row in efficiency):
        show(f"\nNext: {command_line('recommend', db=db)}")


def _list_findings(failures: list[dict[str, Any]]) -> None:
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in failures:
        groups[row["package"], row["variant"], row["status"], row["device"]].append(row)
    show("\nFindings:" if groups else "\nNo kernel was found wrong.")
    for (package, variant, status, device), rows in list(groups.items())[:FINDINGS_SHOWN]:
        first = rows[0]
        selected = ", where the manifest selects it" if any(row["selected"] for row in rows) else ""
        cases = len({(row["kind"], row["case"]) for row in rows})
        what = f"{variant}: {status}" if variant else "a faulty case"
        show(f"  {package} {what} on {device}, in {cases} case{'s' * (cases > 1)}{selected}")
        reason = " ".join(first["reason"].split())[:200]
        show(
            f"    {first['kind']}/{first['case']}, {label(variant, first['tunables'], first['mask'])}: {reason}"
        )
    if len(groups) > FINDINGS_SHOWN:
        show(f"  and {len(groups) - FINDINGS_SHOWN} more")
