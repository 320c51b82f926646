"""How near the best the advice comes, on published manifests and on real and modelled timings."""

import numpy as np
import pytest

from tests.farm import scenarios
from tests.farm.synthetic import device
from wgfarm.recommend import Options, recommend
from wgfarm_kernels.edits import (
    Devices,
    SetThreshold,
    apply_edits,
)
from wgfarm_kernels.planner import Planner


def test_a_threshold_of_the_published_pool_is_tuned_for_one_vendor_only(corpus):
    package, evidence = scenarios.pool_threshold(corpus)
    (edit,) = recommend(package, evidence).edits
    assert (type(edit), edit.tunable, edit.devices) == (
        SetThreshold,
        "PLANE_PARALLEL_AMORTIZED_SPATIAL",
        Devices("nvidia"),
    )
    before, after = Planner(package), Planner(apply_edits(package, [edit]))
    changed = {
        gpu.profile.adapter_info["vendor"]
        for gpu in [*evidence.devices, device("")]
        for case in package.cases
        if before.select(case, gpu.profile) != after.select(case, gpu.profile)
    }
    assert changed == {"nvidia"}


@pytest.mark.parametrize(
    ("kernel", "best_mean", "best_worst"), [("convolution", 0.872, 0.657), ("dedispersion", 0.962, 0.922)]
)
def test_on_six_real_gpus_the_portable_choice_is_the_optimum(timing_tables, kernel, best_mean, best_worst):
    package, evidence, times = scenarios.tuner_tables(timing_tables / kernel)
    optima = scenarios.portable_optima(times)
    assert (optima["arithmetic"], optima["worst"]) == pytest.approx((best_mean, best_worst), abs=5e-4)
    for objective, optimum in optima.items():
        advice = recommend(package, evidence, Options(objective, portable=True, max_slowdown=None))
        assert getattr(advice.prediction.fleet_after, objective) == pytest.approx(optimum, abs=1e-9)
        assert len(advice.edits) == 1


def test_on_six_real_gpus_guards_reach_the_ceiling_by_architecture(timing_tables):
    package, evidence, _ = scenarios.tuner_tables(timing_tables / "convolution")
    advice = recommend(package, evidence, Options("arithmetic", max_slowdown=None))
    assert advice.prediction.fleet_before.arithmetic == pytest.approx(0.404, abs=5e-4)
    assert advice.prediction.fleet_after.arithmetic == pytest.approx(0.9436, abs=5e-5)


def test_a_modelled_gemm_is_tuned_well_with_few_edits_and_also_on_unseen_shapes():
    trials = list(scenarios.gemm_trials(seeds=3))
    assert np.median([trial.tuned.mean for trial in trials]) >= 0.97
    assert np.median([trial.tuned.worst for trial in trials]) >= 0.85
    assert np.median([trial.unseen.mean for trial in trials]) >= 0.92
    assert max(trial.edits for trial in trials) <= 8
    assert all(abs(trial.predicted.mean - trial.tuned.mean) < 0.03 for trial in trials)
