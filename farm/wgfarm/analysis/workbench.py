"""Trying one list of edits after another on a study, without planning again what they leave alone."""

import difflib
import threading
from collections.abc import Mapping, Sequence

from wgfarm.export import Export, export_judged
from wgfarm.recommend import Advice, Judge, Prediction, advise
from wgfarm.tuning import Study
from wgfarm_kernels.edits import Copy, Devices, Edit, Guard, SetDefaults, SetPriority, manifest_text
from wgfarm_kernels.edits.draft import Value
from wgfarm_kernels.errors import WgfarmError


class Workbench:
    """Threads may share one. Recommendations are worked out when first asked for."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._judge = Judge(study.package, study.evidence, study.options)
        self._advice: Advice | None = None
        self._lock = threading.Lock()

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
        guarded = {str(scope): scope for scope in self._judge.fleet.scopes() if scope}
        return {**guarded, "every device": None}

    def settings(self, variant: str) -> tuple[int | float, dict[str, Value]]:
        """A variant's priority, and the default of each tunable that it reads."""
        planner = self._judge.catalog.planner
        read = planner.tunables_read(variant)
        priority = next(own.priority for own in self.study.package.manifest.variants if own.id == variant)
        return priority, {name: value for name, value in planner.defaults(variant).items() if name in read}

    def by_hand(
        self, variant: str, priority: int | float, tunables: Mapping[str, Value], scope: Devices | None
    ) -> list[Edit]:
        """The edits that give a variant these settings on those devices."""
        old_priority, defaults = self.settings(variant)
        changed = {name: value for name, value in tunables.items() if value != defaults[name]}
        moved = priority != old_priority
        if scope is None:
            return [
                *[SetDefaults(changed, variant)] * bool(changed),
                *[SetPriority(variant, priority)] * moved,
            ]
        if priority < old_priority:
            raise WgfarmError(
                "a priority can be lowered only for every device, since a guarded copy can only outrank"
            )
        return [Copy(variant, changed, Guard(scope), priority if moved else None)] if changed or moved else []
