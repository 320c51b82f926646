"""Every promising setting on every view and case, as arrays. It only proposes; the judge decides."""

from collections.abc import Mapping, Sequence

import numpy as np

from wgfarm.recommend.catalog import Entry, Setting
from wgfarm.recommend.fleet import Flags, Floats
from wgfarm.recommend.judge import Judge
from wgfarm.recommend.prediction import Missing
from wgfarm.recommend.routing import Pick, Reading, read
from wgfarm.recommend.safety import Audit
from wgfarm.recommend.scoring import error_of
from wgfarm_kernels.edits import draft_of
from wgfarm_kernels.edits.draft import copied_from


def _within(setting: Setting, space: Mapping[str, Sequence[object]]) -> bool:
    return all(value in space.get(name, ()) for name, value in setting.values)


class Table:
    """The axes are setting, view and case. Settings with fewer changed tunables come first and win ties.

    `usable` ones could be selected. Of those, `blocked` ones would break a safety rule and `pending` ones
    lack a result.
    """

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.settings = self._shortlist()
        shape = (len(self.settings), *judge.best.shape)
        self.time: Floats = np.full(shape, np.nan)
        self.error: Floats = np.full(shape, np.nan)
        self.usable, self.over_limit, self.broken, self.blocked, self.pending = np.zeros(
            (5, *shape), dtype=bool
        )
        for column in range(len(judge.cases)):
            self._fill(column)

    def _shortlist(self) -> list[Setting]:
        """The declared ones, and the explored ones that are among the fastest somewhere."""
        catalog, found = self._judge.catalog, set(self._judge.finalists)
        for case in catalog.cases:
            space = catalog.package.space(case)
            known = {
                setting for view in catalog.fleet.views for setting in catalog.entries(view.profile, case)
            }
            found.update(setting for setting in known - found if _within(setting, space))
        # A copy from an earlier tuning offers nothing that its source does not, except an unchecked guard.
        copies = {v.get("id") for v in draft_of(catalog.package).json["variants"] if copied_from(v)}
        found = {setting for setting in found if setting.variant not in copies}
        return sorted(found, key=lambda setting: (len(setting.values), str(setting)))

    def _fill(self, column: int) -> None:
        catalog, case = self._judge.catalog, self._judge.cases[column]
        space = catalog.package.space(case)
        swept = [_within(setting, space) for setting in self.settings]
        for row, view in enumerate(catalog.fleet.views):
            known = catalog.entries(view.profile, case)
            old = self._judge.original.rows[row].readings[column]
            if old.standing == "skipped":
                continue
            for index, setting in enumerate(self.settings):
                entry = known.get(setting) if swept[index] else catalog.entry(view.profile, case, setting)
                if entry is None:
                    continue
                cell = index, row, column
                if entry.over_limit:
                    self.over_limit[cell] = True
                    continue
                new, audit = self._try(row, column, setting, entry)
                self.usable[cell] = True
                self.broken[cell] = new.standing == "broken"
                self.blocked[cell], self.pending[cell] = bool(audit.violations), bool(audit.missing)
                if new.time:
                    self.time[cell], self.error[cell] = new.time.median, error_of(new.time)

    def _try(self, row: int, column: int, setting: Setting, entry: Entry) -> tuple[Reading, Audit]:
        catalog, view, case = self._judge.catalog, self._judge.fleet.views[row], self._judge.cases[column]
        old = self._judge.original.rows[row].readings[column]
        new = read(catalog, view, case, Pick("", 0, setting, entry))
        audit = Audit(catalog, view)
        audit.check(case, old, new)
        return new, audit

    def missing(self, index: int, cells: Flags) -> list[Missing]:
        """What has to be measured before a setting may take these cells."""
        judge, setting, requests = self._judge, self.settings[index], []
        for row, column in np.argwhere(cells & self.pending[index]).tolist():
            if entry := judge.catalog.entry(judge.fleet.views[row].profile, judge.cases[column], setting):
                requests += self._try(row, column, setting, entry)[1].missing
        return requests
