"""One case on one device: what is known of its candidates' plans, and what is left to measure."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection

from wgfarm.jobs.agenda import Agenda, Item, Wish
from wgfarm.jobs.roster import Roster
from wgfarm.store.earlier import earlier_candidates, failed_candidates
from wgfarm.store.ledger import Ledger, Record, load_records
from wgfarm_agents.protocol import Batch, Device, Method
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.plan import Plan

# How many of the fastest known plans are measured again beside new ones.
RIVALS = 3


class Sheet:
    """`skipped` says why the case is not run, and `faulty` that this is a finding."""

    def __init__(self, db: Connection, agenda: Agenda, item: Item, device: Device, job: str = "") -> None:
        case, spec = item.case, agenda.spec
        self.item, self.device, self.spec = item, device, spec
        self.roster = Roster(item, device.profile)
        self.ledger = Ledger(item.unit.method)
        self.space_size = 0.0
        self.elements = float(sum(tensor.count for tensor in (*case.inputs.values(), *case.outputs.values())))
        self.by_hand = {name: values for name, values in spec.values.items() if name not in case.tunables}
        self.skipped, self.faulty = "", False
        self._job = job
        self._measured: set[str] = set()
        self._sound: set[str] = set()
        try:
            self.skipped = item.subject.planner.skip_reason(case, device.profile) or ""
            if not self.skipped:
                self._list_candidates(db, agenda)
                self.note(list(load_records(db, device.key, item.subject.workload(case))))
                self.ledger.keep_to_standard(self.roster.ranked)
        except PackageError as error:
            self.give_up(str(error))

    def give_up(self, fault: str) -> None:
        """The case itself is at fault, so none of its candidates can be judged."""
        self.skipped, self.faulty = fault, True
        self.roster = Roster(self.item, self.device.profile)

    def _list_candidates(self, db: Connection, agenda: Agenda) -> None:
        roster, subject = self.roster, self.item.subject
        if agenda.baseline:
            roster.add_selections(agenda.baseline)
            return
        spaces = subject.spaces(self.item.case)
        roster.sweep(spaces[:1], extra=False)
        roster.sweep(spaces[1:], extra=True)
        if self.by_hand and not (self.spec.explore and self.item.unit.kind == "bench"):
            by_hand = ({**space, **self.by_hand} for space in spaces)
            roster.sweep(filter(subject.sweeps, by_hand), extra=True)
        roster.grant([*self._inherit(db), *agenda.wishes(self.item, roster.profiles)])

    def _inherit(self, db: Connection) -> list[Wish]:
        """A value that fails, and that the package never listed, is no candidate in later jobs."""
        unit, subject = self.item.unit, self.item.subject
        # A search passes over most of a large declared space, and must not lose what is known of it.
        earlier = earlier_candidates(db, unit, self._job, declared=self.spec.explore)
        self.space_size = max((each.space for each in earlier), default=0.0)
        failed = {subject.point(*each) for each in failed_candidates(db, unit)} if earlier else set()
        return [
            (variant, tunables, mask)
            for variant, tunables, mask, faulty, _, job in earlier
            if job == self._job
            or not (faulty or subject.point(variant, tunables) in failed)
            or subject.declares(variant, tunables)
        ]

    def note(self, records: Sequence[Record]) -> bool:
        """Takes in measurements, oldest first. Says whether one overrules an earlier verdict as wrong.

        A fresh job ignores other jobs' measurements, unless they say `wrong`.
        """
        self.ledger.add(
            r for r in records if r.job == self._job or r.status == "wrong" or not self.spec.fresh
        )
        self._measured.update(r.plan for r in records if r.job == self._job)
        self._sound.update(r.plan for r in records if r.status != "wrong")
        return any(r.status == "wrong" and r.plan in self._sound for r in records)

    def found_fault(self) -> bool:
        """In this job."""
        return any(self.ledger.verdicts[plan].faulty for plan in self._measured & self.ledger.verdicts.keys())

    def recall(self, db: Connection) -> None:
        """Takes in other jobs' measurements even if the job is fresh."""
        workload = self.item.subject.workload(self.item.case)
        self.ledger = Ledger(self.item.unit.method, load_records(db, self.device.key, workload))
        self.ledger.keep_to_standard(self.roster.ranked)

    def unverified(self) -> list[str]:
        verdicts = self.ledger.verdicts
        return [
            plan for plan in self.roster.ranked if plan in verdicts and verdicts[plan].status == "unverified"
        ]

    def times(self) -> dict[str, Record]:
        return self.ledger.times(self.roster.plans)

    def medians(self) -> dict[str, float]:
        """Of the plans that can count as the best."""
        verdicts = self.ledger.verdicts
        return {
            plan: r.time.median for plan, r in self.times().items() if r.time and not verdicts[plan].disputed
        }

    def due(self) -> list[str]:
        """The plans that lack a verdict, or a time that can be compared with the others'."""
        times = self.times()

        def is_due(plan: Plan) -> bool:
            verdict = self.ledger.verdicts.get(plan.hash)
            if verdict is None:
                return True
            # What the agent skipped for lack of memory may fit now.
            if (self.spec.fresh or verdict.status == "skipped") and plan.hash not in self._measured:
                return True
            if verdict.status == "timeout":
                return verdict.timeout_s < self.spec.timeout
            wants_time = self.item.unit.kind == "bench" and verdict.status in ("pass", "unverified")
            return wants_time and bool(plan.passes) and plan.hash not in times

        return [key for key, plan in self.roster.plans.items() if is_due(plan)]

    def rivals(self, count: int = RIVALS) -> list[str]:
        """Timed plans that are measured again beside new ones: the selected one, and the fastest."""
        medians = self.medians()
        fastest = sorted(medians, key=medians.__getitem__)[:count]
        return [plan for plan in self.roster.favourites if plan in medians] + fastest

    def batch(self, plans: Iterable[str]) -> Batch:
        """With no reference, the first plan sets the standard: the one that did before, or the selected one."""
        roster = self.roster
        standard = [plan for plan in self.unverified() if not self.ledger.verdicts[plan].disputed][:1]
        ordered = dict.fromkeys([*standard, *sorted(plans, key=lambda plan: plan not in roster.favourites)])
        method = next((m for m in self.spec.methods if m.key == self.item.unit.method), Method())
        chosen, timed = tuple(roster.plans[plan] for plan in ordered), self.item.unit.kind == "bench"
        return Batch(chosen, timed, method, frozenset(roster.favourites), self.spec.timeout)
