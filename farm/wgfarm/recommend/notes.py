"""What a reader of the figures should know, and what to run next."""

from collections.abc import Iterator, Sequence

from wgfarm.recommend.judge import Judge
from wgfarm.recommend.prediction import Missing, Prediction
from wgfarm_agents.protocol import Device
from wgfarm_kernels.edits import Devices


def notes(judge: Judge, prediction: Prediction, missing: Sequence[Missing]) -> Iterator[str]:
    yield from _evidence(judge, prediction, missing)
    yield from _breakage(judge, prediction)
    yield from _reach(judge, prediction)
    yield from _shared_answers(judge, prediction)


def _evidence(judge: Judge, prediction: Prediction, missing: Sequence[Missing]) -> Iterator[str]:
    if missing:
        keys = {request.device for request in missing}
        names = ", ".join(device.name for device in judge.catalog.evidence.devices if device.key in keys)
        yield (
            f"More may be gained once {len(missing)} more candidates are measured on {names}. "
            "Run `wgfarm run` on this package with --missing."
        )
    standings = {reading.standing for row in judge.original.rows for reading in row.readings}
    if "unverified" in standings:
        yield (
            "Some results are unverified, and no edit rests on them. Give those cases expected outputs, "
            "or pass --allow-unverified, which accepts the candidates that agree with each other."
        )
    elif not any(figures.cases for figures in prediction.before.values()):
        yield "No selected variant has been timed. Run `wgfarm run` on this package."


def _breakage(judge: Judge, prediction: Prediction) -> Iterator[str]:
    for name, figures in {**prediction.after, **prediction.masks_after}.items():
        if figures.broken:
            yield f"{name}: {figures.broken} cases stay broken. No edit mends them within the safety rules."
    limit = judge.options.slowest_ratio
    slowed = {c.device for c in prediction.changes if c.before_us and (c.after_us or 0) > c.before_us * limit}
    for name in sorted(slowed):
        yield f"{name}: some cases get slower, as the kernel that ran them fails elsewhere on this device."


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
    groups: dict[Devices, list[Device]] = {}
    for device in judge.catalog.evidence.devices:
        if prediction.after[device.name].mean:
            groups.setdefault(Devices.of((judge.fleet.leader(device) or device).profile), []).append(device)
    for devices in (group for group in groups.values() if len(group) > 1):
        whose = "Dawn's" if any(map(judge.fleet.leader, devices)) else "one"
        costs = ", ".join(f"{1 - (prediction.after[d.name].mean or 0):.1%} on {d.name}" for d in devices)
        yield f"Devices that no guard tells apart share {whose} answer, short of their own best by {costs}."
