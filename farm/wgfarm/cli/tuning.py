"""Commands that recommend edits and export tuned packages."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Exit, Option

from wgfarm.cli import options as o
from wgfarm.cli.output import micros, percent, say, show, show_json, show_table
from wgfarm_kernels.errors import WgfarmError

if TYPE_CHECKING:
    from wgfarm.recommend import Advice, Options, Prediction, Recommendation
    from wgfarm.store.database import Store
    from wgfarm.tuning import Study
    from wgfarm_kernels.package import Package

CASES_SHOWN = 3

Objective = Annotated[Literal["mean", "worst", "arithmetic"], Option(help="The efficiency to raise.")]
Ignored = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Neither hear nor protect a device, such as one that is gone."),
]
Portable = Annotated[bool, Option("--portable", help="One setting for all devices, with no device guards.")]
Slowdown = Annotated[
    str, Option(metavar="PERCENT", help="The most that any case may lose; none lifts the limit.")
]
Unverified = Annotated[
    bool, Option("--allow-unverified", help="Accept results that no reference could check.")
]
DeviceWeights = Annotated[list[str] | None, Option(metavar="GLOB=W", help="A device's say; 1 by default.")]
PresetWeights = Annotated[list[str] | None, Option(metavar="NAME=W", help="A preset's say; 1 by default.")]


def recommend(
    sources: o.Packages = None,
    ignore_device: Ignored = None,
    objective: Objective = "mean",
    portable: Portable = False,
    max_slowdown: Slowdown = "3",
    allow_unverified: Unverified = False,
    device_weight: DeviceWeights = None,
    preset_weight: PresetWeights = None,
    measure: Annotated[
        bool, Option("--measure", help="First measure what this advice is waiting for.")
    ] = False,
    address: o.Address = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Recommend edits to manifests, with their evidence. With no PKG, for all in the store."""
    from wgfarm.analysis.names import find_packages
    from wgfarm.tuning import Study

    options = _options(objective, portable, max_slowdown, allow_unverified, device_weight, preset_weight)
    store, documents, broken, shortfall = o.open_store(db), [], False, ""
    with store.read() as connection:
        packages = find_packages(connection, sources or ())
    if not packages:
        raise WgfarmError(f"{db}: no package has been run yet; start with `wgfarm run`")

    def load(package: "Package") -> Study:
        with store.read() as connection:
            return Study.load(connection, package, options, ignore_device or ())

    for package in packages:
        study = load(package)
        advice = study.advise()
        if measure and advice.missing:
            shortfall = _measure(store, study, advice, address) or shortfall
            advice = load(package).advise()
        broken |= any(efficiency.broken for efficiency in advice.before.values())
        if as_json:
            documents.append(advice.to_json())
        else:
            source = sources[0] if sources and len(packages) == 1 else package.name
            _show_advice(advice, source, _flags(options, ignore_device or []), db)
    if as_json:
        show_json(documents)
    if shortfall:
        raise WgfarmError(shortfall)
    raise Exit(int(broken))


