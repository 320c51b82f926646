"""Turning what a user asks for into a job's packages and spec, or into a clear refusal."""

from collections.abc import Callable, Sequence
from typing import Any

from wgfarm.analysis.names import find_packages
from wgfarm.jobs.spec import JobSpec, case_matches, device_matches
from wgfarm.store.database import Store
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.package import Package
from wgfarm_kernels.sources import library_names, load_packages

DEFAULT_PRESET = "quick"
_KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text"}


def prepare(
    store: Store,
    sources: Sequence[str | Package],
    say: Callable[[str], None],
    *,
    missing: bool = False,
    **options: Any,
) -> tuple[list[Package], JobSpec]:
    """With no sources, the library, and of its benches the quick preset unless others are named."""
    if missing:
        packages, awaited = _awaited(store, sources, JobSpec.of(**options).devices)
        options = awaited | options
    else:
        if not (sources or options.get("presets") or options.get("cases")):
            options["presets"] = (DEFAULT_PRESET,)
        packages = [
            p for s in sources or library_names() for p in (load_packages(s) if isinstance(s, str) else [s])
        ]
    by_name: dict[str, Package] = {}
    for package in packages:
        if (other := by_name.setdefault(package.name, package)).revision != package.revision:
            raise WgfarmError(
                f"{other.source} and {package.source} are both {package.name}; run one at a time"
            )
        for warning in package.warnings:
            say(str(warning))
    packages = list(by_name.values())
    spec = JobSpec.of(**options | {"revisions": [package.revision for package in packages]})
    if spec.requests != ():
        check(packages, spec)
    return packages, spec


def _awaited(
    store: Store, sources: Sequence[str | Package], devices: Sequence[str]
) -> tuple[list[Package], dict[str, Any]]:
    """The requests of the default recommendations, with the options under which they can be met."""
    from wgfarm.recommend import Options
    from wgfarm.tuning import Study, follow_up

    with store.read() as db:
        studies = [Study.load(db, package, Options()) for package in find_packages(db, sources)]
    wanted = {d.key for study in studies for d in study.evidence.devices if device_matches(d.name, devices)}
    lacking = [(study, [m for m in study.advise().missing if m.device in wanted]) for study in studies]
    return [study.package for study, missing in lacking if missing], follow_up(lacking)


def check(packages: Sequence[Package], spec: JobSpec) -> None:
    """A mistyped filter would otherwise pass for a clean run."""
    cases = [case for package in packages for case in package.cases]
    presets = sorted({case.preset for case in cases if case.preset})
    for preset in spec.presets:
        if preset not in presets:
            raise WgfarmError(f"no case has the preset {preset!r}; there are: {', '.join(presets) or 'none'}")
    for glob in spec.cases:
        if not any(case_matches(case.kind, case.name, [glob]) for case in cases):
            raise WgfarmError(f"no case matches {glob!r}")
    if not any(spec.wants_case(case.kind, case.name, case.preset) for case in cases):
        raise WgfarmError("there is no case to run")
    defaults = {
        name: tunable.default
        for package in packages
        for variant in package.manifest.variants
        for name, tunable in (package.manifest.tunables | variant.tunables).items()
    }
    for name, values in spec.values.items():
        if name not in defaults:
            known = ", ".join(sorted(defaults)) or "none"
            raise WgfarmError(f"no package has the tunable {name!r}; there are: {known}")
        for value in values:
            if _KINDS[type(value)] != (kind := _KINDS[type(defaults[name])]):
                raise WgfarmError(f"the tunable {name} takes {kind}, not {value!r}")
