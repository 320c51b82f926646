"""Which variants are eligible and selected, and over which tunables they are swept."""

from dataclasses import replace

import pytest

from tests.kernels.packages import NEG, case, manifest, package, step, variant
from tests.kernels.planning import APPLE, DEFAULTS, candidates, one_pass, printing, selected
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import DEFAULT_LIMITS, Profile


def test_rank_is_priority_then_file_order_and_demotion_never_filters():
    found = candidates(
        manifest(
            variant("first"),
            variant("second", supersededBy=["first"]),
            variant("revived", supersededBy=["second", "high"]),
            variant("high", priority=2.5, demoteWhen=["false", "true"]),
            variant("broken", priority=9, demoteWhen=["true", "nope"]),
        )
    )
    assert [(c.variant, c.demoted, c.superseded, c.selected) for c in found] == [
        ("broken", True, False, False),
        ("high", True, False, False),
        ("first", False, False, True),
        ("second", False, True, False),
        ("revived", False, False, False),
    ]
    assert all(c.plan == found[0].plan for c in found)


def test_the_first_demoted_variant_wins_when_all_are_demoted():
    content = manifest(variant("x", demoteWhen=["1 +"]), *(variant(n, demoteWhen=["true"]) for n in "ab"))
    assert selected(content).variant == "a"


@pytest.mark.parametrize(
    "clause", ["1", '"true"', "nope", "true or nope", "1 +", "numel(shapes.z) > 0", "late"]
)
def test_a_when_that_is_not_exactly_true_rejects_only_its_variant(clause):
    content = manifest(variant("a", when=[clause], derive={"late": True}), variant("b"))
    assert [c.variant for c in candidates(content)] == ["b"]


@pytest.mark.parametrize(
    ("requires", "met"),
    [
        ({"features": ["subgroups"]}, [False, True, True]),
        ({"limits": {"maxComputeWorkgroupStorageSize": 40000}}, [False, False, True]),
        ({"limits": {"maxVertexBuffers": 8}}, [True, True, True]),
        ({"subgroupMinSize": 32}, [False, True, True]),
        ({"subgroupMatrixConfigs": [{"M": 4}, {"componentType": "f32", "K": 8}]}, [True, True, False]),
    ],
)
def test_requires_holds_on_a_variant_and_on_the_manifest(requires, met):
    for content in (manifest(requires=requires), manifest(variant(requires=requires))):
        assert [bool(candidates(content, profile)) for profile in EXAMPLE_PROFILES.values()] == met


def test_too_many_storage_bindings_reject_a_variant():
    content = one_pass(bindings=["y", *({"arg": "x", "name": f"x{n}"} for n in range(8))])
    assert (len(candidates(content)), len(candidates(content, APPLE))) == (0, 1)


def test_a_variant_is_swept_only_over_what_it_reads_with_its_defaults_once():
    content = manifest(
        variant("plain"),
        variant("tiled", tunables={"TILE": {"default": 3}}, derive={"tile": "tunables.TILE"}),
        variant("routed", when=["small"]),
        tunables={"WORKGROUP_SIZE": {"default": 64}, "BELOW": {"default": 10}, "IDLE": {"default": 1}},
        derive={"small": "numel(shapes.x) < tunables.BELOW"},
    )
    space = {"WORKGROUP_SIZE": [32, 64.0, 32], "TILE": [4], "BELOW": [10, 500], "IDLE": [1, 2]}
    assert [(c.variant, *c.tunables.values(), c.selected) for c in candidates(content, space=space)] == [
        ("plain", 64, True),
        ("plain", 32, False),
        ("tiled", 64, 3, False),
        ("tiled", 32, 4, False),
        ("tiled", 64, 4, False),
        ("routed", 32, 500, False),
        ("routed", 64, 500, False),
    ]


