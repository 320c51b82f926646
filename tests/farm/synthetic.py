"""Invented devices and timings for real manifests. Everything but the GPU is the real thing."""

import json
import math
import random
from dataclasses import replace

from wgfarm.evidence import Evidence, Outcome
from wgfarm_agents.protocol import Device, Estimate
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import DEFAULT_LIMITS, Profile

ROOMY = {"maxComputeInvocationsPerWorkgroup": 1024, "maxComputeWorkgroupSizeX": 1024}


def device(
    vendor, architecture="", runtime="dawn", software=False, name="", features=(), limits=None, **info
):
    """With no features and limits of its own, a device has no masks."""
    info |= {"vendor": vendor, "architecture": architecture, "isFallbackAdapter": software}
    profile = Profile(frozenset(features), {**DEFAULT_LIMITS, **(limits or {})}, info)
    return Device(
        name or f"{vendor} {architecture}".strip(), runtime, "vulkan", "1", "1", (), software, profile
    )


def profiles(device):
    return {"": device.profile, **device.profile.masks}


def dice(*keys):
    return random.Random(repr(keys))


def package_of(manifest, benches, tests=(), space=None, templates=None):
    files = {
        "manifest.json": json.dumps(manifest, indent=2) + "\n",
        "test.json": json.dumps({"cases": list(tests)}),
        "bench.json": json.dumps({"tunableSpace": space or {}, "cases": list(benches)}),
        **(templates or {}),
    }
    return package_from({name: text.encode() for name, text in files.items()})


def package_from(files):
    return Package.from_files(files | {"metadata.json": refreshed(files)}, "synthetic")


def template(*names):
    """A shader that is planned and never run. It differs wherever one of these expressions does."""
    return "{{ env.wgsl.resourceDeclarations }}\n" + "".join(f"// {{{{ {name} }}}}\n" for name in names)


def variant(name, priority=0, **keys):
    """One that renders `flat.wgsl.jinja` of `flat_package`."""
    step = {"shader": "flat.wgsl.jinja", "derive": {"label": f"'{name}'"}, "bindings": ["x", "y"]}
    return {"id": name, "priority": priority, **keys, "passes": [step | {"dispatch": {"x": "groups"}}]}


def flat_case(size, kind="bench", **keys):
    tensor = {"dtype": "float32", "shape": [size]}
    data = {"data": {"kind": "constant", "value": 1}} if kind == "test" else {}
    return {"name": f"n{size}", "inputs": {"x": tensor | data}, "outputs": {"y": tensor}, **keys}


def flat_package(variants, sizes=(1024, 4096, 16384), space=None, tests=(7,), extra_cases=(), **keys):
    """An element-wise op with the tunables WG, which the template reads, and CUT, which it does not."""
    manifest = {
        "name": "Flat",
        "inputs": {"x": {"dtype": "float32"}},
        "outputs": {"y": {"dtype": "float32"}},
        "tunables": {"WG": {"default": 64}, "CUT": {"default": 4096}},
        "derive": {"n": "numel(shapes.x)", "groups": "ceilDiv(n, tunables.WG)"},
        **keys,
        "variants": variants,
    }
    text = template("label") + "@compute @workgroup_size({{ tunables.WG }})\nfn main() {}\n"
    benches = [*map(flat_case, sizes), *extra_cases]
    return package_of(
        manifest, benches, [flat_case(n, "test") for n in tests], space, {"flat.wgsl.jinja": text}
    )


class Lab:
    """Measures candidates as a run would.

    `behaviour(device, case, variant, tunables)` gives microseconds, a status, or None for no result; the
    tunables include the defaults. Each time is off by `noise`, and its interval is honest about that.
    """

    def __init__(self, package, devices, behaviour, noise=0.0, seed=0):
        self.package, self.devices, self.behaviour, self.noise = package, devices, behaviour, noise
        self.planner = Planner(package)
        self.outcomes, self.tried = {}, []
        self.random = random.Random(seed)

    @property
    def evidence(self):
        return Evidence(self.devices, {key: dict(found) for key, found in self.outcomes.items()}, self.tried)

    def run(self, wanted=lambda case: True):
        for case in filter(wanted, self.package.cases):
            planned = {}
            for device in self.devices:
                for profile in profiles(device).values():
                    kind = self.planner.profile_class(profile)
                    if kind not in planned:
                        skipped = self.planner.skip_reason(case, profile)
                        planned[kind] = [] if skipped else self.planner.candidates(case, profile)
                    for candidate in planned[kind]:
                        self._measure(device, case, candidate)
        return self.evidence

    def supply(self, missing):
        devices = {device.key: device for device in self.devices}
        cases = {case.id: case for case in self.package.cases}
        for request in missing:
            device, case = devices[request.device], cases[request.case]
            profile = profiles(device)[request.mask]
            self._measure(
                device, case, self.planner.candidate(case, profile, request.variant, request.tunables)
            )
            self.tried.append((request.variant, request.tunables))
        return self.evidence

    def _measure(self, device, case, candidate):
        known = self.outcomes.setdefault((device.key, case.id), {})
        if candidate.plan is None or candidate.plan.hash in known:
            return
        tunables = {**self.planner.defaults(candidate.variant), **candidate.tunables, **case.tunables}
        result = self.behaviour(device, case, candidate.variant, tunables)
        if isinstance(result, str):
            known[candidate.plan.hash] = Outcome(result)
        elif result is not None:
            median, width = result * math.exp(self.random.gauss(0, self.noise)), math.exp(1.96 * self.noise)
            time = Estimate(median, median / width, median * width)
            known[candidate.plan.hash] = Outcome("pass", time if case.kind == "bench" else None)


def unverified(evidence, disputed=False):
    outcomes = {
        key: {plan: replace(o, status="unverified", disputed=disputed) for plan, o in found.items()}
        for key, found in evidence.outcomes.items()
    }
    return replace(evidence, outcomes=outcomes)
