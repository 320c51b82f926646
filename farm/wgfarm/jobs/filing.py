"""What a sheet leaves in the store: a row for each candidate, and a summary."""

import json
from typing import Any

from sqlalchemy import Connection

from wgfarm.jobs.roster import ORIGINAL, Entry
from wgfarm.jobs.sheet import Sheet
from wgfarm.store.ledger import Record
from wgfarm.store.units import NO_BEST, file_unit, mark_run
from wgfarm_kernels.planner import Candidate

Row = dict[str, Any]


def file_sheet(db: Connection, sheet: Sheet, unit_id: str, job: str, *, finished: bool) -> None:
    """A sheet that is cut short is filed only for a finding. It keeps what was known before, and has no best."""
    if not finished:
        if not sheet.found_fault():
            return
        sheet.recall(db)
    unit, spec, times, verdicts = sheet.item.unit, sheet.spec, sheet.times(), sheet.ledger.verdicts
    entries = sheet.roster.entries.values()
    rows = [
        _row(e, verdicts, times) for e in entries if not e.candidate.plan or e.candidate.plan.hash in verdicts
    ]
    summary = _describe_case(sheet) | _summarise(sheet, [row for row in rows if not row["mask"]])
    if not finished:
        summary |= NO_BEST
    if not rows:
        reason = sheet.skipped or "no variant is eligible"
        nothing = Entry(Candidate("", {}, False, False, False, None, reason, over_limit=True))
        rows = [_row(nothing, {}, {}) | {"faulty": sheet.faulty}]
    summary["failures"] = sum(row["faulty"] for row in rows)
    file_unit(db, unit_id, unit, summary, rows, current=not spec.baseline, finished=finished)
    if not spec.baseline:
        mark_run(db, unit, spec.issued or job)


def _row(entry: Entry, verdicts: dict[str, Record], times: dict[str, Record]) -> Row:
    candidate, plan = entry.candidate, entry.candidate.plan and entry.candidate.plan.hash
    verdict = verdicts[plan] if plan else None
    status = verdict.status if verdict else "skipped" if candidate.over_limit else "compile_error"
    return {
        "variant": candidate.variant,
        "tunables": json.dumps(candidate.tunables, sort_keys=True),
        "mask": entry.mask,
        "extra": entry.extra,
        "demoted": candidate.demoted,
        "superseded": candidate.superseded,
        "selected": candidate.selected and not entry.mask,
        "status": status,
        "faulty": entry.mask != ORIGINAL and (verdict.faulty if verdict else not candidate.over_limit),
        "reason": candidate.problem,
        "plan": plan,
        "batch": verdict and times.get(verdict.plan, verdict).batch,
    }


def _describe_case(sheet: Sheet) -> Row:
    case = sheet.item.case
    described: Row = {"preset": case.preset, "elements": sheet.elements}
    if not sheet.skipped:
        workload, metrics = sheet.item.subject.workload(case), case.metrics()
        described |= {"data_key": workload.data_key, "substitute_inputs": workload.substitute_inputs}
        described |= {"bytes": metrics.get("bytes"), "flops": metrics.get("flops")}
    return described


def _summarise(sheet: Sheet, own: list[Row]) -> Row:
    """Also marks as faulty a selected candidate that is beyond the device, where another is not."""
    medians = sheet.medians()
    timed = [row for row in own if row["plan"] in medians]
    best = min(timed, key=lambda row: (medians[row["plan"]], not row["selected"]), default=None)
    summary: Row = {
        "candidates": len(own),
        "space": float(max(sheet.space_size, len(own))),
        "best": best and best["variant"],
        "best_tunables": best and best["tunables"],
        "best_us": best and medians[best["plan"]],
        "efficiency": None,
        "broken": False,
    }
    if selected := next((row for row in own if row["selected"]), None):
        others_run = any(row["status"] in ("pass", "unverified") for row in own)
        selected["faulty"] |= selected["status"] == "skipped" and others_run
        summary |= {"selected": selected["variant"], "broken": selected["faulty"]}
        summary |= {f"selected_{key}": selected[key] for key in ("status", "plan", "batch")}
        if selected["plan"] in medians and not sheet.item.case.tunables:
            summary["efficiency"] = summary["best_us"] / medians[selected["plan"]]
    return summary
