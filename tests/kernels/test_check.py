import json

import pytest

from tests.kernels.packages import case, files, manifest, package, stand_in_templates, step, variant
from wgfarm_kernels.check import check_package
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.explain import explain
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.sources import load_packages

SIZE = {"WORKGROUP_SIZE": {"default": 64}}


def check(*args, **keys):
    return check_package(package(*args, **keys), EXAMPLE_PROFILES)


def guarded(**keys):
    return manifest(variant("fast", priority=1, **keys), variant())


def test_a_sound_package_has_no_finding():
    report = check(
        tests=[case(), case("half", dtype="float16")], benches=[case()], space={"WORKGROUP_SIZE": [512]}
    )
    counts = {"package": "ai.onnx.Neg", "cases": 3, "planned": 3, "with_reference": 2}
    assert report.to_json() == counts | {"problems": [], "remarks": []}


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (
            guarded(when=["numel(shape.x) > 0"]),
            "variants[0] (fast): when `numel(shape.x) > 0`: unknown name shape",
        ),
        (guarded(when=["ranks.x >"]), "when `ranks.x >`"),
        (guarded(when=["tunables.WORKGROUP_SIZ != 1"]), "did you mean WORKGROUP_SIZE?"),
        (guarded(when=["not present.X"]), "there is no present.X"),
        (guarded(when=["device.features.has('f16')"]), "there is no device.features.f16"),
        (guarded(when=["device.limits.maxBuferSize > 1"]), "did you mean maxBufferSize?"),
        (guarded(when=["numel(shapes.x)"]), "it is 100 for test/small, and only true counts"),
        (guarded(when=["shapes.x > 1"]), "this rejects the variant"),
        (guarded(demoteWhen=["shapes.x > 1"]), "demoteWhen"),
        (guarded(when=["ranks.x == 7"]), "(fast): no case reaches it on any device"),
        (guarded(when=["false"], derive={"a": "b", "b": 1}), "derive.a `b`: unknown name b"),
        (guarded(shader="gone.wgsl"), "pkg/gone.wgsl: the template is missing"),
        (guarded(passes=[step(dispatch={"x": 0.0, "y": "1 / 2"})]), "selected for test/small"),
        (
            guarded(tunables={"WORKGROUP_SIZE": {"default": 512}}),
            "on example-defaults, it cannot run: needs max",
        ),
        (
            manifest(tunables=SIZE | {"IDLE": {"default": 1}}, derive={"d": "tunables.IDLE"}),
            "IDLE: nothing reads it",
        ),
        (guarded(tunables={"OWN": {"default": 1}}), "tunables.OWN: nothing reads it"),
        (manifest(derive={"d": "dim(shapes.z, 0)"}), "derive.d `dim(shapes.z, 0)`"),
        (manifest(when=["ranks.x == 2"]), "no variant is eligible"),
        (
            manifest(outputs={"y": {"dtype": "T", "shape": ["n"]}}, derive={"n": 5}),
            "its shape is [5] for test/small",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_that_the_official_loader_lets_through_is_a_problem(content, problem):
    problems = check(content).problems
    assert any(problem in line for line in problems), problems


@pytest.mark.parametrize(
    ("content", "remark"),
    [
        (guarded(when=["device.adapterInfo.vendor == 'intel'"]), "other devices may"),
        (guarded(when=["attrs.shared is undefined"]), "(plain): it is eligible, but no case selects it"),
        (guarded(), "it is the same as fast"),
        (manifest(derive={"idle": 1}), "derive.idle: nothing reads it"),
        (manifest(bindings={"spare": {"arg": "x"}}), "bindings.spare: no pass uses it"),
        (
            guarded(intermediates=[{"id": "s", "dtype": "int32", "shape": 1}]),
            "no pass binds the intermediate s",
        ),
        (manifest(requires={"features": ["subgroups"]}), "no variant is eligible on example-defaults"),
        (
            guarded(tunables=SIZE, derive={"b": "a"}) | {"derive": {"a": "tunables.WORKGROUP_SIZE"}},
            "made from the old value",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_harms_no_caller_is_only_a_remark(content, remark):
    report = check(content)
    assert report.problems == []
    assert any(remark in line for line in report.remarks), report.remarks


def test_a_misspelt_space_is_a_problem_and_a_repeated_fault_is_told_once():
    assert check(space={"workgroupSize": [1]}).problems == [
        "pkg/bench.json: the manifest has no tunable workgroupSize (did you mean WORKGROUP_SIZE?)"
    ]
    report = check(manifest(derive={"d": "shapes.x + 1"}), tests=[case("a"), case("b")])
    assert (report.planned, len(report.problems)) == (0, 1)
    assert report.problems[0].endswith("(2 cases in all)")


def test_only_digests_that_the_official_loader_verifies_are_problems():
    edited = {name: data + b" " for name, data in files().items()}
    report = check_package(Package.from_files(edited, "pkg"), EXAMPLE_PROFILES)
    assert ["manifest.json: the digest" in line or "jinja" in line for line in report.problems] == [
        True,
        True,
    ]
    assert len(report.remarks) == 2


def test_skipping_templates_still_evaluates_the_passes():
    built = package(manifest(variant(shader="gone.wgsl"), tunables=SIZE | {"MAYBE": {"default": 1}}))
    assert check_package(built, EXAMPLE_PROFILES).planned == 0
    report = check_package(built, EXAMPLE_PROFILES, skip_templates=True)
    assert report.planned == 1 and all("metadata.json" in line for line in report.problems)


def test_explain_gives_each_variants_clause_and_plan():
    content = manifest(
        variant("matrix", priority=4, requires={"features": ["subgroups"]}),
        variant("wide", priority=3, when=["true", "n % 8 == 0"]),
        variant("slow", priority=2, demoteWhen=["shapes.x[0] < 500"]),
        variant("best", priority=1),
        variant("old", supersededBy=["best"]),
        variant("spare"),
        derive={"n": "numel(shapes.x)"},
    )
    built = package(content)
    told = json.loads(json.dumps(explain(built, built.cases[0], Profile())))
    assert [(row["status"], row["reason"], row["values"]) for row in told["variants"]] == [
        ("rejected", "requires the feature subgroups", {}),
        ("rejected", "when `n % 8 == 0` is false", {"n": "100"}),
        ("demoted", "demoteWhen `shapes.x[0] < 500` is true", {"shapes.x": "[100]"}),
        ("selected", "", {}),
        ("superseded", "best is eligible and takes precedence", {}),
        ("eligible", "another variant ranks higher", {}),
    ]
    (only,) = told["variants"][3]["plan"]["passes"]
    assert (told["selected"], only["workgroups"]) == ("best", [2, 1, 1])
    assert "@workgroup_size(64)" in only["wgsl"]


def test_every_published_case_plans_on_a_profile_that_allows_it(corpus):
    planned = 0
    for published in load_packages(str(corpus)):
        assert published.warnings == []
        templates = stand_in_templates(published.files["manifest.json"])
        planner = Planner(Package.from_files({**published.files, **templates}, published.source))
        for each in published.cases:
            found = [c for profile in EXAMPLE_PROFILES.values() for c in planner.candidates(each, profile)]
            assert all(c.plan or c.over_limit for c in found), each.id
            planned += any(c.selected and c.plan for c in found)
    assert planned == 607


def test_check_finds_no_problem_in_published_packages(corpus):
    for published in load_packages(str(corpus)):
        report = check_package(published, EXAMPLE_PROFILES, skip_templates=True)
        assert (report.problems, report.planned) == ([], report.cases)
