"""The library's kernels against their references, on a software device."""

import random
from dataclasses import replace

import pytest

from tests.library.running import assert_right, library, named, verified_variants
from tests.library.test_manifests import each_op
from wgfarm_kernels.planner import Planner

MATRIX_FEATURE = "chromium-experimental-subgroup-matrix"
# Values that no bench case lists, as `--explore` and `--set` may bring them.
ODD = [1, 2, 3, 5, 6, 12]
UNUSUAL = {
    "WORKGROUP_SIZE": [1, 7, 48, 4096],
    "MAX_WORKGROUP_SIZE": [2, 7, 44, 4096],
    "TILE_DEPTH": [4, 12, 40, 64],
    "TILE_VECTORS": [1, 2, 3],
    "TILE_ROWS": [1, 2, 3, 5],
    "TILE_PREFETCH": [True, False],
    "MATRIX_DEPTH": [8, 24, 64],
    **dict.fromkeys(["MATRIX_ROWS", "MATRIX_COLUMNS", "DIRECT_SPAN"], ODD[:3]),
}


@each_op
def test_every_candidate_is_right_and_every_variant_is_tested(op, worker):
    package = library(op)
    expected = {variant.id for variant in package.manifest.variants}
    if MATRIX_FEATURE not in worker.seat.device.profile.features:
        expected -= {"matrix_direct", "matrix_staged"}
    assert verified_variants(worker, package, package.tests.cases) == expected


@pytest.mark.parametrize(
    ("op", "case_name"),
    [
        ("Gelu", "tail_of_three"),
        ("SkipLayerNormalization", "every_port"),
        ("GemmFastGelu", "odd_sides"),
        ("GemmFastGelu", "f16_whole_matrices"),
        ("QLinearConv", "pointwise"),
        ("QLinearConv", "depthwise_channels_last_strided"),
    ],
)
def test_unusual_tunable_values_are_right(op, case_name, worker):
    package, profile = library(op), worker.seat.device.profile
    planner, case = Planner(package), named(package, f"test/{case_name}")
    choice = random.Random(worker.seat.device.runtime).choice
    points = [{name: choice(UNUSUAL.get(name, ODD)) for name in package.manifest.tunables} for _ in range(3)]
    found = [
        planner.candidate(case, profile, v.id, point) for v in package.manifest.variants for point in points
    ]
    assert_right(worker, package, case, [candidate for candidate in found if candidate])


def test_matrix_kernels_are_right_when_the_driver_picks_less_than_its_largest_subgroup(worker):
    profile = worker.seat.device.profile
    if MATRIX_FEATURE not in profile.features:
        pytest.skip("this runtime has no subgroup matrices")
    info = {**profile.adapter_info, "subgroupMaxSize": 2 * profile.adapter_info["subgroupMaxSize"]}
    gemm = library("GemmFastGelu")
    case = named(gemm, "test/f16_whole_matrices")
    candidates = Planner(gemm).candidates(case, replace(profile, adapter_info=info))
    assert_right(worker, gemm, case, [c for c in candidates if c.variant.startswith("matrix_")])
