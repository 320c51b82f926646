"""What a reader of the figures should know, and what to run next."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from wgfarm.recommend.catalog import Catalog, Setting
from wgfarm.recommend.fleet import View
from wgfarm.recommend.judge import Judge
from wgfarm.recommend.prediction import Missing, Prediction
from wgfarm.recommend.routing import Row
from wgfarm_agents.protocol import Estimate, Method
from wgfarm_agents.statistics import compare
from wgfarm_kernels.cases import Case
from wgfarm_kernels.edits import Devices


def notes(judge: Judge, prediction: Prediction, missing: Sequence[Missing]) -> Iterator[str]:
    yield from _evidence(judge, prediction, missing)
    yield from _gaps(judge)
    yield from _breakage(judge, prediction)
    yield from _held_back(judge)
    yield from _reach(judge, prediction)
    yield from _shared_answers(judge, prediction)


def _evidence(judge: Judge, prediction: Prediction, missing: Sequence[Missing]) -> Iterator[str]:
    if missing:
        keys = {request.device for request in missing}
        names = ", ".join(device.name for device in judge.catalog.evidence.devices if device.key in keys)
        yield f"More may be gained once {len(missing)} more candidates are measured on {names}."
    standings = {reading.standing for row in judge.original.rows for reading in row.readings}
    if "unverified" in standings:
        yield (
            "Some results are unverified, and no edit rests on them. Give those cases expected outputs, "
            "or pass --allow-unverified, which accepts the candidates that agree with each other."
        )
    elif not any(figures.cases or figures.broken for figures in prediction.before.values()):
        yield "No selected variant has been timed. Run `wgfarm run` on this package."


def _gaps(judge: Judge) -> Iterator[str]:
    """What the advice leaves out."""
    for fault in sorted(set(judge.catalog.evidence.given_up.values()))[:1]:
        yield f"No edit may change the plan of a case that cannot run: {fault}"
    never = [
        f"{case.id} on {view.name}"
        for view, row in zip(judge.fleet.views, judge.original.rows, strict=True)
        for case, reading in zip(judge.cases, row.readings, strict=True)
        if reading.standing == "unknown" and not view.mask
    ]
    if never:
        yield f"Selections that have not been measured: {len(never)}, such as {never[0]}."
    if (method := judge.catalog.evidence.method) != Method().key:
        yield (
            f"The package last ran by the method {method}, so only those times count, for the slowdown limit too. "
            "A plain `wgfarm run` brings back the default method."
        )
    for preset in sorted(judge.options.preset_weights.keys() - {case.preset for case in judge.cases}):
        yield f"No case has the preset {preset!r}, so its weight changes nothing."


def _breakage(judge: Judge, prediction: Prediction) -> Iterator[str]:
    for name, figures in {**prediction.after, **prediction.masks_after}.items():
        if figures.broken:
            yield f"{name}: {figures.broken} cases stay broken. No edit mends them within the safety rules."
    limit = judge.options.slowest_ratio
    slowed = {c.device for c in prediction.changes if c.before_us and (c.after_us or 0) > c.before_us * limit}
    for name in sorted(slowed):
        yield f"{name}: some cases get slower, as the kernel that ran them fails elsewhere on this device."


def _held_back(judge: Judge) -> Iterator[str]:
    """For each device, the first case whose fastest candidate may not be promoted."""
    for view, row in zip(judge.fleet.views, judge.original.rows, strict=True):
        if not view.mask:
            yield from islice(_flawed_winners(judge.catalog, view, row), 1)


def _flawed_winners(catalog: Catalog, view: View, row: Row) -> Iterator[str]:
    for case, (pick, _, time) in zip(catalog.cases, row.readings, strict=True):
        if pick and time and (ranking := catalog.ranking(view, case)):
            fastest = ranking[0][1]
            if fastest != pick.setting and (flaw := catalog.flaw(view.device.key, fastest)):
                yield f"{view.name}: {fastest} is fastest on {case.id}, but has failed {flaw.id}."


def _reach(judge: Judge, prediction: Prediction) -> Iterator[str]:
    vendors = judge.fleet.hardware_vendors()
    if judge.options.portable and len(vendors) < 2 and prediction.changes:
        source = f"{vendors[0]} hardware" if vendors else "devices of no known hardware vendor"
        yield f"These edits reach every browser, and rest only on {source}."
    if not judge.options.portable:
        for device in judge.catalog.evidence.devices:
            kind = Devices.of(device.profile)
            if kind.software != device.software or not (kind.vendor or kind.software):
                yield f"{device.name}: no guard can single it out, so it gets no edits without --portable."


def _shared_answers(judge: Judge, prediction: Prediction) -> Iterator[str]:
    groups: dict[Devices, list[View]] = {}
    for view in judge.fleet.views:
        if not view.mask and prediction.after[view.name].mean:
            leader = judge.fleet.leader(view.device) or view.device
            groups.setdefault(Devices.of(leader.profile), []).append(view)
    for views in (group for group in groups.values() if len(group) > 1):
        costs = [f"{cost:.1%} on {view.name}" for view, cost in _sharing_costs(judge, views) if cost >= 0.001]
        if costs:
            whose = "Dawn's" if any(judge.fleet.leader(view.device) for view in views) else "one"
            yield f"Devices that no guard tells apart share {whose} answer, which costs {', '.join(costs)}."


def _sharing_costs(judge: Judge, views: Sequence[View]) -> Iterator[tuple[View, float]]:
    """The efficiency that each view surely loses if every case runs what is best for those that decide."""
    deciding = [i for i, view in enumerate(views) if not judge.fleet.leader(view.device)] or range(len(views))
    weights = judge.fleet.case_weights
    losses, counted = np.zeros(len(views)), 0.0
    for column in np.flatnonzero(weights).tolist():
        times = [_times(judge.catalog, view, judge.cases[column]) for view in views]
        common = [setting for setting in times[0] if all(setting in own for own in times)]
        if not common:
            continue
        shared = min(common, key=lambda setting: math.prod(times[i][setting].median for i in deciding))
        counted += weights[column]
        for index, own in enumerate(times):
            best = min(own.values(), key=lambda time: time.median)
            if compare(best, own[shared]) == "faster":
                losses[index] += weights[column] * math.log(own[shared].median / best.median)
    return zip(views, (1 - np.exp(-losses / (counted or 1))).tolist(), strict=True)


def _times(catalog: Catalog, view: View, case: Case) -> dict[Setting, Estimate]:
    outcomes = catalog.outcomes(view.device, case)
    entries = {
        setting: catalog.entry(view.profile, case, setting) for _, setting in catalog.ranking(view, case)
    }
    return {
        setting: time for setting, entry in entries.items() if entry and (time := outcomes[entry.plan].time)
    }