def test_a_pinned_tunable_stays_pinned_and_a_case_space_extends_the_files():
    pinned = case(tunables={"WORKGROUP_SIZE": 25}, tunableSpace={"B": [1, 2]})
    content = manifest(variant(derive={"b": "tunables.B"}))
    found = candidates(content, test=pinned, space={"WORKGROUP_SIZE": [32, 64]})
    assert [c.tunables for c in found] == [{}, {"B": 1}, {"B": 2}]
    assert {c.plan.passes[0].workgroups for c in found} == {(4, 1, 1)}


def test_variant_tunables_are_invisible_to_guards_and_manifest_derives_but_swept_ones_are_not():
    own = variant(when=["tunables.WORKGROUP_SIZE != 16"], tunables={"WORKGROUP_SIZE": {"default": 16}})
    content = manifest(own, derive={"early": "tunables.WORKGROUP_SIZE"})
    templates = {"neg.wgsl.jinja": "{{ early }} {{ tunables.WORKGROUP_SIZE }}"}
    found = candidates(content, templates=templates, space={"WORKGROUP_SIZE": [16, 8]})
    assert [c.plan.passes[0].wgsl for c in found] == ["64 16", "8 8"]


def test_one_candidate_is_the_same_as_in_the_list():
    built = package(manifest(variant(when=["tunables.WORKGROUP_SIZE > 8"])), space={"WORKGROUP_SIZE": [32]})
    planner, small = Planner(built), built.cases[0]
    listed = planner.candidates(small, DEFAULTS)
    assert [planner.candidate(small, DEFAULTS, "plain", {**c.tunables, "IDLE": 1}) for c in listed] == listed
    assert planner.select(small, DEFAULTS) == listed[0]
    assert planner.candidate(small, DEFAULTS, "plain", {"WORKGROUP_SIZE": 8}) is None


def test_a_manifest_derive_that_nothing_reads_still_fails_the_call():
    with pytest.raises(PackageError, match=r"manifest.json: derive.idle `numel\(shapes.z\)`.*test/small"):
        candidates(manifest(derive={"idle": "numel(shapes.z)"}))
    content = manifest(derive={"idle": "fill(0, tunables.WORKGROUP_SIZE - 64)"})
    default, swept = candidates(content, space={"WORKGROUP_SIZE": [32]})
    assert default.plan and swept.plan is None and "derive.idle" in swept.problem


def test_derives_are_ordered_and_inner_ones_overwrite_without_recomputing():
    inner = variant(
        derive={"a": "a * 10"}, passes=[step(derive={"c": ["a", {"t": "T", "b": "derive.b"}, 2.0]})]
    )
    content = manifest(inner, derive={"a": "4 / 2", "b": "a + 1"})
    assert printing("{{ a }} {{ c }}", content=content) == '20 [20, {"t": "f32", "b": 3}, 2]'


def test_a_long_chain_of_derives_needs_no_deep_stack():
    chain = {"d0": 0} | {f"d{n}": f"d{n - 1} + 1" for n in range(1, 2000)}
    assert printing("{{ d1999 }}", content=manifest(derive=chain)) == "1999"


def test_profiles_share_a_class_only_if_nothing_in_the_package_tells_them_apart():
    content = manifest(variant("a", when=['device.adapterInfo.vendor == "apple"']), variant("b"))
    of = Planner(
        package(content, templates={"neg.wgsl.jinja": NEG + "// {{ env.device.limits.maxBindGroups }}"})
    )
    info = DEFAULTS.adapter_info

    def differs(**changes):
        return of.profile_class(replace(DEFAULTS, **changes)) != of.profile_class(Profile())

    assert not differs(features=frozenset({"timestamp-query"}), adapter_info=info | {"architecture": "x"})
    assert not differs(limits={**DEFAULT_LIMITS, "maxStorageBuffersPerShaderStage": 31})
    assert differs(adapter_info=info | {"vendor": "apple"})
    assert differs(features=frozenset({"shader-f16"}))
    for limit in ("maxBindGroups", "maxBufferSize", "maxStorageBuffersPerShaderStage"):
        assert differs(limits={**DEFAULT_LIMITS, limit: 1})
