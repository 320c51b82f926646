"""The candidates of the package as it is, and what the evidence says of their plans."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from typing import Literal, NamedTuple

from wgfarm.evidence import Evidence, Outcome, Tunables
from wgfarm.recommend.fleet import Fleet, View
from wgfarm.recommend.options import Options
from wgfarm_agents.protocol import FAILURES, Device
from wgfarm_kernels.cases import Case
from wgfarm_kernels.edits.draft import Value
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Candidate, Planner
from wgfarm_kernels.profile import Profile

Standing = Literal["good", "unknown", "unverified", "skipped", "broken"]


class Setting(NamedTuple):
    """A variant of the original package, and the tunables it reads that are not at their defaults."""

    variant: str
    values: tuple[tuple[str, Value], ...] = ()

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.values)
        return f"{self.variant} ({values})" if values else self.variant


class Entry(NamedTuple):
    """What is kept of a candidate. `plan` is a hash, or empty for none. An `idle` plan has no passes."""

    plan: str
    demoted: bool
    over_limit: bool
    idle: bool

    @classmethod
    def of(cls, candidate: Candidate) -> "Entry":
        plan = candidate.plan
        idle = plan is not None and not plan.passes
        return cls(plan.hash if plan else "", candidate.demoted, candidate.over_limit, idle)


def unless_refused(plan: Callable[..., Candidate | None], *arguments: object) -> Entry | None:
    """A call that the runtime would refuse has no candidate."""
    try:
        candidate = plan(*arguments)
    except PackageError:
        return None
    return Entry.of(candidate) if candidate else None


class Catalog:
    def __init__(self, package: Package, evidence: Evidence, options: Options) -> None:
        self.package, self.evidence, self.options = package, evidence, options
        self.cases = list(package.cases)
        self.fleet = Fleet(evidence, self.cases, options)
        self.planner = Planner(package)
        self.variants = {variant.id for variant in package.manifest.variants}
        # Profiles that this manifest cannot tell apart share their candidates.
        numbers: dict[Hashable, int] = {}
        self._classes = {
            view.profile.key: numbers.setdefault(self.planner.profile_class(view.profile), len(numbers))
            for view in self.fleet.views
        }
        self._entries: dict[tuple[int, str], dict[Setting, Entry | None]] = {}
        self._setting = cache(self._normalise)
        self._failing = cache(self._failing_cases)
        self.failure = cache(self._find_failure)
        self.flaw = cache(self._find_flaw)
        self.untested = cache(self._untested_cases)
        self._suspect = cache(self._suspect_cases)

    def setting(self, variant: str, tunables: Tunables) -> Setting:
        return self._setting(variant, tuple(tunables.items()))

    def _normalise(self, variant: str, values: tuple[tuple[str, Value], ...]) -> Setting:
        defaults, read = self.planner.defaults(variant), self.planner.tunables_read(variant)
        changed = ((name, v) for name, v in values if name in read and v != defaults.get(name, v))
        return Setting(variant, tuple(sorted(changed)))

    def outcomes(self, device: Device, case: Case) -> Mapping[str, Outcome]:
        return self.evidence.outcomes.get((device.key, case.id), {})

    def entries(self, profile: Profile, case: Case) -> dict[Setting, Entry | None]:
        """The declared candidates, and whatever else has been asked for. None is one that is not eligible."""
        key = (self._classes[profile.key], case.id)
        if key not in self._entries:
            found = self._entries[key] = {}
            try:
                skipped = self.planner.skip_reason(case, profile)
                candidates = [] if skipped else self.planner.candidates(case, profile)
            except PackageError:
                candidates = []
            for candidate in candidates:
                found.setdefault(self.setting(candidate.variant, candidate.tunables), Entry.of(candidate))
        return self._entries[key]

    def entry(self, profile: Profile, case: Case, setting: Setting) -> Entry | None:
        known = self.entries(profile, case)
        if known and setting not in known:
            values = {name: value for name, value in setting.values if name not in case.tunables}
            known[setting] = unless_refused(self.planner.candidate, case, profile, setting.variant, values)
        return known.get(setting)

    def standing(self, view: View, case: Case, entry: Entry) -> tuple[Standing, Outcome | None]:
        """`good` is right and, on a bench case, timed."""
        outcome = self.outcomes(view.device, case).get(entry.plan)
        if entry.over_limit and all(e.over_limit for e in self.entries(view.profile, case).values() if e):
            return "skipped", None
        if outcome is None:
            return ("unknown" if entry.plan else "broken"), None
        if outcome.status in FAILURES:
            return "broken", outcome
        if outcome.status == "skipped":
            return "skipped", outcome
        if outcome.status == "unverified" and (outcome.disputed or not self.options.allow_unverified):
            return "unverified", outcome
        untimed = case.kind == "bench" and outcome.time is None and not entry.idle
        return ("unknown" if untimed else "good"), outcome

    def ranking(self, view: View, case: Case) -> list[tuple[float, Setting]]:
        """The correct candidates with their times, explored ones too, fastest first."""
        if not self.outcomes(view.device, case):
            return []
        tried_on = self.evidence.tried_on
        for variant, tunables in self.evidence.tried if tried_on is None else tried_on.get(case.id, ()):
            if variant in self.variants:
                self.entry(view.profile, case, self.setting(variant, tunables))
        timed = []
        for setting, entry in list(self.entries(view.profile, case).items()):
            standing, outcome = self.standing(view, case, entry) if entry else ("skipped", None)
            if standing == "good" and outcome and outcome.time:
                timed.append((outcome.time.median, setting))
        timed.sort(key=lambda pair: pair[0])
        return [pair for pair in timed if not self.failure(view.device.key, pair[1])] or timed

    def _failing_cases(self, device_key: str) -> list[tuple[View, Case, set[str]]]:
        found = []
        for view in (view for view in self.fleet.views if view.device.key == device_key):
            for case in self.cases:
                outcomes = self.outcomes(view.device, case)
                failed = {plan for plan, outcome in outcomes.items() if outcome.status in FAILURES}
                if failed:
                    found.append((view, case, failed))
        return sorted(found, key=lambda failing: bool(failing[1].tunables))

    def _find_failure(self, device_key: str, setting: Setting) -> Case | None:
        """A case on which the setting failed on the device, under any mask; one with no pins if any."""
        return self._first_case(setting, self._failing(device_key))

    def _find_flaw(self, device_key: str, setting: Setting) -> Case | None:
        """A `failure`, or a case on which the setting is suspect."""
        return self.failure(device_key, setting) or self._first_case(setting, self._suspect(device_key))

    def _first_case(self, setting: Setting, listed: list[tuple[View, Case, set[str]]]) -> Case | None:
        """The first on which the setting has one of the listed plans."""
        for view, case, plans in listed:
            entry = self.entry(view.profile, case, setting)
            if entry and not entry.over_limit and entry.plan in plans:
                return case
        return None

    def _suspect_cases(self, device_key: str) -> list[tuple[View, Case, set[str]]]:
        views = {self._classes[v.profile.key]: v for v in self.fleet.views if v.device.key == device_key}
        return [
            (view, case, self._suspects(view.device, case)) for view in views.values() for case in self.cases
        ]

    def _suspects(self, device: Device, case: Case) -> set[str]:
        """No plan at all, and those that ever crashed, are disputed, or could not run a test that others ran."""
        outcomes = self.outcomes(device, case)
        tested = case.kind == "test" and any(outcome.status != "skipped" for outcome in outcomes.values())
        return {
            "",
            *(
                p
                for p, o in outcomes.items()
                if o.crashed or o.disputed or (tested and o.status == "skipped")
            ),
        }

    def _untested_cases(self, view: View, setting: Setting) -> list[Case]:
        tests = (
            c
            for c in self.cases
            if c.kind == "test" and (view.device.key, c.id) not in self.evidence.given_up
        )
        entries = ((case, self.entry(view.profile, case, setting)) for case in tests)
        return [case for case, entry in entries if entry and self.standing(view, case, entry)[0] == "unknown"]
