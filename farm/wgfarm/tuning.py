"""From a store to advice, and from advice to a tuned package that has been measured beside its original."""

import glob
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from wgfarm.analysis.names import find_package
from wgfarm.analysis.rows import Rows
from wgfarm.analysis.tables import Filter, result_rows
from wgfarm.evidence import Evidence
from wgfarm.export import Export, build_export
from wgfarm.jobs.roster import ORIGINAL
from wgfarm.jobs.spec import JobSpec, Request, device_matches, method_options
from wgfarm.recommend import Advice, Missing, Options, recommend
from wgfarm.store.devices import load_devices
from wgfarm.store.evidence import load_evidence
from wgfarm_agents.protocol import Estimate
from wgfarm_agents.statistics import compare
from wgfarm_kernels.edits import Edit
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import Package

Picks = str | Iterable[str | Edit] | None


@dataclass(frozen=True)
class Study:
    """A package with all that a store knows of its plans. It needs the store no more."""

    package: Package
    evidence: Evidence
    options: Options

    @classmethod
    def load(
        cls, db: Connection, source: str | Package, options: Options, ignore: Sequence[str] = ()
    ) -> "Study":
        package = find_package(db, source)
        names = [device.name for device in load_devices(db)]
        for pattern in (*ignore, *options.device_weights):
            if not any(device_matches(name, [pattern]) for name in names):
                raise WgfarmError(
                    f"no stored device matches {pattern!r}; there are: {'; '.join(names) or 'none'}"
                )
        evidence = load_evidence(db, package, ignore)
        if not any(evidence.outcomes.values()):
            raise WgfarmError(f"the store has no results for {package.name}; `wgfarm run` it first")
        return cls(package, evidence, options)

    def advise(self) -> Advice:
        return recommend(self.package, self.evidence, self.options)

    def pick(self, wanted: Picks = None) -> list[Edit]:
        """Edits as they are, and recommendations by id. None picks all that are recommended."""
        if wanted is None:
            return self.advise().edits
        picks = [wanted] if isinstance(wanted, str) else list(wanted)
        ids = [pick for pick in picks if isinstance(pick, str)]
        offered = {edit.id: edit for edit in self.advise().edits} if ids else {}
        for key in ids:
            if key not in offered:
                raise WgfarmError(
                    f"no recommendation has the id {key!r}; there are: {', '.join(offered) or 'none'}"
                )
        by_hand = [pick for pick in picks if not isinstance(pick, str)]
        return [edit for key, edit in offered.items() if key in ids] + by_hand

    def export(self, picks: Picks = None) -> Export:
        return build_export(self.package, self.evidence, self.pick(picks), self.options)

    def verification(self, export: Export, **options: object) -> JobSpec:
        """The job that measures what both manifests select, afresh and side by side, on the studied devices."""
        devices = self.evidence.devices
        own = {
            "devices": [glob.escape(d.name) for d in devices],
            "software": any(d.software for d in devices),
        }
        return JobSpec.of(
            revisions=[export.package.revision], baseline=self.package.revision, fresh=True, **own | options
        )


def follow_up(lacking: Sequence[tuple[Study, Sequence[Missing]]]) -> dict[str, Any]:
    """The options of the run that measures what studies lack, by the method of the times that they have."""
    methods = {study.evidence.method for study, missing in lacking if missing}
    if len(methods) > 1:
        raise WgfarmError("these packages were timed by different methods; name one at a time")
    software = {device.key for study, _ in lacking for device in study.evidence.devices if device.software}
    requests = [
        Request(study.package.revision, m.device, m.case, m.mask, m.variant, dict(m.tunables))
        for study, missing in lacking
        for m in missing
    ]
    wanted = {"requests": requests, "software": any(request.device in software for request in requests)}
    return wanted | method_options(methods.pop() if methods else "")


def verified_gains(db: Connection, job: int, export: Export) -> Rows:
    """A row for each device and method. Gains are geometric means of speed, over the cases measured in both."""
    predicted = {
        (change.device, change.case): change.before_us / change.after_us
        for change in export.prediction.changes
        if change.before_us and change.after_us and not change.mask
    }
    pairs: dict[tuple[str, str], dict[str, dict[str, Estimate | None]]] = defaultdict(
        lambda: defaultdict(dict)
    )
    for row in result_rows(db, Filter(job=job), masks=True).records():
        time = row["median_us"] and Estimate(row["median_us"], row["low_us"], row["high_us"])
        pairs[row["device"], row["method"]][f"bench/{row['case']}"][row["mask"]] = time
    rows = []
    for (device, method), cases in pairs.items():
        # Where both select one plan, there is one row.
        both = {case: (t.get(ORIGINAL, t.get("")), t.get("")) for case, t in cases.items()}
        times = {case: (old, new) for case, (old, new) in both.items() if old and new}
        if times:
            ratios = [old.median / new.median for old, new in times.values()]
            expected = math.exp(
                statistics.fmean(math.log(predicted.get((device, case), 1)) for case in times)
            )
            slower = sum(compare(new, old) == "slower" for old, new in times.values())
            gain = statistics.geometric_mean(ratios) - 1
            rows.append((device, method, len(times), expected - 1, gain, min(ratios) - 1, slower))
    return Rows(("device", "method", "cases", "predicted", "measured", "worst", "slower"), rows)
