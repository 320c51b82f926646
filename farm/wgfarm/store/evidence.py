"""Gathering a package's evidence, by plan, from every job and revision."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, select

from wgfarm.evidence import Evidence, Outcome, Tunables
from wgfarm.jobs.spec import device_matches
from wgfarm.store.devices import load_devices, measured
from wgfarm.store.ledger import Ledger, load_records
from wgfarm.store.packages import latest_revisions
from wgfarm.store.schema import results, revisions, units
from wgfarm_agents.protocol import Method
from wgfarm_kernels.package import Package
from wgfarm_kernels.workload import Workload


def _timing_method(db: Connection, package: Package) -> str:
    """The method with which this revision last ran, or else the last revision of its name."""
    latest = latest_revisions().subquery()
    return (
        db.scalar(select(revisions.c.method).filter_by(id=package.revision))
        or db.scalar(select(latest.c.method).filter_by(package=package.name))
        or Method().key
    )


def load_evidence(db: Connection, package: Package, ignore: Sequence[str] = ()) -> Evidence:
    """From every device that has measured anything, but those that a glob of `ignore` matches."""
    fleet = [d for d in load_devices(db, measured()) if not (ignore and device_matches(d.name, ignore))]
    method = _timing_method(db, package)
    filed = _filed_rows(db, package.revision, method)
    outcomes = {}
    for case in package.cases:
        workload = Workload(package.manifest, case)
        for device in fleet:
            ledger = Ledger(method, load_records(db, device.key, workload))
            rows = filed[device.key, case.id]
            ledger.keep_to_standard([row.plan for row in rows] or list(reversed(ledger.verdicts)))
            # The state of the device that reports show, although another revision may have run since.
            shown = max((row.batch for row in rows if row.status in ("pass", "unverified")), default=None)
            times = {
                plan: record.time for plan, record in ledger.times(ledger.verdicts, beside=shown).items()
            }
            outcomes[device.key, case.id] = {
                plan: Outcome(verdict.status, times.get(plan), verdict.disputed, plan in ledger.crashed)
                for plan, verdict in ledger.verdicts.items()
            }
    tried_on = _extras(db, package.name)
    tried = {json.dumps(setting): setting for settings in tried_on.values() for setting in settings}
    given_up = {
        key: rows[0].reason for key, rows in filed.items() if rows and not rows[0].variant and rows[0].faulty
    }
    return Evidence(fleet, outcomes, list(tried.values()), tried_on, method, given_up)


def _filed_rows(
    db: Connection, revision: str, method: str
) -> dict[tuple[str, str], list[Row[*tuple[Any, ...]]]]:
    """The current results by device and case id, the selected one first."""
    query = (
        select(
            *units.c["device", "kind", "case"],
            *results.c["variant", "plan", "batch", "status", "faulty", "reason"],
        )
        .join_from(units, results)
        .where(units.c.revision == revision, units.c.current, units.c.method.in_(("", method)))
        .order_by(results.c.selected.desc(), results.c.position)
    )
    found = defaultdict(list)
    for row in db.execute(query):
        found[row.device, f"{row.kind}/{row.case}"].append(row)
    return found


def _extras(db: Connection, name: str) -> dict[str, list[tuple[str, Tunables]]]:
    query = (
        select(*units.c["kind", "case"], *results.c["variant", "tunables"])
        .join_from(units, results)
        .where(
            units.c.revision.in_(select(revisions.c.id).filter_by(package=name)),
            units.c.current,
            results.c.extra,
        )
        .distinct()
    )
    found: dict[str, list[tuple[str, Tunables]]] = defaultdict(list)
    for kind, case, variant, tunables in db.execute(query):
        found[f"{kind}/{case}"].append((variant, json.loads(tunables)))
    return dict(found)
