"""Recommendations with their evidence."""

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from wgfarm.evidence import Evidence
from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.notes import notes
from wgfarm.recommend.options import Options
from wgfarm.recommend.prediction import Change, Efficiency, Missing, Prediction
from wgfarm.recommend.search import Search
from wgfarm.recommend.shapes import conditions
from wgfarm.recommend.table import Table
from wgfarm_kernels.edits import Edit, Exclude, manifest_text
from wgfarm_kernels.hashing import content_hash
from wgfarm_kernels.package import Package

_SIGMAS_OF_CERTAINTY = 10


@dataclass(frozen=True)
class Recommendation:
    """An edit and its effect, on top of the recommendations before it.

    `gain` is the objective's relative gain on the devices that the edit is for; `sigmas` is that in standard
    errors, and `held_out_gain`, for a shape rule, what it gained on cases left out when it was chosen.
    `confidence` is "high" or "medium"; an edit with less is not recommended.
    """

    edit: Edit
    diff: str
    gain: float
    before: Mapping[str, Efficiency]
    after: Mapping[str, Efficiency]
    fixes: Sequence[Change]
    gains: Sequence[Change]
    losses: Sequence[Change]
    confidence: str
    sigmas: float
    held_out_gain: float | None

    @property
    def id(self) -> str:
        return self.edit.id

    @property
    def title(self) -> str:
        return self.edit.title

    def to_json(self) -> dict[str, Any]:
        return {"id": self.id, "title": self.title} | asdict(self) | {"edit": self.edit.to_json()}


@dataclass(frozen=True)
class Advice:
    """`recommendations` are in the order in which they apply: repairs, then each time the best next edit."""

    package: str
    recommendations: Sequence[Recommendation]
    prediction: Prediction
    missing: Sequence[Missing]
    notes: Sequence[str]

    @property
    def edits(self) -> list[Edit]:
        return [recommendation.edit for recommendation in self.recommendations]

    @property
    def before(self) -> Mapping[str, Efficiency]:
        return self.prediction.before

    @property
    def after(self) -> Mapping[str, Efficiency]:
        return self.prediction.after

    def to_json(self) -> dict[str, Any]:
        figures = {k: v for k, v in asdict(self.prediction).items() if k.endswith(("before", "after"))}
        return {
            "package": self.package,
            "recommendations": [recommendation.to_json() for recommendation in self.recommendations],
            **figures,
            "missing": [asdict(request) for request in self.missing],
            "notes": list(self.notes),
        }


def recommend(package: Package, evidence: Evidence, options: Options | None = None) -> Advice:
    return advise(Judge(package, evidence, options))


def advise(judge: Judge) -> Advice:
    """`recommend`, for a caller that has a judge already."""
    with judge.lock:
        return _advise(judge)


def _advise(judge: Judge) -> Advice:
    table, splits = Table(judge), conditions(judge.catalog)
    search = Search(judge, table, splits, hopeful=True)
    wanted = (
        each for each in search.wanted if (each.device, each.case) not in judge.catalog.evidence.given_up
    )
    missing = list({content_hash(asdict(request)): request for request in wanted}.values())
    if judge.objections(search.edits)[1]:
        search = Search(judge, table, splits, hopeful=False)
    prediction = judge.predict(search.edits)
    return Advice(
        judge.catalog.package.name,
        list(itemise(judge, search.edits, search.held_out)),
        prediction,
        missing,
        list(notes(judge, prediction, missing)),
    )


def itemise(judge: Judge, edits: Edits, held_out: Mapping[Edit, float | None]) -> Iterator[Recommendation]:
    """Each edit's effect on top of those before it."""
    package = judge.catalog.package
    before, old_text = judge.original, manifest_text(package, ())
    for count, edit in enumerate(edits, 1):
        after, text = judge.route(edits[:count]), manifest_text(package, edits[:count])
        changes = judge.changes(before, after)
        timed = [(c.after_us / c.before_us, c) for c in changes if c.before_us and c.after_us]
        timed.sort(key=lambda pair: pair[0])
        fixes = [change for change in changes if change.verdict == "fixed"]
        voters = judge.fleet.voters(edit.reach.devices)
        # Where the runtimes share an answer, it is Dawn's, unless the edit is only for the other.
        leading = voters & ~judge.fleet.followers
        moved = ((after.time != before.time) & np.isfinite(after.time)).any(axis=1)
        voters = leading if (leading & moved).any() else voters
        sigmas, ballot = judge.sigmas(before, after, voters), judge.ballot(before, voters)
        gain = float(ballot.worst_gain(after.time)) if ballot.minimax else ballot.gain(after.time)
        lines = difflib.unified_diff(old_text.splitlines(), text.splitlines(), n=2, lineterm="")
        yield Recommendation(
            edit,
            "\n".join(list(lines)[2:]),
            math.expm1(gain),
            judge.efficiencies(before),
            judge.efficiencies(after),
            fixes,
            [change for ratio, change in timed if ratio < 1],
            [change for ratio, change in reversed(timed) if ratio > 1],
            "high" if fixes or isinstance(edit, Exclude) or sigmas >= _SIGMAS_OF_CERTAINTY else "medium",
            sigmas,
            held_out.get(edit),
        )
        before, old_text = after, text
