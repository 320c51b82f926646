"""Trying one list of edits after another on a study, without planning again what they leave alone."""

import difflib
import json
import threading
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import NamedTuple

from wgfarm.export import Export, export_judged
from wgfarm.recommend import Advice, Judge, Prediction, advise
from wgfarm.tuning import Study
from wgfarm_kernels.dialect import retag
from wgfarm_kernels.edits import Copy, Devices, Edit, Guard, SetDefaults, SetPriority, Undemote, manifest_text
from wgfarm_kernels.edits.draft import Value
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.planner import Planner


class Settings(NamedTuple):
    """A variant as it is. `known` has the declared or tried values of each tunable that it reads."""

    priority: float
    demotable: bool
    defaults: dict[str, Value]
    known: dict[str, list[Value]]


class Workbench:
    """Threads may share one. Recommendations are worked out when first asked for."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._judge = Judge(study.package, study.evidence, study.options)
        self._planner = Planner(study.package)
        self._advice: Advice | None = None
        self._lock = threading.Lock()

    @property
    def advised(self) -> bool:
        """Whether `advise` would answer at once."""
        return self._advice is not None

    def advise(self) -> Advice:
        with self._lock:
            self._advice = self._advice or advise(self._judge)
            return self._advice

    def predict(self, edits: Sequence[Edit]) -> Prediction:
        with self._lock:
            return self._judge.predict(edits)

    def export(self, edits: Sequence[Edit]) -> Export:
        with self._lock:
            return export_judged(self._judge, edits)

    def diff(self, edits: Sequence[Edit]) -> str:
        """What the edits change in `manifest.json`."""
        old, new = (manifest_text(self.study.package, some).splitlines() for some in ((), edits))
        return "\n".join(list(difflib.unified_diff(old, new, n=2, lineterm=""))[2:])

    def scopes(self) -> dict[str, Devices | None]:
        """Where an edit may hold, by name. None is everywhere."""
        named: dict[str, Devices | None] = {}
        for scope in sorted(filter(None, self._judge.fleet.scopes()), key=lambda scope: scope.software):
            # A vendor's software devices read the same as those of them whose architecture is "software".
            named[f"{scope} architecture" if str(scope) in named else str(scope)] = scope
        return named | {"every device": None}

    def settings(self, variant: str) -> Settings:
        package, planner = self.study.package, self._planner
        entry = next(own for own in package.manifest.variants if own.id == variant)
        defaults = {n: v for n, v in planner.defaults(variant).items() if n in planner.tunables_read(variant)}
        pairs = [
            *defaults.items(),
            *(pair for _, tried in self.study.evidence.tried for pair in tried.items()),
        ]
        pairs += [
            (n, value)
            for case in package.cases
            for n, values in package.space(case).items()
            for value in values
        ]
        known = {
            n: sorted({v for own, v in pairs if own == n and _kind(v) == _kind(defaults[n])})
            for n in defaults
        }
        return Settings(entry.priority, bool(entry.demote_when), defaults, known)

    def by_hand(
        self,
        variant: str,
        scope: Devices | None,
        *,
        priority: float,
        tunables: Mapping[str, Value],
        undemote: bool = False,
    ) -> list[Edit]:
        """The edits that give a variant these settings on those devices."""
        old = self.settings(variant)
        for name, value in tunables.items():
            if _kind(value) != _kind(old.defaults[name]):
                raise WgfarmError(f"{name} takes values like its default, {json.dumps(old.defaults[name])}")
        changed = {name: retag(value) for name, value in tunables.items() if value != old.defaults[name]}
        moved = priority != old.priority
        if scope is None:
            edits = SetDefaults(changed, variant), SetPriority(variant, retag(priority)), Undemote(variant)
            return list(compress(edits, (changed, moved, undemote)))
        if priority < old.priority:
            raise WgfarmError(
                "a priority can be lowered only for every device; raise another variant's instead"
            )
        copy = Copy(variant, changed, Guard(scope), retag(priority) if moved else None, not undemote)
        return [copy] if changed or moved or undemote else []


def _kind(value: object) -> type:
    return float if type(value) is int else type(value)
