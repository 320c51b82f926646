"""Judges edits by planning the edited manifest and looking up the plans that it selects."""

import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from wgfarm.evidence import Evidence
from wgfarm.recommend import scoring
from wgfarm.recommend.catalog import Catalog, Setting
from wgfarm.recommend.fleet import Flags, Floats, View
from wgfarm.recommend.options import Options
from wgfarm.recommend.prediction import Change, Efficiency, Missing, Prediction, Violation
from wgfarm.recommend.routing import Router, Routing, Row, read
from wgfarm.recommend.safety import Audit, describe, differing
from wgfarm_kernels.edits import Edit, draft_of
from wgfarm_kernels.package import Package

Edits = tuple[Edit, ...]

_SIGMAS_OF_SUPPORT = 2
_FINALISTS = 4


class Judge:
    """Build one for a package and its evidence, then ask it about any number of lists of edits.

    A view is planned with the edits whose device guard admits it, so that a change to one vendor's edits
    costs only that vendor's planning. Threads may share `predict`; for the rest they hold `lock`.
    """

    def __init__(self, package: Package, evidence: Evidence, options: Options | None = None) -> None:
        self.lock = threading.RLock()
        self.options = options or Options()
        self.catalog = Catalog(package, evidence, self.options)
        self.fleet, self.cases = self.catalog.fleet, self.catalog.cases
        views = self.fleet.views
        self._router = lru_cache(maxsize=32)(lambda edits: Router(self.catalog, edits))
        self._row = lru_cache(maxsize=64 * len(views))(lambda i, edits: self._plan(i, self._router(edits)))
        self._audit = lru_cache(maxsize=64 * len(views))(
            lambda i, edits: self._check(i, self._row(i, edits), edits)
        )
        self._unedited = self._router(())
        self.original = self.route(())
        self.best: Floats = np.full_like(self.original.time, np.nan)
        self.finalists: set[Setting] = set()
        for index, view in enumerate(views):
            for column in np.flatnonzero(self.fleet.case_weights):
                if ranking := self.catalog.ranking(view, self.cases[column]):
                    self.best[index, column] = ranking[0][0]
                    self.finalists.update(setting for _, setting in ranking[:_FINALISTS])
        keys = np.array([view.device.key for view in views])
        self.same_device: Floats = (np.unique(keys)[:, None] == keys).astype(float)

    def predict(self, edits: Sequence[Edit], edited: Package | None = None) -> Prediction:
        """The effect of the edits, in this order. `edited`, the package they made, is planned in full."""
        with self.lock:
            return self._predict(tuple(edits), edited)

    def _predict(self, edits: Edits, edited: Package | None) -> Prediction:
        draft_of(self.catalog.package, edits)  # refuses a faulty edit, even one that reaches no device
        if edited is None:
            routing, audits = self.route(edits), self._audits(edits)
        else:
            router = Router(self.catalog, edits, edited)
            routing = Routing([self._plan(i, router) for i in range(len(self.fleet.views))], len(self.cases))
            audits = [self._check(index, row, edits) for index, row in enumerate(routing.rows)]
        return Prediction(
            self.efficiencies(self.original),
            self.efficiencies(routing),
            self.efficiencies(self.original, masks=True),
            self.efficiencies(routing, masks=True),
            self._overall(self.original),
            self._overall(routing),
            self.changes(self.original, routing),
            [*(v for audit in audits for v in audit.violations), *self._guard_violations(edits)],
            [request for audit in audits for request in audit.missing],
        )

    def objections(self, edits: Edits) -> tuple[list[Violation], list[Missing]]:
        """The safety half of `predict`, which stops at the first view with a violation."""
        missing: list[Missing] = []
        for index, view in enumerate(self.fleet.views):
            audit = self._audit(index, _reaching(edits, view))
            if audit.violations:
                return audit.violations, missing
            missing += audit.missing
        return list(self._guard_violations(edits)), missing

    def route(self, edits: Edits) -> Routing:
        rows = [self.row(index, edits) for index in range(len(self.fleet.views))]
        return Routing(rows, len(self.cases))

    def row(self, index: int, edits: Edits) -> Row:
        row: Row = self._row(index, _reaching(edits, self.fleet.views[index]))
        return row

    def ballot(self, routing: Routing, voters: Flags) -> scoring.Ballot:
        weights = self.fleet.weights * voters[:, None]
        return scoring.Ballot(self.options.objective, routing.time, self.best, weights)

    def sigmas(self, before: Routing, after: Routing, voters: Flags) -> float:
        return self.ballot(before, voters).sigmas(after.time, before.error, after.error, self.same_device)

    def changes(self, before: Routing, after: Routing) -> list[Change]:
        return [
            describe(view, self.cases[column], old, new)
            for view, old_row, new_row in zip(self.fleet.views, before.rows, after.rows, strict=True)
            if old_row is not new_row
            for column, old, new in differing(old_row, new_row)
        ]

    def efficiencies(self, routing: Routing, masks: bool = False) -> dict[str, Efficiency]:
        weights = self.fleet.case_weights
        return {
            view.name: scoring.efficiency(
                routing.time[i], self.best[i], weights, routing.broken[i], routing.unknown[i]
            )
            for i, view in enumerate(self.fleet.views)
            if bool(view.mask) == masks
        }

    def _overall(self, routing: Routing) -> Efficiency:
        fleet = self.fleet
        rows = fleet.own & (~fleet.software | fleet.software.all())
        weights = np.outer(fleet.device_weights[rows], fleet.case_weights)
        return scoring.efficiency(
            routing.time[rows], self.best[rows], weights, routing.broken[rows], routing.unknown[rows]
        )

    def _plan(self, index: int, router: Router) -> Row:
        view = self.fleet.views[index]
        picks = zip(self.cases, router.picks(view.profile), strict=True)
        return Row([read(self.catalog, view, case, pick) for case, pick in picks])

    def _check(self, index: int, row: Row, edits: Edits) -> Audit:
        view = self.fleet.views[index]
        audit = Audit(self.catalog, view)
        for case, old, new in zip(self.cases, self.original.rows[index].readings, row.readings, strict=True):
            audit.check(case, old, new)
        if not audit.violations:
            router = self._router(_reaching(edits, view))
            for variant, setting in router.retuned(view.profile).items():
                audit.check_retuned(variant, setting)
            for case, setting in islice(router.overtaking(self._unedited, view), 1):
                audit.refuse_overtaking(case, setting)
        return audit

    def _audits(self, edits: Edits) -> list[Audit]:
        return [self._audit(index, _reaching(edits, view)) for index, view in enumerate(self.fleet.views)]

    def _guard_violations(self, edits: Edits) -> Iterator[Violation]:
        for index, edit in enumerate(edits):
            devices = edit.reach.devices
            if devices and self.options.portable:
                cause = "a portable manifest has no device guards"
            elif devices and not self.fleet.voters(devices).any():
                cause = "no stored device is of this kind"
            elif devices or self.options.portable or self._widely_supported(edits, index):
                continue
            else:
                cause = "it has no device guard, and does not gain on hardware of two vendors; see --portable"
            yield Violation("guard", f"{edit.title}: {cause}")

    def _widely_supported(self, edits: Edits, index: int) -> bool:
        """Whether two vendors' hardware gains from an edit, on top of those before it or on top of all."""
        vendors = [self.fleet.voters(vendor) for vendor in self.fleet.hardware_vendors()]

        def supported(without: Edits, including: Edits) -> bool:
            before, after = self.route(without), self.route(including)
            mended = before.broken.sum(axis=1) > after.broken.sum(axis=1)
            gains = (
                mended[rows].any() or self.sigmas(before, after, rows) >= _SIGMAS_OF_SUPPORT
                for rows in vendors
            )
            return sum(gains) >= 2

        others = edits[:index] + edits[index + 1 :]
        return len(vendors) >= 2 and (
            supported(edits[:index], edits[: index + 1]) or supported(others, edits)
        )


def _reaching(edits: Edits, view: View) -> Edits:
    return tuple(e for e in edits if e.reach.devices is None or e.reach.devices.admits(view.profile))