def export(
    source: o.OnePackage,
    out: Annotated[Path, Option(metavar="DIR", help="Where the package, the patch and the report go.")],
    edit: Annotated[list[str] | None, Option(metavar="ID", help="Only these recommendations.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace an earlier export in DIR.")] = False,
    verify: Annotated[bool, Option("--verify", help="Measure the export beside the original.")] = False,
    ignore_device: Ignored = None,
    objective: Objective = "mean",
    portable: Portable = False,
    max_slowdown: Slowdown = "3",
    allow_unverified: Unverified = False,
    device_weight: DeviceWeights = None,
    preset_weight: PresetWeights = None,
    address: o.Address = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Write the tuned package, with a patch and a report."""
    from wgfarm.cli import watching
    from wgfarm.jobs import control
    from wgfarm.tuning import Study, verified_gains

    options = _options(objective, portable, max_slowdown, allow_unverified, device_weight, preset_weight)
    store = o.open_store(db)
    with store.read() as connection:
        study = Study.load(connection, source, options, ignore_device or ())
    edits = study.pick(edit)
    made = study.export(edits)
    made.write(out, overwrite=overwrite)
    document: dict[str, object] = {
        "package": study.package.name,
        "out": str(out),
        "files": sorted(made.files),
    }
    document |= {
        "edits": [{"id": e.id, "title": e.title} for e in edits],
        "prediction": made.prediction.to_json(),
    }
    findings = any(efficiency.broken for efficiency in made.prediction.after.values())
    if not as_json:
        show(
            f"Wrote {study.package.name} to {out}"
            + (", with these edits:" if edits else ". Nothing to change.")
        )
        show("".join(f"  {e.id}  {e.title}\n" for e in edits))
        _show_efficiency(made.prediction)
    shortfall = ""
    if verify:
        spec = study.verification(made, address=address)
        job = watching.attend(store, control.create(store, [study.package, made.package], spec))
        shortfall = job.shortfall
        with store.read() as connection:
            gains = verified_gains(connection, job.number, made)
        document["verified"] = gains.records()
        if job.failures:
            say(
                f"Some selections failed: {o.command_line('results', '--failed', '--job', str(job.number), db=db)}"
            )
        findings |= bool(job.failures) or any(row["slower"] for row in gains.records())
        if not as_json:
            show("\nGain in speed over the original:")
            show_table(
                gains.columns, [(*r[:3], *(f"{gain:+.1%}" for gain in r[3:6]), r[6]) for r in gains.values]
            )
    if as_json:
        show_json(document)
    if shortfall:
        raise WgfarmError(f"the export is written, but not verified everywhere: {shortfall}")
    raise Exit(int(findings))


def _options(
    objective: Objective,
    portable: bool,
    max_slowdown: str,
    allow_unverified: bool,
    device_weights: list[str] | None,
    preset_weights: list[str] | None,
) -> "Options":
    from wgfarm.recommend import Options

    def number(option: str, text: str) -> float:
        try:
            return float(text)
        except ValueError:
            raise WgfarmError(f"{option}: {text!r} is not a number") from None

    def weights(option: str, pairs: list[str] | None) -> dict[str, float]:
        return {name: number(option, text) for name, text in o.assignments(option, pairs)}

    limit = None if max_slowdown == "none" else number("--max-slowdown", max_slowdown.removesuffix("%")) / 100
    by_device, by_preset = (
        weights("--device-weight", device_weights),
        weights("--preset-weight", preset_weights),
    )
    return Options(objective, portable, limit, allow_unverified, by_device, by_preset)


def _flags(options: "Options", ignored: list[str]) -> list[str]:
    """The words that ask for these options again."""
    from wgfarm.recommend import Options

    limit = "none" if options.max_slowdown is None else f"{options.max_slowdown * 100:g}"
    return [
        *(f"--ignore-device={pattern}" for pattern in ignored),
        *[f"--objective={options.objective}"] * (options.objective != Options.objective),
        *["--portable"] * options.portable,
        *[f"--max-slowdown={limit}"] * (options.max_slowdown != Options.max_slowdown),
        *["--allow-unverified"] * options.allow_unverified,
        *(f"--device-weight={name}={weight:g}" for name, weight in options.device_weights.items()),
        *(f"--preset-weight={name}={weight:g}" for name, weight in options.preset_weights.items()),
    ]


def _measure(store: "Store", study: "Study", advice: "Advice", address: str | None) -> str:
    """Returns the job's shortfall."""
    from wgfarm.cli import watching
    from wgfarm.jobs import control, request
    from wgfarm.tuning import follow_up

    wanted = follow_up([(study, advice.missing)])
    packages, spec = request.prepare(store, [study.package], say, address=address, **wanted)
    return watching.attend(store, control.create(store, packages, spec)).shortfall


def _show_advice(advice: "Advice", source: str, flags: list[str], db: Path) -> None:
    show(f"== {advice.package}\n")
    for recommendation in advice.recommendations:
        _show_recommendation(recommendation)
    if not advice.recommendations:
        show("Nothing to change" + (" on the evidence so far.\n" if advice.missing else ".\n"))
    _show_efficiency(advice.prediction)
    show("".join(f"\n{note}" for note in advice.notes))
    if advice.missing:
        words = ("recommend", source, *flags, "--measure") if flags else ("run", source, "--missing")
        show(f"For the missing evidence: {o.command_line(*words, db=db)}")
    if advice.recommendations:
        show(f"Next: {o.command_line('export', source, *flags, '--out', f'tuned/{advice.package}', db=db)}")
    show()


def _show_recommendation(found: "Recommendation") -> None:
    show(f"{found.id}  {found.title}")
    show(f"  Gain {found.gain:+.1%}, with {found.confidence} confidence.")
    for name, after in found.after.items():
        if after != found.before[name]:
            show(f"  {name}: {percent(found.before[name].mean)} -> {percent(after.mean)}")
    for word, changes in (("Mends", found.fixes), ("Faster", found.gains), ("Slower", found.losses)):
        # A case changes once for each device and mask; its first change is its largest.
        first = {
            c.case: f"{c.case} ({micros(c.before_us)} -> {micros(c.after_us)})" for c in reversed(changes)
        }
        cases = [first[case] for case in dict.fromkeys(change.case for change in changes)]
        if cases:
            show(
                f"  {word}, {len(cases)}: {', '.join(cases[:CASES_SHOWN])}{', ...' * (len(cases) > CASES_SHOWN)}"
            )
    show("".join(f"\n    {line}" for line in found.diff.splitlines()) + "\n")


def _show_efficiency(prediction: "Prediction") -> None:
    rows = []
    for name, old in prediction.before.items():
        new = prediction.after[name]
        shares = map(percent, (old.mean, new.mean, old.worst, new.worst))
        rows.append((name, *shares, old.broken, new.broken, new.cases, new.unknown))
    show_table(
        ("device", "mean", "after", "worst", "after", "broken", "after", "cases", "not measured"), rows
    )
