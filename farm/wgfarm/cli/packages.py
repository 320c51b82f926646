"""Commands about packages alone. They need no GPU."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Exit, Option

from wgfarm.cli import options as o
from wgfarm.cli.output import show, show_json
from wgfarm_kernels.errors import PackageError, WgfarmError

if TYPE_CHECKING:
    from wgfarm_kernels.profile import Profile


def check(
    sources: o.SomePackages,
    skip_templates: Annotated[bool, Option("--skip-templates", help="Check the JSON files alone.")] = False,
    device: o.Devices = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Validate packages and plan every case, on the example profiles and the stored ones."""
    from wgfarm_kernels.check import CheckReport, check_package
    from wgfarm_kernels.sources import each_package, load_packages

    profiles, reports = _profiles(db, device, examples=True), []
    for source in [one for given in sources for one in each_package(given)]:
        try:
            reports += [check_package(package, profiles, skip_templates) for package in load_packages(source)]
        except PackageError as error:
            reports.append(CheckReport(source, 0, 0, 0, [str(error)], []))
    if as_json:
        show_json([report.to_json() for report in reports])
    for report in () if as_json else reports:
        counts = f"{report.planned} of {report.cases} cases planned, {report.with_reference} tests with a reference"
        show(
            f"{report.package}: {len(report.problems) or 'no'} problem{'s' * (len(report.problems) != 1)}; {counts}"
        )
        for kind, lines in (("problem", report.problems), ("remark", report.remarks)):
            for line in lines:
                show(f"  {kind}: {line}")
    raise Exit(int(any(report.problems for report in reports)))


def explain(
    source: o.OnePackage,
    case: Annotated[str, Option(metavar="NAME", help="A case's name, or test/NAME or bench/NAME.")],
    variant: Annotated[
        str | None, Option(metavar="ID", help="Show this one's WGSL, not the selected one's.")
    ] = None,
    device: o.Devices = None,
    db: o.Db = o.DEFAULT_DB,
    as_json: o.AsJson = False,
) -> None:
    """Say why each variant is selected, demoted or rejected, on the stored devices or else on examples."""
    from difflib import get_close_matches

    from wgfarm_kernels.explain import explain
    from wgfarm_kernels.sources import load_packages

    package, *others = load_packages(source)
    if others:
        raise WgfarmError(f"{source} holds {len(others) + 1} packages; name one")
    cases = [found for found in package.cases if case in (found.name, found.id)]
    if not cases:
        close = get_close_matches(case, [found.name for found in package.cases], n=5, cutoff=0)
        raise WgfarmError(
            f"{package.name} has no case {case!r}; the closest are: {', '.join(close) or 'none'}"
        )
    if variant and variant not in (ids := [entry.id for entry in package.manifest.variants]):
        raise WgfarmError(f"{package.name} has no variant {variant!r}; there are: {', '.join(ids)}")
    profiles = _profiles(db, device, examples=bool(device))
    explained = [
        {"device": name} | explain(package, one, profiles[name]) for one in cases for name in profiles
    ]
    if as_json:
        return show_json(explained)
    shaders: dict[str, str] = {}
    for found in explained:
        _show_explanation(found, variant or found["selected"], shaders)
    for wgsl, name in shaders.items():
        show(f"== {name}\n{wgsl}\n")
    return None


def refresh(sources: o.SomePackages) -> None:
    """Bring metadata.json up to date with a package's other files."""
    from wgfarm_kernels.metadata import METADATA, refreshed
    from wgfarm_kernels.sources import load_packages

    for source in sources:
        if not Path(source).is_dir():
            raise WgfarmError(f"{source}: no such folder")
        for package in load_packages(source):
            path, fresh = Path(package.path(METADATA)), refreshed(package.files)
            if changed := fresh != package.files.get(METADATA):
                path.write_bytes(fresh)
            show(f"{path}: {'refreshed' if changed else 'up to date'}")


def _profiles(db: Path, globs: list[str] | None, examples: bool) -> "dict[str, Profile]":
    """The stored devices' profiles, with the examples if they are wanted or there is nothing else."""
    from wgfarm.jobs.spec import device_matches
    from wgfarm_kernels.examples import EXAMPLE_PROFILES

    profiles = {}
    if db.exists():
        from wgfarm.store.devices import load_devices

        with o.open_store(db).read() as connection:
            profiles = {device.name: device.profile for device in load_devices(connection)}
    if examples or not profiles:
        profiles |= EXAMPLE_PROFILES
    if chosen := {name: profile for name, profile in profiles.items() if device_matches(name, globs or ())}:
        return chosen
    raise WgfarmError(f"no device matches {' or '.join(globs or ())}; there are: {'; '.join(profiles)}")


def _show_explanation(found: dict[str, Any], in_full: str | None, shaders: dict[str, str]) -> None:
    """Adds the WGSL of the variant `in_full` to `shaders`, each under a name."""
    show(f"== {found['package']} {found['case']} on {found['device']}")
    if found["skipped"]:
        show(f"Skipped: {found['skipped']}")
    for variant in found["variants"]:
        reason = variant["reason"] and f": {variant['reason']}"
        show(f"{variant['id']} (priority {variant['priority']:g}) is {variant['status']}{reason}")
        if variant["values"]:
            show(f"    where {', '.join(f'{name} = {value}' for name, value in variant['values'].items())}")
        if variant["problem"]:
            show(f"    cannot run: {variant['problem']}")
        for step in variant["plan"]["passes"] if variant["plan"] else ():
            line = f"    dispatch {' x '.join(map(str, step['workgroups']))}"
            if variant["id"] == in_full:
                line += f" of {shaders.setdefault(step['wgsl'], f'shader {len(shaders) + 1}')}"
            show(line)
    show()
