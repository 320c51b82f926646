"""`--explore` within a job: the search's batches on one post, and what the fleet has shown so far."""

import json
import math
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager

from sqlalchemy import Connection, select

from wgfarm.analysis.tables import Filter, result_rows
from wgfarm.evidence import Tunables
from wgfarm.jobs.agenda import EVALUATIONS, Agenda
from wgfarm.jobs.sheet import Sheet
from wgfarm.search import Exploration, propose
from wgfarm.store.schema import units
from wgfarm.store.units import Unit

# How many other cases' and devices' tables it starts from.
NEIGHBOURS = 8

Table = list[tuple[Tunables, float | None]]
Place = tuple[str, str, float]
"""A device's name, a case's name, and the case's size."""


class Explorer:
    def __init__(self, db: Connection, agenda: Agenda, job: str) -> None:
        self._won = (units.c.job == job) & (units.c.best != "")
        # The last round reopens them, so a resumed job would search them again.
        self._searched = set(map(Unit._make, db.execute(select(*units.c[Unit._fields]).where(self._won))))
        self._shown: dict[str, dict[Place, dict[str, Table]]] = defaultdict(lambda: defaultdict(dict))
        names = [subject.package.name for subject in agenda.subjects.values()]
        for row in result_rows(db, Filter(names, cases=["bench/*"])).records():
            if row["variant"] and row["status"] != "skipped":
                tables = self._shown[row["package"]][row["device"], row["case"], row["elements"]]
                tables.setdefault(row["variant"], []).append((row["tunables"], row["median_us"]))

    def takes(self, sheet: Sheet) -> bool:
        unit = sheet.item.unit
        return unit.kind == "bench" and unit not in self._searched and bool(sheet.roster.plans)

    async def search(
        self,
        sheet: Sheet,
        measure: Callable[[Iterable[str]], Awaitable[None]],
        cpu: Callable[[], AbstractAsyncContextManager[None]],
    ) -> None:
        subject, case, profile = sheet.item.subject, sheet.item.case, sheet.device.profile
        shown, here = self._shown[subject.package.name], (sheet.device.name, case.name, sheet.elements)
        async with cpu():
            space = {**propose(subject.planner, case, profile), **sheet.by_hand}
            exploration = Exploration(
                subject.planner, case, profile, space, _nearest(shown, here), EVALUATIONS
            )
        own = shown[here] = {}
        while True:
            async with cpu():
                candidates = exploration.ask()
            if not candidates:
                break
            for candidate in candidates:
                sheet.roster.add(candidate, extra=True)
            asked = {candidate.plan.hash for candidate in candidates if candidate.plan}
            if due := [plan for plan in sheet.due() if plan in asked]:
                await measure(due)
            medians = sheet.medians()
            for candidate in candidates:
                time = medians.get(candidate.plan.hash) if candidate.plan else None
                exploration.tell(candidate, time)
                own.setdefault(candidate.variant, []).append((candidate.tunables, time))
        sheet.space_size = exploration.size
        await measure(sheet.rivals())

    def finalists(self, db: Connection) -> dict[str, list[tuple[str, Tunables]]]:
        """By revision, all that won a case on some device."""
        query = select(*units.c["revision", "best", "best_tunables"]).where(self._won)
        found: dict[str, list[tuple[str, Tunables]]] = defaultdict(list)
        for revision, variant, tunables in db.execute(query.distinct()):
            found[revision].append((variant, json.loads(tunables)))
        return found


def _nearest(shown: dict[Place, dict[str, Table]], here: Place) -> dict[str, list[Table]]:
    """By variant: the same case on other devices first, then cases of like size, this device's before others'."""

    def distance(place: Place) -> tuple[bool, float, bool]:
        return place[1] != here[1], abs(math.log((place[2] + 1) / (here[2] + 1))), place[0] != here[0]

    tables: dict[str, list[Table]] = defaultdict(list)
    for place in sorted(shown.keys() - {here}, key=distance):
        for variant, table in shown[place].items():
            if len(tables[variant]) < NEIGHBOURS:
                tables[variant].append(list(table))
    return tables
