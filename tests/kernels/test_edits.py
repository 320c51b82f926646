import itertools
import json

import pytest

from tests.farm.synthetic import device, flat_case, flat_package, package_from, variant
from wgfarm_kernels.dialect import compile_expression
from wgfarm_kernels.edits import (
    Copy,
    Demote,
    Devices,
    Exclude,
    Guard,
    SetDefaults,
    SetPriority,
    SetThreshold,
    Undemote,
    apply_edits,
    edit_from_json,
    expressions,
    manifest_text,
)
from wgfarm_kernels.errors import PackageError, WgfarmError
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.sources import library_names, load_packages

NVIDIA = Devices("nvidia")
OURS = device("nvidia", "ampere").profile
STRANGERS = [
    device("amd", "rdna-3").profile,
    device("").profile,
    device("nvidia", software=True).profile,
    device("nvidia", "swiftshader").profile,
]
EDITS = [
    SetDefaults({"WG": 128}),
    SetDefaults({"WG": 32}, "big"),
    SetPriority("small", 20.5),
    SetThreshold("CUT", 1, NVIDIA),
    Demote("big", Guard(NVIDIA, ("n < 9000",))),
    Undemote("big", Guard(NVIDIA)),
    Exclude("big", Devices("nvidia", "ampere")),
    Copy("small", {"WG": 256}, Guard(NVIDIA, ("n >= 9",)), 30, False, {"maxComputeWorkgroupSizeX": 256}),
]


def routed(**keys):
    big = variant("big", 10, when=["n >= tunables.CUT"], demoteWhen=["n > 10000"])
    return flat_package([big, variant("small", supersededBy=["big"])], **keys)


def selections(package, profile=OURS):
    return [Planner(package).select(case, profile) for case in package.benches.cases]


def names(package, profile=OURS):
    return [candidate.variant for candidate in selections(package, profile)]


def plans(package, profile=OURS):
    return [candidate.plan.hash for candidate in selections(package, profile)]


@pytest.mark.parametrize("edit", EDITS, ids=lambda edit: edit.title)
def test_an_edit_survives_json_changes_a_plan_and_leaves_a_package_that_loads(edit):
    twin = edit_from_json(json.loads(json.dumps(edit.to_json())))
    assert (twin, twin.id, hash(twin)) == (edit, edit.id, hash(edit))
    edited = apply_edits(routed(), [twin])
    assert plans(edited) != plans(routed())
    assert not edited.warnings


@pytest.mark.parametrize("profile", STRANGERS)
def test_guarded_edits_leave_other_vendors_software_and_nameless_adapters_alone(profile):
    guarded = [edit for edit in EDITS if edit.reach.devices]
    assert plans(apply_edits(routed(), guarded), profile) == plans(routed(), profile)


def test_a_guard_admits_exactly_the_profiles_on_which_its_expression_holds():
    kinds = list(itertools.product(["nvidia", "", 'o"d\\d'], ["", "ampere", "software"], [False, True]))
    for guard, (vendor, architecture, fallback) in itertools.product(kinds, kinds):
        profile, devices = device(vendor, architecture, software=fallback).profile, Devices(*guard)
        holds = compile_expression(devices.expression).evaluate(
            {"device": {"adapterInfo": profile.adapter_info}}
        )
        assert holds is devices.admits(profile)


def test_each_kind_routes_as_its_title_says():
    assert names(routed()) == ["small", "big", "small"]
    expected = {
        SetPriority("small", 20): ["small", "small", "small"],
        SetThreshold("CUT", 1, NVIDIA): ["big", "big", "small"],
        Demote("big", Guard(NVIDIA, ("n == 4096 or n == 1",))): ["small", "small", "small"],
        Undemote("big"): ["small", "big", "big"],
        Undemote("big", Guard(shapes=("n < 12000",))): ["small", "big", "small"],
        Copy("big", {"WG": 32}): ["small", "big_tuned", "small"],
        Copy("big", {"CUT": 1}, priority=11, demotable=False): ["big_tuned"] * 3,
    }
    for edit, route in expected.items():
        assert names(apply_edits(routed(), [edit])) == route, edit.title


def test_thresholds_of_two_vendors_stand_side_by_side_and_yield_to_a_pinned_value():
    package = routed(extra_cases=[flat_case(2000, tunables={"CUT": 3000})])
    edits = [Undemote("big", Guard(Devices("amd"))), SetThreshold("CUT", 1, NVIDIA)]
    edited = apply_edits(package, [*edits, SetThreshold("CUT", 9000, Devices("amd"))])
    assert names(edited) == ["big", "big", "small", "small"]
    assert names(edited, STRANGERS[0]) == ["small", "small", "big", "small"]


def test_a_copy_does_not_inherit_an_exclusion():
    edited = apply_edits(routed(), [Exclude("big", NVIDIA), Copy("big", {"WG": 32}, Guard(NVIDIA))])
    assert names(edited) == ["small", "big_nvidia", "small"]


def test_a_new_default_does_not_reach_a_variant_that_overrides_it():
    package = flat_package([variant("own", tunables={"WG": {"default": 32}})])
    assert (
        "@workgroup_size(32)"
        in selections(apply_edits(package, [SetDefaults({"WG": 8})]))[0].plan.passes[0].wgsl
    )


