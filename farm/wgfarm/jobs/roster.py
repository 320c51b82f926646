"""The candidates of one case on one device, under its profile and its masks."""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from wgfarm.jobs.agenda import Item, Space, Subject, Wish
from wgfarm_kernels.cases import Case
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.profile import Profile

# In a verification, what the original manifest selects is filed as if under a mask of this name.
ORIGINAL = "original"


class Entry(NamedTuple):
    """`extra` marks values from outside the case's own declared space."""

    candidate: Candidate
    mask: str = ""
    extra: bool = False


@lru_cache(maxsize=32)
def _candidates(subject: Subject, case: Case, profile: Profile, space: str) -> list[Candidate]:
    """Devices go through the cases in one order, so like ones ask for the same at about the same time."""
    planner = subject.planner
    return [] if planner.skip_reason(case, profile) else planner.candidates(case, profile, json.loads(space))


class Roster:
    """`favourites` are the hashes of the selected plans."""

    def __init__(self, item: Item, profile: Profile) -> None:
        self.plans: dict[str, Plan] = {}
        self.entries: dict[object, Entry] = {}
        self.favourites: list[str] = []
        self.profiles = {"": profile, **profile.masks}
        self._subject, self._planner, self._case = item.subject, item.subject.planner, item.case

    @property
    def ranked(self) -> list[str]:
        """The plans' hashes, favourites first."""
        return list(dict.fromkeys([*self.favourites, *self.plans]))

    def sweep(self, spaces: Iterable[Space], extra: bool) -> None:
        subject, case = self._subject, self._case
        # Of the profiles that the package cannot tell apart, the first.
        distinct: dict[Profile, str] = {}
        for mask, profile in self.profiles.items():
            distinct.setdefault(subject.alike(profile), mask)
        for space in spaces:
            for profile, mask in distinct.items():
                for candidate in _candidates(subject, case, profile, json.dumps(dict(space))):
                    self.add(candidate, mask, extra)

    def grant(self, wishes: Iterable[Wish]) -> None:
        planner, case = self._planner, self._case
        for variant, tunables, mask in sorted(wishes, key=lambda wish: wish[2] != ""):
            profile = self.profiles[mask]
            if planner.skip_reason(case, profile):
                continue
            if found := planner.candidate(case, profile, variant, tunables):
                self.add(replace(found, selected=False), mask, extra=True)

    def add_selections(self, original: Planner) -> None:
        """The original's gets no entry where both manifests select one plan."""
        for mask, planner in (("", self._planner), (ORIGINAL, original)):
            chosen = planner.select(self._case, self.profiles[""])
            if chosen and not (chosen.plan and chosen.plan.hash in self.plans):
                self._enter(mask, Entry(chosen, mask), favourite=True)

    def add(self, candidate: Candidate, mask: str = "", extra: bool = False) -> None:
        """A mask or an extra gets an entry only for a plan that nothing else reaches, or for a fault."""
        plan = candidate.plan
        if (mask or extra) and (plan.hash in self.plans if plan else candidate.over_limit):
            return
        # Two spaces may name different tunables, and still share a point.
        point = self._subject.point(candidate.variant, candidate.tunables)
        if (point, mask) not in self.entries and (plan or (point, "") not in self.entries):
            self._enter(
                (point, mask), Entry(candidate, mask, extra), favourite=candidate.selected and not mask
            )

    def _enter(self, key: object, entry: Entry, favourite: bool) -> None:
        self.entries[key] = entry
        if plan := entry.candidate.plan:
            self.plans[plan.hash] = plan
            if favourite:
                self.favourites.append(plan.hash)
