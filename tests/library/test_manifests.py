"""What holds of the library without a device."""

import json
from dataclasses import replace

import pytest

from tests.library.running import library, named
from wgfarm_kernels.check import check_package
from wgfarm_kernels.examples import EXAMPLE_PROFILES
from wgfarm_kernels.metadata import refreshed
from wgfarm_kernels.package import Package
from wgfarm_kernels.planner import Planner
from wgfarm_kernels.profile import Profile

OPS = ["Gelu", "SkipLayerNormalization", "GemmFastGelu", "QLinearConv"]
NVIDIA = EXAMPLE_PROFILES["example-nvidia"]
each_op = pytest.mark.parametrize("op", OPS)


def published_file(corpus, op, name):
    return (corpus / library(op).name / "build" / "webgpu" / name).read_bytes()


@each_op
def test_metadata_is_up_to_date(op):
    files = library(op).files
    assert refreshed(files) == files["metadata.json"], "run: wgfarm refresh kernels/library"


@each_op
def test_check_finds_nothing(op):
    package = library(op)
    report = check_package(package, EXAMPLE_PROFILES)
    assert report.problems == []
    assert (report.planned, report.with_reference) == (len(package.cases), len(package.tests.cases))


@each_op
def test_every_case_that_fits_has_a_plan_on_the_default_limits(op):
    planner = Planner(library(op))
    for case in library(op).cases:
        half = any(tensor.dtype == "float16" for tensor in case.inputs.values())
        profile = replace(Profile(), features=frozenset({"shader-f16"})) if half else Profile()
        if planner.skip_reason(case, profile):
            assert case.preset == "stress"
        else:
            assert planner.select(case, profile).plan, case.id


@each_op
@pytest.mark.parametrize("profile", EXAMPLE_PROFILES)
def test_no_eligible_point_exceeds_a_devices_limits(op, profile):
    package = library(op)
    space = {name: [*values, 2 * max(values)] for name, values in package.space(package.cases[-1]).items()}
    for case in package.tests.cases[1:3] + package.tests.cases[-4:-2]:
        candidates = Planner(package).candidates(case, EXAMPLE_PROFILES[profile], space)
        assert [c.problem for c in candidates if not c.plan] == []


@each_op
def test_a_test_case_passes_65535_workgroups(op):
    candidates = Planner(library(op)).candidates(named(library(op), "test/past_65535_workgroups"), NVIDIA)
    assert candidates
    for candidate in candidates:
        assert any(step.workgroups[1] > 1 for step in candidate.plan.passes), candidate.variant


@each_op
def test_ports_attributes_and_types_are_the_published_ones(op, corpus):
    def interface(text):
        manifest = json.loads(text)
        ports = [
            (side, name, port["dtype"], port.get("onnx"), port.get("optional"))
            for side in ("inputs", "outputs")
            for name, port in manifest[side].items()
        ]
        return ports, [manifest.get(key) for key in ("attributes", "attributeConstraints", "typeConstraints")]

    assert interface(library(op).files["manifest.json"]) == interface(
        published_file(corpus, op, "manifest.json")
    )


@pytest.mark.parametrize("op", OPS[:3])
def test_published_bench_cases_have_a_plan(op, corpus):
    files = {**library(op).files, "bench.json": published_file(corpus, op, "bench.json")}
    planner = Planner(Package.from_files(files, op))
    cases = planner.package.benches.cases
    assert cases
    assert [case.id for case in cases if not planner.select(case, NVIDIA).plan] == []


def test_the_square_gemm_has_over_100_distinct_tilings():
    gemm = library("GemmFastGelu")
    candidates = Planner(gemm).candidates(named(gemm, "bench/square-1024-f32"), NVIDIA)
    assert len({c.plan.hash for c in candidates if c.variant == "tiled"}) >= 100


@pytest.mark.parametrize(
    ("profile", "left"),
    [
        ("example-nvidia", "subgroup_matrix_left<f16, 16, 16>"),
        # Its float16 matrices would also sum in float16.
        ("example-apple", "subgroup_matrix_left<f32, 8, 8>"),
    ],
)
def test_matrices_are_the_adapters_largest_with_float32_sums(profile, left):
    gemm = library("GemmFastGelu")
    selected = Planner(gemm).select(named(gemm, "bench/square-4096-f16"), EXAMPLE_PROFILES[profile])
    (step,) = selected.plan.passes
    assert left in step.wgsl
    assert "subgroup_matrix_result<f32," in step.wgsl
