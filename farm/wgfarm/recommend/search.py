"""Builds a short list of edits: mend what is broken, add the best next edit, and revisit the earlier ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from wgfarm.recommend.fleet import Flags
from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.moves import LEAST_GAIN
from wgfarm.recommend.prediction import Missing
from wgfarm.recommend.shapes import Condition
from wgfarm.recommend.steps import Electorate, State, Step, Stepper, price
from wgfarm.recommend.table import Table
from wgfarm_kernels.edits import Devices, Edit, Exclude

_MOST_STEPS = 300
_LEAST_IMPROVEMENT = 0.001


class Search:
    """A `hopeful` search takes missing results for harmless ones, and notes in `wanted` what it lacks."""

    def __init__(self, judge: Judge, table: Table, conditions: Sequence[Condition], hopeful: bool) -> None:
        self._judge = judge
        self._stepper = Stepper(judge, table, conditions, hopeful)
        self._now = State((), judge.original)
        self._steps: dict[Edit, Step] = {}
        # Dawn's devices have the first say. Those that must share their answer get what is left.
        followers = judge.fleet.followers
        self._leaders = self._electorates(~followers, np.zeros_like(followers))
        self._followers = self._electorates(followers, ~followers)
        for _ in range(_MOST_STEPS):
            improvements = (
                self._exclude,
                self._add_for_leaders,
                self._drop,
                self._replace,
                self._add_for_followers,
            )
            if not any(improve() for improve in improvements):
                break
        self.edits = self._repairs_first(self._now.edits)
        steps = {edit: step for edit, step in self._steps.items() if edit in self.edits}
        self.held_out = {edit: step.held_out for edit, step in steps.items()}
        self.wanted: list[Missing] = judge.objections(self.edits)[1]
        self.wanted += [request for step in steps.values() for request in step.rivals]

    def _repairs_first(self, edits: Edits) -> Edits:
        """Each exclusion as early as it is safe. Its place changes nothing in the manifest."""
        order = tuple(edit for edit in edits if not isinstance(edit, Exclude))
        for edit in (edit for edit in edits if isinstance(edit, Exclude)):
            places = (n for n in range(len(order)) if not any(self._judge.objections((*order[:n], edit))))
            place = next(places, len(order))
            order = (*order[:place], edit, *order[place:])
        return order

    def _electorates(self, allowed: Flags, spared: Flags) -> list[Electorate]:
        fleet = self._judge.fleet
        say = fleet.weights.sum(axis=1)
        voters = {scope: fleet.voters(scope) & allowed for scope in fleet.scopes()}
        return [
            Electorate(scope, rows, spared, say[rows].sum() / (say.sum() or 1))
            for scope, rows in voters.items()
            if rows.any()
        ]

    def _take(self, step: Step | None) -> bool:
        if step:
            self._now = step.state
            self._steps[step.state.edits[-1]] = step
        return step is not None

    def _add_for_leaders(self) -> bool:
        return self._take(self._stepper.step(self._now, self._leaders))

    def _add_for_followers(self) -> bool:
        return self._take(self._stepper.step(self._now, self._followers))

    def _exclude(self) -> bool:
        edits = self._now.edits
        for edit in self._exclusions():
            if edit not in edits and (state := self._stepper.trial((*edits, edit), self._now)):
                self._now = state
                return True
        return False

    def _exclusions(self) -> Iterator[Exclude]:
        """For each selected variant that fails: on a vendor if on all its architectures, else on each."""
        judge, fleet = self._judge, self._judge.fleet
        failing: dict[str, set[Devices]] = {}
        for view, row in zip(fleet.views, judge.original.rows, strict=True):
            for case, (pick, standing, _) in zip(judge.cases, row.readings, strict=True):
                if pick and pick.entry.plan and standing == "broken" and not case.tunables:
                    failing.setdefault(pick.variant, set()).add(Devices.of(view.profile))
        for variant, kinds in failing.items():
            covered = np.zeros_like(fleet.own)
            for scope in filter(None, fleet.scopes()):
                rows = fleet.rows(scope)
                inside = {Devices.of(fleet.views[index].profile) for index in np.flatnonzero(rows)}
                due = (inside <= kinds or scope in kinds) and not covered[rows].all()
                if due and fleet.voters(scope).any():
                    covered |= rows
                    yield Exclude(variant, scope)

    def _omissions(self) -> Iterator[tuple[Edit, State]]:
        """The safe lists that lack one edit. An exclusion stays even if it changes no stored case."""
        edits = self._now.edits
        for edit in (edit for edit in edits if not isinstance(edit, Exclude)):
            if state := self._stepper.trial(tuple(other for other in edits if other != edit), self._now):
                yield edit, state

    def _loss(self, state: State) -> float:
        """The most that any kind of device would lose by going to this state."""
        ballots = (self._judge.ballot(state.routing, e.voters) for e in (*self._leaders, *self._followers))
        return max((ballot.merit(self._now.routing.time)[1] for ballot in ballots), default=0)

    def _drop(self) -> bool:
        """Remove an edit whose work later ones have taken over."""
        for edit, state in self._omissions():
            if self._loss(state) < price(edit) - LEAST_GAIN / 2:
                self._now = state
                return True
        return False

    def _replace(self) -> bool:
        """Choose an edit again, for the cases that later ones have left to it."""
        for edit, state in self._omissions():
            electorate = self._steps[edit].electorate
            if step := self._stepper.step(state, [electorate]):
                ballot = self._judge.ballot(self._now.routing, electorate.voters)
                gain = ballot.merit(step.state.routing.time)[0] + price(edit) - price(step.state.edits[-1])
                # A rule for all shapes stays one: it also serves the shapes that nobody measured.
                narrowed = step.state.edits[-1].reach.shapes and not edit.reach.shapes
                if gain > _LEAST_IMPROVEMENT and not narrowed:
                    return self._take(step)
        return False
