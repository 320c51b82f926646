"""One case on one device: its candidates, what is known of their plans, and what is left to measure."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from sqlalchemy import Connection

from wgfarm.jobs.agenda import Agenda, Item, Space, Wish
from wgfarm.store.ledger import Ledger, Record, load_records
from wgfarm.store.units import extra_candidates, finish_unit
from wgfarm_agents.protocol import FAILURES, Batch, Device, Method, Status
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.planner import Candidate, Planner

# How many of the fastest known plans are measured again beside new ones.
RIVALS = 3


class Entry(NamedTuple):
    candidate: Candidate
    mask: str
    extra: bool


class Sheet:
    def __init__(self, db: Connection, agenda: Agenda, item: Item, device: Device, job: str = "") -> None:
        self.item, self.device, self.spec = item, device, agenda.spec
        self.plans: dict[str, Plan] = {}
        self.space_size = 0.0
        self.elements = float(sum(t.count for t in (*item.case.inputs.values(), *item.case.outputs.values())))
        self.by_hand = {
            name: values for name, values in self.spec.values.items() if name not in item.case.tunables
        }
        self._job = job
        self._profiles = {"": device.profile, **device.profile.masks}
        self._entries: dict[tuple[object, str], Entry] = {}
        self._favourites: list[str] = []
        self._measured: set[str] = set()
        self._ledger = Ledger(item.unit.method)
        self.skipped, self.faulty = "", False
        try:
            self.skipped = item.subject.planner.skip_reason(item.case, device.profile) or ""
            if not self.skipped:
                self._list_candidates(db, agenda)
                self.note(load_records(db, device.key, item.subject.workload(item.case)))
        except PackageError as error:
            self.give_up(str(error))

    def give_up(self, fault: str) -> None:
        """The case itself is at fault, so none of its candidates can be judged."""
        self.skipped, self.faulty = fault, True
        self.plans.clear()

    def _list_candidates(self, db: Connection, agenda: Agenda) -> None:
        if agenda.baseline:
            self._sweep_selections(agenda.baseline)
            return
        declared = self.item.subject.spaces(self.item.case)
        self._sweep(declared, extra=False)
        if self.by_hand and not self.spec.explore:
            self._sweep([{**space, **self.by_hand} for space in declared], extra=True)
        earlier, self.space_size = extra_candidates(db, self.item.unit)
        self._wish([*earlier, *agenda.wishes(self.item, self._profiles)])

    def _sweep_selections(self, original: Planner) -> None:
        """The original's selection is filed as if under a mask, and gets no row where it is the same plan."""
        for mask, planner in (("", self.item.subject.planner), ("original", original)):
            chosen = planner.select(self.item.case, self.device.profile)
            if chosen and chosen.plan and chosen.plan.hash not in self.plans:
                self._enter(chosen.variant, Entry(chosen, mask, False))
                self._favourites.append(chosen.plan.hash)

    def _sweep(self, spaces: list[Space], extra: bool) -> None:
        planner, case, seen = self.item.subject.planner, self.item.case, set()
        for mask, profile in self._profiles.items():
            if (kind := planner.profile_class(profile)) not in seen and not planner.skip_reason(
                case, profile
            ):
                seen.add(kind)
                for space in spaces:
                    for candidate in planner.candidates(case, profile, space):
                        self.add(candidate, mask, extra)

    def _wish(self, wishes: Iterable[Wish]) -> None:
        planner, case = self.item.subject.planner, self.item.case
        for variant, tunables, mask in sorted(wishes, key=lambda wish: wish[2] != ""):
            free = {name: value for name, value in tunables.items() if name not in case.tunables}
            profile = self._profiles[mask]
            if not planner.skip_reason(case, profile) and (
                found := planner.candidate(case, profile, variant, free)
            ):
                self.add(replace(found, selected=False), mask, extra=True)

    def add(self, candidate: Candidate, mask: str = "", extra: bool = False) -> None:
        """A mask or an extra gets a row only for a plan that nothing else reaches, or for a fault."""
        plan = candidate.plan
        if (mask or extra) and (plan.hash in self.plans if plan else candidate.over_limit):
            return
        # Two spaces may name different tunables, and still share a point.
        settings = {**self.item.subject.planner.defaults(candidate.variant), **candidate.tunables}
        point = (candidate.variant, frozenset(settings.items()))
        if (point, mask) not in self._entries and (plan or (point, "") not in self._entries):
            self._enter(point, Entry(candidate, mask, extra))
            if plan and candidate.selected and not mask:
                self._favourites.append(plan.hash)

    def _enter(self, point: object, entry: Entry) -> None:
        self._entries[point, entry.mask] = entry
        if plan := entry.candidate.plan:
            self.plans[plan.hash] = plan

    def note(self, records: Iterable[Record]) -> None:
        """Takes in measurements, oldest first. A fresh job ignores other jobs' ones, unless they say `wrong`."""
        kept = [r for r in records if r.job == self._job or r.status == "wrong" or not self.spec.fresh]
        self._ledger.add(kept)
        self._measured.update(r.plan for r in kept if r.job == self._job)

    def unverified(self) -> list[str]:
        verdicts = self._ledger.verdicts
        return [plan for plan in self.plans if plan in verdicts and verdicts[plan].status == "unverified"]

    def forget(self, plans: Iterable[str]) -> None:
        for plan in plans:
            self._ledger.forget(plan)

    def times(self) -> dict[str, Record]:
        return self._ledger.times(self.plans)

    def medians(self) -> dict[str, float]:
        """Of the plans that can count as the best."""
        return {plan: r.time.median for plan, r in self.times().items() if r.time and not r.disputed}

    def due(self) -> list[str]:
        """The plans that lack a verdict, or a time that can be compared with the others'."""
        times = self.times()

        def is_due(plan: Plan) -> bool:
            verdict = self._ledger.verdicts.get(plan.hash)
            if verdict is None or (self.spec.fresh and plan.hash not in self._measured):
                return True
            if verdict.status == "timeout":
                return verdict.timeout_s < self.spec.timeout
            wants_time = self.item.unit.kind == "bench" and verdict.status in ("pass", "unverified")
            return wants_time and bool(plan.passes) and plan.hash not in times

        return [key for key, plan in self.plans.items() if is_due(plan)]

    def rivals(self, count: int = RIVALS) -> list[str]:
        """Known plans that a batch takes along: the selected one, and the fastest.

        A test needs company only if it has no reference, as the standard to compare with.
        """
        verdicts = self._ledger.verdicts
        if self.item.unit.kind == "test":
            standards = [p for p in (*self._favourites, *self.plans) if p in verdicts]
            return [p for p in standards if verdicts[p].status == "unverified" and not verdicts[p].disputed][
                :1
            ]
        medians = self.medians()
        return [p for p in self._favourites if p in medians] + sorted(medians, key=medians.__getitem__)[
            :count
        ]

    def batch(self, plans: Iterable[str]) -> Batch:
        """The selected plan goes first, then those with a verdict: the first sets the standard."""
        ordered = sorted(
            dict.fromkeys(plans), key=lambda p: (p not in self._favourites, p not in self._ledger.verdicts)
        )
        method = next((m for m in self.spec.methods if m.key == self.item.unit.method), Method())
        timed = self.item.unit.kind == "bench"
        chosen = tuple(self.plans[plan] for plan in ordered)
        return Batch(chosen, timed, method, frozenset(self._favourites), self.spec.timeout)

    def save(self, db: Connection, unit_id: str) -> None:
        times = self.times()
        entries = [] if self.skipped else list(self._entries.values())
        rows = [self._row(entry, times) for entry in entries]
        summary = self._describe_case() | self._summarise(rows)
        if not rows:
            nothing = Candidate(
                "", {}, False, False, False, None, self.skipped or "no variant is eligible", True
            )
            rows = [self._row(Entry(nothing, "", False), times)]
        finish_unit(db, unit_id, self.item.unit, summary, rows, current=not self.spec.baseline)

    def _row(self, entry: Entry, times: dict[str, Record]) -> dict[str, Any]:
        candidate, plan = entry.candidate, entry.candidate.plan
        record = (times.get(plan.hash) or self._ledger.verdicts[plan.hash]) if plan else None
        unplanned: Status = "skipped" if candidate.over_limit else "compile_error"
        return {
            "variant": candidate.variant,
            "tunables": json.dumps(candidate.tunables, sort_keys=True),
            "mask": entry.mask,
            "extra": entry.extra,
            "demoted": candidate.demoted,
            "superseded": candidate.superseded,
            "selected": candidate.selected and not entry.mask,
            "status": record.status if record else unplanned,
            "reason": candidate.problem,
            "plan": plan.hash if plan else None,
            "batch": record.batch if record else None,
        }

    def _describe_case(self) -> dict[str, Any]:
        case = self.item.case
        described: dict[str, Any] = {"preset": case.preset, "elements": self.elements}
        if not self.skipped:
            workload, metrics = self.item.subject.workload(case), case.metrics()
            described |= {"data_key": workload.data_key, "substitute_inputs": workload.substitute_inputs}
            described |= {"bytes": metrics.get("bytes"), "flops": metrics.get("flops")}
        return described

    def _summarise(self, rows: list[dict[str, Any]]) -> dict[str, Any]:
        own = [row for row in rows if not row["mask"]]
        medians = self.medians()
        selected = next((row for row in own if row["selected"]), None)
        timed = [row for row in own if row["plan"] in medians]
        best = min(timed, key=lambda row: (medians[row["plan"]], not row["selected"]), default=None)
        summary: dict[str, Any] = {
            "candidates": len(own),
            "space": float(max(self.space_size, len(own))),
            "failures": self.faulty + sum(row["status"] in FAILURES for row in rows),
            "best": best and best["variant"],
            "best_tunables": best and best["tunables"],
            "best_us": best and medians[best["plan"]],
            "efficiency": None,
            "broken": False,
        }
        if selected:
            summary |= {"selected": selected["variant"]}
            summary |= {f"selected_{key}": selected[key] for key in ("status", "plan", "batch")}
            others_run = any(row["status"] in ("pass", "unverified") for row in own)
            summary["broken"] = selected["status"] in FAILURES or (
                selected["status"] == "skipped" and others_run
            )
            if selected["plan"] in medians and not self.item.case.tunables:
                summary["efficiency"] = summary["best_us"] / medians[selected["plan"]]
        return summary
