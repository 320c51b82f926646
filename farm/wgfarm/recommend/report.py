"""The Markdown report of an export."""

from collections.abc import Iterator, Mapping, Sequence

from wgfarm.markdown import code, fenced, table
from wgfarm.recommend.advice import Recommendation, itemise
from wgfarm.recommend.judge import Edits, Judge
from wgfarm.recommend.notes import notes
from wgfarm.recommend.prediction import Change, Efficiency, Prediction

_CASES_SHOWN = 8


def report(judge: Judge, edits: Edits, prediction: Prediction) -> str:
    package, options = judge.catalog.package, judge.options
    limit = "none" if options.max_slowdown is None else f"{options.max_slowdown:.1%}"
    blocks = [
        f"# Tuning of {code(package.name)}",
        f"Edits: {len(edits)}. Objective: {options.objective}. Slowdown limit: {limit}. "
        f"Unverified results: {'accepted' if options.allow_unverified else 'not used'}. "
        f"Timing method: {code(judge.catalog.evidence.method)}. "
        f"Source revision: {code(package.revision)}.",
        "Efficiency is the time of the best correct candidate over the time of the one that the manifest "
        "selects. The figures after the edits are predicted from stored measurements of the plans that the "
        "edited manifest selects.",
        _efficiencies(
            {**prediction.before, **prediction.masks_before}, {**prediction.after, **prediction.masks_after}
        ),
    ]
    if not edits:
        blocks.append("Nothing to change.")
    for number, step in enumerate(itemise(judge, edits, {}), 1):
        blocks += _section(number, step)
    if remarks := list(notes(judge, prediction, ())):
        blocks += ["## Notes", fenced("text", "\n".join(remarks))]
    devices = [
        (code(d.name), code(d.backend), code(d.driver), code(f"{d.runtime} {d.runtime_version}"))
        for d in judge.catalog.evidence.devices
    ]
    blocks += ["## Devices", table(("Device", "Backend", "Driver", "Runtime"), devices)]
    return "\n\n".join(blocks) + "\n"


def _section(number: int, step: Recommendation) -> Iterator[str]:
    yield f"## {number}. {code(step.title)}"
    yield (
        f"On top of the edits before it, the objective changes by {step.gain:+.1%} on the devices that it is "
        f"for ({step.sigmas:.0f} standard errors; confidence {step.confidence}). "
        f"Selections mended: {len(step.fixes)}; "
        f"faster: {len(step.gains)}; slower: {len(step.losses)}."
    )
    yield fenced("diff", step.diff)
    changes = [c for group in (step.fixes, step.gains, step.losses) for c in group[:_CASES_SHOWN]]
    if changes:
        yield table(("Case", "Device", "Before (µs)", "After (µs)", "Verdict"), map(_change, changes))


def _change(change: Change) -> Sequence[str]:
    device = change.device + (f" [{change.mask}]" if change.mask else "")
    times = ("" if time is None else f"{time:,.2f}" for time in (change.before_us, change.after_us))
    return code(change.case), code(device), *times, change.verdict


def _efficiencies(before: Mapping[str, Efficiency], after: Mapping[str, Efficiency]) -> str:
    def shares(*values: float | None) -> str:
        return " → ".join("unknown" if value is None else f"{value:.1%}" for value in values)

    pairs = ((name, before[name], after[name]) for name in sorted(before))
    rows = (
        (
            code(name),
            shares(a.mean, b.mean),
            shares(a.worst, b.worst),
            f"{a.broken} → {b.broken}",
            str(b.unknown),
        )
        for name, a, b in pairs
    )
    return table(("Device", "Geometric mean", "Worst", "Broken cases", "Not measured"), rows)