def test_variants_without_ids_keep_the_ids_that_their_places_gave():
    first, second = variant("a", when=["n > 2000"]), variant("b")
    del first["id"], second["id"]
    edited = apply_edits(flat_package([first, second]), [Copy("variant_0", {"WG": 32}), Demote("variant_1")])
    assert [v.id for v in edited.manifest.variants] == ["variant_0_tuned", "variant_0", "variant_1"]


def test_a_member_of_a_family_can_be_edited():
    family = {"variants": [variant("v_{side}", when=["n {test} 2000"])], "cases": []}
    family["cases"] = [{"side": "low", "test": "<"}, {"side": "high", "test": ">="}]
    edited = apply_edits(flat_package([family]), [Copy("v_high", {"WG": 32})])
    assert names(edited) == ["v_low", "v_high_tuned", "v_high_tuned"]


def assert_copy_plans_as_the_sweep(package, case, profile, name, values):
    swept = Planner(package).candidate(case, profile, name, values)
    edited = apply_edits(package, [Copy(name, values, priority=10**6, demotable=False)])
    selected = Planner(edited).select(case, profile)
    assert (selected is not None and selected.variant == f"{name}_tuned") == (swept is not None)
    assert swept is None or selected.plan == swept.plan
    return swept is not None


@pytest.mark.parametrize("wg", [16, 32, 128, 256])
def test_a_copy_restates_the_derives_and_guards_that_read_its_tunables(wg):
    derive = {
        "n": "numel(shapes.x)",
        "sizes": ["tunables['WG']", {"twice": "2 * tunables.WG"}],
        "span": "sizes[1].twice + tunables.CUT - 4096",
        "groups": "ceilDiv(n, derive.span)",
        "fits": "span <= 256",
    }
    own = {"before": "groups", "groups": "groups + before", "$comment": "groups is overwritten"}
    entry = variant("v", when=["fits"], derive=own, tunables={"CUT": {"default": 1}})
    package = flat_package([entry, variant("other", -1)], derive=derive, when=["sizes[0] > 16"])
    eligible = assert_copy_plans_as_the_sweep(package, package.benches.cases[0], OURS, "v", {"WG": wg})
    assert eligible == (wg in (32, 128))


def test_a_copy_of_a_copy_restates_too():
    once = apply_edits(routed(), [Copy("small", {"WG": 32})])
    assert assert_copy_plans_as_the_sweep(once, once.benches.cases[0], OURS, "small_tuned", {"WG": 128})


@pytest.mark.parametrize("name", library_names())
def test_a_copy_of_any_library_variant_plans_as_the_swept_candidate(name):
    (package,) = load_packages(name)
    planner, profile, eligible = Planner(package), EXAMPLE_PROFILES["example-nvidia"], 0
    for case in package.benches.cases[::9]:
        for entry in package.manifest.variants:
            read = planner.tunables_read(entry.id)
            values = {key: options[0] for key, options in package.space(case).items() if key in read}
            eligible += assert_copy_plans_as_the_sweep(package, case, profile, entry.id, values)
    assert eligible


def test_only_references_are_replaced():
    text = """a + b.a + (x | a) + 'a' + "tunables.a" + tunables.a + derive.a + (x is a) + aa"""
    replaced = expressions.substitute(text, {"a": "A", "tunables.a": "T"}.get)
    assert replaced == """A + b.a + (x | a) + 'a' + "tunables.a" + T + A + (x is a) + aa"""


@pytest.mark.parametrize("value", [1e-7, -3, 2.5, 1e21, True, 'a"\\b', None])
def test_a_literal_evaluates_to_its_value(value):
    assert compile_expression(expressions.literal(value)).evaluate({}) == value


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (SetPriority("nobody", 1), "no variant 'nobody'"),
        (SetPriority("big", float("nan")), "finite"),
        (SetDefaults({"NOPE": 1}), "no tunable 'NOPE'"),
        (SetThreshold("NOPE", 1, NVIDIA), "no tunable 'NOPE'"),
        (Copy("big", {"NOPE": 1}), "no tunable 'NOPE'"),
        (Demote("big", Guard(shapes=("n >",))), "n >"),
    ],
)
def test_a_faulty_edit_is_refused_with_its_cause(edit, cause):
    with pytest.raises(PackageError, match=cause):
        apply_edits(routed(), [edit])


@pytest.mark.parametrize(
    "data", [{}, {"kind": "Copy"}, {"kind": "SetPriority", "variant": "a", "priority": "x"}]
)
def test_faulty_json_is_refused(data):
    with pytest.raises(WgfarmError):
        edit_from_json(data)


def test_with_no_edits_every_published_manifest_is_written_back_byte_for_byte(corpus):
    packages = load_packages(str(corpus))
    assert packages
    for package in packages:
        assert apply_edits(package, []).files["manifest.json"] == package.files["manifest.json"]


def test_a_copy_in_a_published_manifest_changes_no_line_but_that_of_the_derives(corpus):
    for package in load_packages(str(corpus)):
        edit = Copy(package.manifest.variants[-1].id, guard=Guard(NVIDIA))
        text = manifest_text(package, [edit])
        remaining = iter(text.splitlines())
        lines = package.files["manifest.json"].decode().splitlines()
        assert all(line in remaining for line in lines if not line.startswith('  "derive"'))
        assert package_from({"manifest.json": text.encode()}).manifest.variants[-2].id.endswith("_nvidia")
