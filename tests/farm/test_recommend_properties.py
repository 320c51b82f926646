"""The safety rules on generated manifests and timings, checked on the exported package by the planner alone."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.farm.synthetic import ROOMY, Lab, device, dice, flat_case, flat_package, profiles, variant
from wgfarm.export import build_export
from wgfarm.recommend import Options, recommend
from wgfarm_agents.protocol import FAILURES
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner

DEVICES = [
    device("nvidia", "ampere", features=["subgroups", "chromium-experimental-subgroup-matrix"], limits=ROOMY),
    device("nvidia", "", runtime="wgpu", features=["subgroups"]),
    device("nvidia", "hopper"),
    device("amd", "rdna-3", limits=ROOMY),
    device("nvidia", "software", software=True),
    device("mesa", runtime="wgpu", software=True),
]
STRANGERS = [device(""), device("apple", "metal-3", features=["subgroups"]), device("google", software=True)]
CLAUSES = [
    "n >= tunables.CUT",
    "n < tunables.CUT",
    "n % 4 == 0",
    "groups > 8",
    "tunables.WG <= 256",
    "n < 9000",
]


def generate(seed, devices):
    """A package, and a lab whose kernels have crossovers, tastes, faults and gaps."""
    roll = dice("package", seed)
    variants = []
    for index in range(roll.randint(0, 3)):
        keys = {
            "when": roll.sample(CLAUSES, roll.randint(1, 2)),
            "demoteWhen": roll.sample(CLAUSES, 1),
            "requires": {"features": ["subgroups"]},
            "tunables": {"WG": {"default": 128}},
        }
        variants.append(
            variant(
                f"v{index}", roll.choice([0, 5, 10]), **{k: v for k, v in keys.items() if roll.random() < 0.4}
            )
        )
    last = variant("last", **({"supersededBy": ["v0"]} if variants and roll.random() < 0.3 else {}))
    space = {"WG": roll.sample([32, 64, 128, 256, 512], 3)} | (
        {"CUT": [512, 20000]} if roll.random() < 0.4 else {}
    )
    sizes = roll.sample([50, 200, 333, 1024, 2500, 4096, 7001, 16384, 50000, 200000], roll.randint(2, 8))
    pinned = [flat_case(3000, tunables={"WG": 16})][: roll.randint(0, 1)]
    package = flat_package([*variants, last], sizes, space, (7, 8192), pinned)
    faults, gaps, crossing = roll.choice([0, 0, 0.03]), roll.choice([0, 0, 0.03]), roll.choice([0, 0.1])

    def behaviour(gpu, case, name, tunables):
        setting = seed, name, tunables["WG"]
        luck = dice(setting, gpu.key, case.id).random()
        if luck < faults + gaps:
            return dice(luck).choice([*sorted(FAILURES), "unverified"]) if luck < faults else None
        shared, own = dice(setting), dice(setting, gpu.key)
        slope = shared.gauss(0, crossing) * math.log(case.inputs["x"].count / 3000)
        return 10 * math.exp(shared.gauss(0, 0.3) + own.gauss(0, 0.1) + slope)

    return package, Lab(package, devices, behaviour, noise=0.005, seed=seed)


def exported(package, evidence, advice, options):
    files = build_export(package, evidence, advice.edits, options).package.files
    tuned = Package.from_files(files, "export")
    assert not tuned.warnings
    return tuned


def plan_of(planner, case, profile):
    selected = planner.select(case, profile)
    return selected and selected.plan and selected.plan.hash


def failed_labels(planner, evidence, gpu):
    """The WGSL tells variant and workgroup size, and nothing of the case. Another CUT is another setting."""
    return {
        candidate.plan.passes[0].wgsl
        for case in planner.package.cases
        for profile in profiles(gpu).values()
        for candidate in planner.candidates(case, profile)
        if candidate.plan
        and candidate.tunables.get("CUT", 4096) == 4096
        and (outcome := evidence.outcomes[gpu.key, case.id].get(candidate.plan.hash))
        and outcome.status in FAILURES
    }


seeds = st.integers(0, 10**6)
fleets = st.lists(st.sampled_from(DEVICES), min_size=1, max_size=4, unique_by=id)
any_options = st.builds(Options, st.sampled_from(["mean", "worst"]), st.sampled_from([False, False, True]))


@settings(max_examples=80)
@given(seeds, fleets, any_options)
def test_every_changed_selection_is_measured_right_and_no_slower(seed, devices, options):
    package, lab = generate(seed, devices)
    evidence = lab.run()
    advice = recommend(package, evidence, options)
    before, after = Planner(package), Planner(exported(package, evidence, advice, options))
    for gpu in devices:
        failed = failed_labels(before, evidence, gpu)
        for profile in profiles(gpu).values():
            for case in package.cases:
                old, new = before.select(case, profile), after.select(case, profile)
                if plan_of(before, case, profile) == plan_of(after, case, profile):
                    continue
                outcomes = evidence.outcomes[gpu.key, case.id]
                assert outcomes[new.plan.hash].status == "pass"
                assert new.plan.passes[0].wgsl not in failed
                exempt = old.plan is None or old.plan.passes[0].wgsl in failed or (case.tunables and failed)
                if case.kind == "bench" and not exempt:
                    assert outcomes[new.plan.hash].time.median <= 1.03 * outcomes[old.plan.hash].time.median
        assert advice.after[gpu.name].broken <= advice.before[gpu.name].broken

    guards = [edit.reach.devices for edit in advice.edits]
    vendors = {gpu.profile.adapter_info["vendor"] for gpu in devices if not gpu.software}
    if options.portable:
        assert not any(guards)
    elif len(vendors) < 2 or all(guards):
        unmeasured_hardware = [] if vendors else [gpu for gpu in DEVICES if not gpu.software]
        for gpu in [*STRANGERS, *unmeasured_hardware]:
            for case in package.cases:
                assert plan_of(before, case, gpu.profile) == plan_of(after, case, gpu.profile)


@settings(max_examples=60)
@given(seeds, fleets, any_options)
def test_tuning_an_export_again_yields_no_edit(seed, devices, options):
    package, lab = generate(seed, devices)
    evidence = lab.run()
    tuned = exported(package, evidence, recommend(package, evidence, options), options)
    assert recommend(tuned, evidence, options).edits == []


@pytest.mark.parametrize("noise", [0.01, 0.05, 0.2])
def test_pure_noise_yields_no_edit_even_among_a_hundred_candidates(noise):
    sizes, space = [3**power for power in range(2, 12)], {"WG": list(range(16, 67))}
    package = flat_package([variant("a", 1), variant("b")], sizes, space, tests=())
    for seed in range(6):
        evidence = Lab(package, DEVICES[2:3], lambda *_: 10.0, noise, seed).run()
        assert (
            recommend(package, evidence, Options(["mean", "worst"][seed % 2], max_slowdown=None)).edits == []
        )
