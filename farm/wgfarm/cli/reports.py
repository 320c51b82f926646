"""Commands that read results."""

import sys
from collections import Counter
from typing import Annotated

from typer import Exit, Option

from wgfarm.cli import options as o
from wgfarm.cli.output import micros, show, show_json, show_table


def results(
    sources: o.Packages = None,
    case: o.Cases = None,
    device: o.Devices = None,
    job: Annotated[int | None, Option(min=0, max=2**62, help="This job's results, not the newest.")] = None,
    failed: Annotated[bool, Option("--failed", help="Only faults, with their whole messages.")] = False,
    masks: Annotated[
        bool, Option("--masks", help="Also plans that only a poorer browser would run.")
    ] = False,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Show a row for each candidate, case and device."""
    from wgfarm.analysis import formats, tables
    from wgfarm.analysis.names import find_names
    from wgfarm.analysis.rows import label

    with o.open_store(db).read() as connection:
        where = tables.Filter(find_names(connection, sources or ()), device or (), case or (), job)
        rows = (
            tables.failure_rows(connection, where)
            if failed
            else tables.result_rows(connection, where, masks=masks)
        )
    if as_json:
        return show_json(rows.records())
    if as_csv:
        return formats.write_csv(rows, sys.stdout)
    if not rows.values:
        return show("No faults." if failed else "No results.")
    lines = []
    for row in rows.records():
        candidate = label(row["variant"], row["tunables"], row["mask"])
        place = (row["package"], f"{row['kind']}/{row['case']}", row["device"], candidate)
        notes = [flag.replace("_", " ") for flag in _FLAGS if row[flag]] + ["host clock"] * (
            row["clock"] == "host"
        )
        if failed:
            show(f"{row['status']}: {', '.join(filter(None, (*place, *notes)))}")
            show("".join(f"    {line}\n" for line in row["reason"].splitlines()))
        else:
            remarks = ", ".join(filter(None, [*notes, row["reason"][:160]]))
            lines.append((*place, row["status"], micros(row["median_us"]), remarks))
    return (
        None
        if failed
        else show_table(("package", "case", "device", "candidate", "status", "time", ""), lines)
    )


_FLAGS = ("selected", "demoted", "superseded", "reused", "substitute_inputs")


def compare(
    first: o.JobNumber,
    second: o.JobNumber,
    markdown: Annotated[bool, Option("--markdown", help="Print a Markdown table.")] = False,
    every: Annotated[bool, Option("--all", help="List the cases that did not change too.")] = False,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Say what became faster, slower or wrong from one job to another."""
    from wgfarm.analysis.compare import FINDINGS, UNFINISHED, compare_jobs

    with o.open_store(db).read() as connection:
        rows = compare_jobs(connection, first, second).records()
    if as_json:
        show_json(rows)
    else:
        header = ("package", "case", "device", "before", "after", "change", "verdict", "")
        lines = [
            (
                *(row["package"], f"{row['kind']}/{row['case']}", row["device"]),
                *(micros(row["before_us"]), micros(row["after_us"])),
                f"{row['ratio'] - 1:+.1%}" if row["ratio"] else "-",
                *(row["verdict"], row["note"][:160]),
            )
            for row in rows
            if every or row["verdict"] not in ("same", "not measured again")
        ]
        counts = Counter(row["verdict"] for row in rows)
        show(
            f"Job {first} to job {second}: {', '.join(f'{n} {v}' for v, n in counts.most_common()) or 'no change'}.\n"
        )
        if lines and markdown:
            from wgfarm.markdown import code, table

            show(table(header, [[*map(code, line[:3]), *line[3:7], code(line[7])] for line in lines]))
        elif lines:
            show_table(header, lines)
    verdicts = {row["verdict"] for row in rows}
    raise Exit(1 if verdicts.intersection(FINDINGS) else 2 if UNFINISHED in verdicts else 0)
