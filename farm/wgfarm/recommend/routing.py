"""What an edited manifest selects, by the planner, and what the evidence says of it."""

import copy
import json
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np

from wgfarm.recommend.catalog import Catalog, Entry, Setting, Standing
from wgfarm.recommend.fleet import Flags, Floats, View
from wgfarm.recommend.scoring import error_of
from wgfarm_agents.protocol import Estimate
from wgfarm_agents.statistics import compare
from wgfarm_kernels.cases import Case
from wgfarm_kernels.edits import Edit, SetThreshold, draft_of
from wgfarm_kernels.edits.draft import copied_from
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile


class Pick(NamedTuple):
    """A selected variant of the edited manifest, and the setting of the original that it stands for."""

    variant: str
    priority: float
    setting: Setting
    entry: Entry


class Router:
    """Plans one edited manifest. `package`, if given, is the one that these edits made."""

    def __init__(self, catalog: Catalog, edits: Sequence[Edit], package: Package | None = None) -> None:
        self._catalog = catalog
        self._thresholds = [edit for edit in edits if isinstance(edit, SetThreshold)]
        draft = draft_of(catalog.package, edits)
        if package is None:
            text = json.dumps(draft.json).encode()
            package = catalog.package.with_manifest(text) if edits else catalog.package
        self._planner = Planner(package)
        self._priorities = {variant.id: variant.priority for variant in package.manifest.variants}
        self._sources = {variant.get("id"): copied_from(variant) for variant in draft.json["variants"]}
        self._setting = cache(self._trace)
        self._preferences: dict[Hashable, list[list[str]]] = {}
        self._picks: dict[Hashable, list[Pick | None]] = {}

    def picks(self, profile: Profile) -> list[Pick | None]:
        key = self._planner.profile_class(profile)
        if key not in self._picks:
            self._picks[key] = [self._pick(profile, case) for case in self._catalog.cases]
        return self._picks[key]

    def retuned(self, profile: Profile) -> dict[str, Setting]:
        """The new variants, and those whose values changed, whether or not a case selects them."""
        settings = {variant: self._setting(variant, profile) for variant in self._priorities}
        return {variant: setting for variant, setting in settings.items() if setting != Setting(variant)}

    def overtaking(self, original: "Router", view: View) -> Iterator[tuple[Case, Setting]]:
        """Where a flawed variant now outranks a sound one that it did not. A third may hide that on stored shapes."""
        settings = {variant: self._setting(variant, view.profile) for variant in self._priorities}
        flawed = {v for v, setting in settings.items() if self._catalog.flaw(view.device.key, setting)}
        if not flawed:
            return
        orders = zip(original._orders(view.profile), self._orders(view.profile), strict=True)
        for case, (before, after) in zip(self._catalog.cases, orders, strict=True):
            for variant in (variant for variant in after if variant in flawed):
                ahead = before[: before.index(variant)] if variant in before else before
                passed = set(ahead) - flawed - set(after[: after.index(variant)])
                if any(other in after or not self._fails_anywhere(other) for other in passed):
                    yield case, settings[variant]

    def _fails_anywhere(self, variant: str) -> bool:
        """Its exclusion is then a repair, also for the devices that a guard cannot tell from the failing one."""
        return any(
            self._catalog.failure(device.key, Setting(variant)) for device in self._catalog.evidence.devices
        )

    def _orders(self, profile: Profile) -> list[list[str]]:
        key = self._planner.profile_class(profile)
        if key not in self._preferences:
            picked = zip(self._catalog.cases, self.picks(profile), strict=True)
            self._preferences[key] = [
                self._planner.preference(c, profile) if pick else [] for c, pick in picked
            ]
        return self._preferences[key]

    def _pick(self, profile: Profile, case: Case) -> Pick | None:
        try:
            if self._planner.skip_reason(case, profile):
                return None
            candidate = self._planner.select(case, profile)
        except PackageError:
            return None
        if candidate is None:
            return None
        variant = candidate.variant
        return Pick(variant, self._priorities[variant], self._setting(variant, profile), Entry.of(candidate))

    def _trace(self, variant: str, profile: Profile) -> Setting:
        source = variant
        while source not in self._catalog.variants:
            source = self._sources[source]
        own = self._planner.defaults(variant)
        original = self._catalog.planner.defaults(source)
        reaching = (edit for edit in self._thresholds if edit.devices.admits(profile))
        shifted = {e.tunable: e.value for e in reaching if own.get(e.tunable) == original.get(e.tunable)}
        return self._catalog.setting(source, {**own, **shifted})


class Reading(NamedTuple):
    pick: Pick | None
    standing: Standing
    time: Estimate | None


def read(catalog: Catalog, view: View, case: Case, pick: Pick | None) -> Reading:
    if pick is None:
        return Reading(None, "skipped", None)
    standing, outcome = catalog.standing(view, case, pick.entry)
    return Reading(pick, standing, outcome.time if outcome and standing == "good" else None)


@dataclass(frozen=True, eq=False)
class Row:
    """One view's selections, case by case."""

    readings: Sequence[Reading]

    @cached_property
    def numbers(self) -> Floats:
        def describe(reading: Reading) -> tuple[float, ...]:
            pick, standing, time = reading
            return (
                time.median if time else math.nan,
                error_of(time) if time else math.nan,
                pick.priority if pick and not pick.entry.demoted else -math.inf,
                standing == "broken",
                standing in ("unknown", "unverified"),
                standing == "skipped",
            )

        return np.array([describe(reading) for reading in self.readings], dtype=float).reshape(-1, 6)


class Routing:
    """Every view's selections, as arrays. `level` is the priority that it takes to displace a selection."""

    def __init__(self, rows: Sequence[Row], cases: int) -> None:
        self.rows = rows
        numbers = np.array([row.numbers for row in rows]).reshape(len(rows), cases, 6)
        self.time: Floats = numbers[..., 0]
        self.error: Floats = numbers[..., 1]
        self.level: Floats = numbers[..., 2]
        self.broken: Flags = numbers[..., 3] > 0
        self.unknown: Flags = numbers[..., 4] > 0
        self.skipped: Flags = numbers[..., 5] > 0

    def assuming(self, earlier: "Routing") -> Self:
        """With the earlier times standing in for those that are not measured yet."""
        hopeful = copy.copy(self)
        hopeful.time = np.where(self.unknown, earlier.time, self.time)
        hopeful.error = np.where(self.unknown, earlier.error, self.error)
        return hopeful

    def is_beaten(self, other: "Routing", views: Flags) -> bool:
        """Whether `other` is surely faster on some case of these views."""
        for view, case in np.argwhere((other.time < self.time) & views[:, None]).tolist():
            new, old = other.rows[view].readings[case].time, self.rows[view].readings[case].time
            if new and (old is None or compare(new, old) == "faster"):
                return True
        return False

    def picks(self, cells: Flags) -> list[Pick]:
        found = (self.rows[view].readings[case].pick for view, case in np.argwhere(cells).tolist())
        return [pick for pick in found if pick]
