"""Gathering a package's evidence, by plan, from every job and revision."""

import json
from collections import defaultdict
from collections.abc import Sequence

from sqlalchemy import Connection, select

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
    own = (
        select(*units.c["device", "kind", "case", "selected_plan", "selected_batch"])
        .filter_by(revision=package.revision, current=True)
        .where(units.c.method.in_(("", method)))
    )
    selections = {(device, f"{kind}/{case}"): selected for device, kind, case, *selected in db.execute(own)}
    outcomes = {}
    for case in package.cases:
        workload = Workload(package.manifest, case)
        for device in fleet:
            ledger = Ledger(method, load_records(db, device.key, workload))
            selected, batch = selections.get((device.key, case.id), ("", None))
            ledger.keep_to_standard([selected, *reversed(ledger.verdicts)])
            times = {
                plan: record.time for plan, record in ledger.times(ledger.verdicts, beside=batch).items()
            }
            outcomes[device.key, case.id] = {
                plan: Outcome(verdict.status, times.get(plan), verdict.disputed, plan in ledger.crashed)
                for plan, verdict in ledger.verdicts.items()
            }
    tried_on = _extras(db, package.name)
    tried = {json.dumps(setting): setting for settings in tried_on.values() for setting in settings}
    return Evidence(fleet, outcomes, list(tried.values()), tried_on, method)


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
