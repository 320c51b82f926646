"""The rules that each changed selection must keep."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from wgfarm.recommend.catalog import Catalog, Setting
from wgfarm.recommend.fleet import View
from wgfarm.recommend.prediction import Change, Missing, Rule, Violation
from wgfarm.recommend.routing import Pick, Reading, Row
from wgfarm_agents.statistics import compare
from wgfarm_kernels.cases import Case


def _plan(reading: Reading) -> str | None:
    return reading.pick.entry.plan if reading.pick else None


def _differs(old: Reading, new: Reading) -> bool:
    """Whether the selected plan is another, and the device runs either."""
    both_skipped = _plan(old) and _plan(new) and old.standing == new.standing == "skipped"
    return _plan(old) != _plan(new) and not both_skipped


def differing(before: Row, after: Row) -> Iterator[tuple[int, Reading, Reading]]:
    for index, (old, new) in enumerate(zip(before.readings, after.readings, strict=True)):
        if _differs(old, new):
            yield index, old, new


def describe(view: View, case: Case, old: Reading, new: Reading) -> Change:
    verdict: str = compare(new.time, old.time) if old.time and new.time else "untimed"
    return Change(
        view.device.name,
        view.mask,
        case.id,
        str(old.pick.setting) if old.pick else "",
        str(new.pick.setting) if new.pick else "",
        old.time.median if old.time else None,
        new.time.median if new.time else None,
        "fixed" if old.standing == "broken" and new.standing == "good" else verdict,
    )


@dataclass
class Audit:
    """What is wrong with one view's changes, and what is not known about them."""

    catalog: Catalog
    view: View
    violations: list[Violation] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    _wanted: set[tuple[str, Setting]] = field(default_factory=set)

    def check(self, case: Case, old: Reading, new: Reading) -> None:
        if not _differs(old, new):
            # A copy keeps the plan, and would still bring back a kernel that an exclusion took away.
            if old.pick and new.pick and new.pick.variant != old.pick.variant:
                self._check_record(case, new.pick)
        elif new.pick is None:
            self._refuse("no_variant", case, "no variant is left")
        elif not new.pick.entry.plan:
            self._refuse("no_variant", case, f"{new.pick.setting} cannot be planned")
        elif new.standing in ("broken", "skipped"):
            status = self.catalog.outcomes(self.view.device, case)[new.pick.entry.plan].status
            self._refuse("wrong", case, f"{new.pick.setting} has the status {status}")
        elif new.standing == "unverified":
            self._refuse("unverified", case, f"nothing independent has checked {new.pick.setting}")
        elif self._check_record(case, new.pick):
            self._check_speed(case, old, new)

    def check_retuned(self, variant: str, setting: Setting) -> None:
        """Shapes that no case has may select it. A variant that fails as it is loses nothing."""
        device = self.view.device.key
        flaw = self.catalog.flaw(device, setting)
        if flaw is None:
            self._ask_for_tests(setting)
        elif not (variant == setting.variant and self.catalog.flaw(device, Setting(variant))):
            self._refuse("failed_elsewhere", flaw, f"{setting} failed, and the edits make it a default")

    def refuse_overtaking(self, case: Case, setting: Setting) -> None:
        cause = f"{setting} failed on this device, and the edits rank it above a variant that did not"
        self._refuse("failed_elsewhere", case, cause)

    def _check_record(self, case: Case, pick: Pick) -> bool:
        flaw = self.catalog.flaw(self.view.device.key, pick.setting)
        if flaw:
            self._refuse("failed_elsewhere", case, f"{pick.setting} failed {flaw.id} on this device")
        else:
            self._ask_for_tests(pick.setting)
        return flaw is None

    def _ask_for_tests(self, setting: Setting) -> None:
        """Also for those that a shape rule does not reach: they stand for shapes that it does."""
        for case in self.catalog.untested(self.view, setting):
            self._want(case, setting)

    def _check_speed(self, case: Case, old: Reading, new: Reading) -> None:
        if not (old.pick and new.pick and old.time and new.time):
            self._ask(case, old, new)
            return
        ratio = new.time.median / old.time.median
        if ratio > self.catalog.options.slowest_ratio and self._sets_a_standard(old.pick):
            self._refuse("slower", case, f"{new.pick.setting} takes {ratio - 1:.1%} longer")

    def _sets_a_standard(self, pick: Pick) -> bool:
        """A kernel that fails on this device, as browsers would call it, sets no standard of speed."""
        failure = self.catalog.failure(self.view.device.key, pick.setting)
        return failure is None or bool(failure.tunables)

    def _ask(self, case: Case, old: Reading, new: Reading) -> None:
        if new.pick and new.standing == "unknown":
            self._request(case, new.pick)
        if old.pick and case.kind == "bench" and self.catalog.options.max_slowdown is not None:
            if old.standing == "unknown":
                self._request(case, old.pick)
            elif old.standing == "unverified":
                self._refuse("unverified", case, f"nothing independent has checked {old.pick.setting}")

    def _request(self, case: Case, pick: Pick) -> None:
        if fault := self.catalog.evidence.given_up.get((self.view.device.key, case.id)):
            self._refuse("unmeasurable", case, fault)
            return
        twin = self.catalog.entry(self.view.profile, case, pick.setting)
        if twin is None or twin.plan != pick.entry.plan:
            cause = "no candidate of the package has this plan, so edit the manifest itself and run it"
            self._refuse("unmeasurable", case, f"{pick.setting}: {cause}")
            return
        self._want(case, pick.setting)

    def _want(self, case: Case, setting: Setting) -> None:
        values = {name: value for name, value in setting.values if name not in case.tunables}
        if (case.id, setting) not in self._wanted:
            self._wanted.add((case.id, setting))
            self.missing.append(
                Missing(self.view.device.key, self.view.mask, case.id, setting.variant, values)
            )

    def _refuse(self, rule: Rule, case: Case, cause: str) -> None:
        message = f"{case.id} on {self.view.name}: {cause}"
        self.violations.append(Violation(rule, message, self.view.device.name, case.id))
