"""Proposes values for the tunables that matter to a case. Names play no part: everything is planned."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice

from wgfarm.search.grid import Point, Space, Value, distinct
from wgfarm.search.probe import Probe, in_order
from wgfarm_kernels.cases import Case
from wgfarm_kernels.package import MANIFEST, Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.templates import is_template

REACH = 4  # Values lie within this factor of the default,
DEVICE_REACH = 16  # or within this one on the way to the device's subgroup size or its largest workgroup.
FARTHEST = 1 << 40  # Thresholds count bytes and operations too.
MOST_FLIPS = 2


def propose(planner: Planner, case: Case, profile: Profile) -> dict[str, list[Value]]:
    """Values for each unpinned tunable that changes a plan or the routing, default and declared ones too."""
    planner.select(case, profile)  # Raises for a case that the runtime refuses.
    declared = planner.package.space(case)
    texts = _compared_texts(planner.package)
    space: dict[str, list[Value]] = {}
    for variant in planner.variants:
        probe = Probe(planner, case, profile, variant)
        guesses = {
            name: distinct(
                [probe.defaults[name], *declared.get(name, ()), *_ladder(name, probe, profile, texts)]
            )
            for name in probe.names
            if name in probe.defaults
        }
        for name, values in _useful(probe, guesses).items():
            space.setdefault(name, []).extend([*values, *declared.get(name, ())])
    return {name: in_order(distinct(values)) for name, values in space.items()}


def _compared_texts(package: Package) -> dict[str, list[Value]]:
    """The literal texts that the manifest and the templates compare each tunable with."""
    texts: dict[str, list[Value]] = {}
    for file, data in package.files.items():
        if file == MANIFEST or is_template(file):
            for name, text in re.findall(rb"""tunables\.(\w+) *[=!]= *\\?["']([\w<>.-]*)\\?["']""", data):
                texts.setdefault(name.decode(), []).append(text.decode())
    return texts


def _ladder(name: str, probe: Probe, profile: Profile, texts: Space) -> Sequence[Value]:
    """Plausible values, those nearest the default first."""
    default = probe.defaults[name]
    if isinstance(default, bool):
        return [not default]
    if isinstance(default, str):
        return texts.get(name, ())
    if abs(default) > FARTHEST:
        return ()
    if isinstance(default, float) or default < 0:
        return [type(default)(default * factor) for factor in (0.5, 2, 1 / REACH, REACH)]
    low, high = default / REACH, max(default, 1) * REACH
    lanes = profile.adapter_info.get("subgroupMinSize", low)
    threads = profile.limits["maxComputeInvocationsPerWorkgroup"]
    low = lanes if default / DEVICE_REACH <= lanes < low else low
    high = threads if high < threads <= default * DEVICE_REACH else high
    values = {3, 6, default * 2, default * REACH, *(1 << k for k in range(int(high).bit_length()))}
    values |= {default // k for k in (2, REACH) if default % k == 0}
    if default > 4:
        values -= {3, 6} - {default // 2, default // REACH}
    ladder = sorted(
        (v for v in values if low <= v <= high), key=lambda v: abs(v - default) / (v + default + 1)
    )
    is_switch = default == 1 and probe.plan({name: 1}) == probe.plan({name: 2})
    return [0, *ladder] if is_switch else ladder


def _useful(probe: Probe, guesses: Space) -> dict[str, list[Value]]:
    """The values that make a difference to one variant. Each list of `guesses` starts with the default."""
    base: Point | None = {}
    if probe.at({}) is None:
        base = probe.first_planned(
            {name: value}
            for name, values in guesses.items()
            for value in [*_flips(probe, {}, name, values), *values]
        )
    if base is None:
        return {}
    kept = {}
    for name, values in guesses.items():
        flips = _flips(probe, base, name, values)
        kept[name] = distinct([values[0], base.get(name, values[0]), *flips])
    contexts = probe.contexts(base, {name: [*kept[name], *values] for name, values in guesses.items()})
    for name, values in guesses.items():
        for value in values[1:]:
            if probe.adds_plan(name, value, kept[name], contexts):
                kept[name].append(value)
    return {name: values for name, values in kept.items() if len(values) > 1}


def _flips(probe: Probe, base: Point, name: str, values: Sequence[Value]) -> list[Value]:
    """For a threshold, the values nearest the default at which eligibility, demotion or the plan changes."""
    default = values[0]
    if isinstance(default, str | bool) or len({probe.plan({**base, name: v}) for v in values} - {None}) > 2:
        return []

    def state(value: float) -> Hashable:
        candidate = probe.at({**base, name: value})
        return candidate and (candidate.demoted, probe.plan({**base, name: value}))

    def flips(steps: Iterator[float]) -> Iterator[Value]:
        near: float = default
        for far in steps:
            if state(far) != state(near):
                edge = _edge(state, near, far) if isinstance(default, int) else far
                if state(edge) != state(far):
                    # It changes again further on, so it is a size that the case clips, not a threshold.
                    yield 1 << (int(edge).bit_length() - (far < near))
                    return
                if state(far) and not probe.plan({**base, name: far}):
                    return
                yield edge
                if not state(far):
                    return
            near = far

    return [*islice(flips(_downwards(default)), MOST_FLIPS), *islice(flips(_upwards(default)), MOST_FLIPS)]


def _edge(state: Callable[[float], Hashable], near: float, far: float) -> float:
    """A whole number at which the state stops being that of `near`, by bisection."""
    while abs(far - near) > 1:
        middle = (near + far) // 2
        near, far = (middle, far) if state(middle) == state(near) else (near, middle)
    return far


def _upwards(value: float) -> Iterator[float]:
    while value < FARTHEST:
        value = value * 8 if value > 0 else 1
        yield value


def _downwards(value: float) -> Iterator[float]:
    """Stops at 1 before 0, which is more often a division by zero than a setting."""
    while value > 1:
        value = max(int(value) // 8, 1)
        yield value
    if value > 0:
        yield 0
