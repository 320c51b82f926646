"""The tables behind the pages, against times that are known exactly."""

import math
import shlex
from contextlib import closing
from dataclasses import replace

import pytest

from tests.dashboard import serving
from tests.dashboard.serving import DAWN, MARKUP, SOFTWARE, WGPU
from tests.farm import planted, replay
from wgfarm import Farm, WgfarmError
from wgfarm.analysis.workbench import Workbench
from wgfarm.jobs.spec import case_matches, device_matches
from wgfarm.store.database import Store
from wgfarm_agents.protocol import Difference, Verdict
from wgfarm_kernels.edits import Devices
from wgfarm_kernels.profile import Profile

ON_DAWN = {"devices": DAWN.key[:6]}


@pytest.fixture
def farm(filled):
    with Farm(filled) as opened:
        yield opened


@pytest.fixture
def fresh(tmp_path):
    with closing(Store(tmp_path / "new.db")) as store, Farm(store.path) as farm:
        yield store, farm


def test_a_variant_shows_its_fastest_setting_beside_the_selected_one(farm):
    rows = farm.variants("Neg", cases="large", devices=WGPU.key[:6]).set_index("variant")
    slow, fast, lazy = (rows.loc[name] for name in ("slow", "fast", "lazy"))
    assert (slow.median_us, slow.tunables["WORKGROUP_SIZE"], slow.selected_us) == (768, 128, 1536)
    assert (slow.slowdown, slow.selected_slowdown) == pytest.approx((12.8, 25.6))
    assert fast.best and fast.demoted and fast.gb_per_s == pytest.approx(8 * 262_144 / 60_000)
    assert (lazy.failures, lazy.tried) == (4, 4) and math.isnan(lazy.median_us)


def test_times_of_another_method_stay_out(farm):
    assert set(farm.candidates("Neg")["method"]) == {"warm/auto"}
    assert list(farm.variants("Neg", cases="large", job=2)["median_us"].dropna()) == [7 * 256, 7 * 20]


def test_an_effect_is_the_fastest_time_at_each_value(farm):
    def times(*tunables):
        rows = farm.effect("Neg", "fast", tunables, cases="large", **ON_DAWN)
        return dict(zip(rows["values"], rows["median_us"], strict=True))

    assert times("WORKGROUP_SIZE") == {(64,): 20, (128,): 40}
    assert times("WORKGROUP_SIZE", "UNREAD") == {(64, 1): 20, (64, 2): 30, (128, 1): 40, (128, 2): 60}


def test_variants_cross_at_the_first_size_with_another_winner(farm):
    crossings = farm.scaling("Neg", **ON_DAWN).dropna(subset="overtakes")
    assert crossings[["case", "variant", "overtakes", "dtypes"]].values.tolist() == [
        ["medium", "fast", "slow", "float32"]
    ]


def test_a_lead_within_the_noise_is_no_crossing(fresh):
    store, farm = fresh

    def close(plan):
        return 100 + ("waste" in plan.passes[0].wgsl) * (0.1 if plan.buffers[0].size > 20_000 else -0.1)

    replay.run(store, serving.package(), replay.ReplayPost(rule=close))
    assert farm.scaling("Neg")["overtakes"].isna().all()


def test_one_device_against_another_prices_a_borrowed_winner(farm):
    rows = farm.versus("Neg", DAWN.name, WGPU.name, cases="large").set_index("pick")
    assert rows[["ratio", "verdict"]].values.tolist() == [[6, "slower"], [3, "slower"]]
    assert rows.loc["best"].borrowed_slowdown == 2


def test_times_by_different_clocks_get_no_ratio(fresh):
    class HostClock(replay.ReplayPost):
        async def run(self, batch, data):
            report = await super().run(batch, data)
            return replace(report, timings={k: replace(t, clock="host") for k, t in report.timings.items()})

    store, farm = fresh
    replay.run(store, planted.package(), replay.ReplayPost(DAWN), HostClock(WGPU))
    rows = farm.versus("Neg", DAWN.name, WGPU.name)
    assert set(rows["verdict"]) == {"timed by different clocks"} and rows["ratio"].isna().all()


def test_a_candidate_that_disagrees_with_the_others_has_no_time(fresh):
    class Disputing(replay.ReplayPost):
        async def run(self, batch, data):
            report = await super().run(batch, data)
            odd = Verdict("unverified", differences=(Difference("y", 0, 1, 2),))
            verdicts = {
                p.hash: Verdict("unverified") if "waste" in p.passes[0].wgsl else odd for p in batch.plans
            }
            return replace(report, verdicts=verdicts)

    store, farm = fresh
    replay.run(store, planted.package(), Disputing())
    assert list(farm.variants("Neg").dropna(subset="median_us")["variant"]) == ["slow"]


def test_gains_on_hardware_rank_before_those_on_software(fresh):
    store, farm = fresh
    tuned = [planted.variant("fast", 20), planted.variant("slow", 10)]
    hardware = [planted.package(name="Tuned", variants=tuned), planted.package(name="Untuned")]
    replay.run(store, hardware, replay.ReplayPost(DAWN))
    on_software = replay.ReplayPost(SOFTWARE, rule=lambda plan: 900 if "waste" in plan.passes[0].wgsl else 1)
    replay.run(store, [*hardware, planted.package(name="Soft")], on_software)
    rows = farm.standings().drop_duplicates("package")
    assert list(rows["package"]) == ["ai.onnx.Untuned", "ai.onnx.Tuned", "ai.onnx.Soft"]
    assert list(rows["package_gain"]) == pytest.approx([9, 0, 899], rel=0.02)


def test_the_stamp_changes_with_results_and_a_package_has_its_own(fresh):
    store, farm = fresh
    replay.run(store, planted.package(), replay.ReplayPost())
    before = farm.stamp(), farm.stamp("ai.onnx.Neg")
    assert (farm.stamp(), farm.stamp("ai.onnx.Neg")) == before
    replay.run(store, planted.package(name="Other"), replay.ReplayPost())
    assert farm.stamp() != before[0] and farm.stamp("ai.onnx.Neg") == before[1]
    replay.run(store, planted.package(), replay.ReplayPost(WGPU))
    assert farm.stamp("ai.onnx.Neg") != before[1]


def test_capabilities_pick_out_what_differs(farm):
    rows = farm.capabilities([DAWN.name, WGPU.name])
    assert rows[rows["differs"]][["name", "values"]].values.tolist() == [
        ["subgroups", {DAWN.name: True, WGPU.name: False}]
    ]


def test_a_failure_leads_back_to_its_shader_and_to_its_case_alone(farm):
    row = farm.failures("Neg", cases=MARKUP, job=2).iloc[-1]
    found = farm.reproduce(row)
    assert "1024u" in found.shaders[0] and "size(128)" in found.shaders[0]
    words = shlex.split(found.command)
    case, device = (words[words.index(option) + 1] for option in ("--case", "--device"))
    assert [name for name in serving.SIZES if case_matches("bench", name, [case])] == [MARKUP]
    assert [d for d in (DAWN, WGPU, SOFTWARE) if device_matches(d.name, [device])] == [DAWN]
    assert {"WORKGROUP_SIZE=128", "cold", "--fresh"} <= set(words)
    assert farm.reproduce(dict(row) | {"plan": "another"}).shaders == []


def test_an_edit_by_hand_changes_only_its_devices(farm):
    bench = Workbench(farm.study("Neg"))
    old = bench.settings("slow")
    assert old.known["WORKGROUP_SIZE"] == [64, 128]
    assert bench.by_hand("slow", None, priority=20.0, tunables=old.defaults) == []
    edits = bench.by_hand("slow", Devices("nvidia"), priority=20.0, tunables={"WORKGROUP_SIZE": 128})
    prediction = bench.predict(edits)
    ratios = [prediction.after[d.name].mean / prediction.before[d.name].mean for d in (DAWN, WGPU, SOFTWARE)]
    assert ratios == pytest.approx([0.5, 2, 1])
    assert '"default": 128' in bench.diff(edits)
    with pytest.raises(WgfarmError, match="not safe"):
        bench.export(edits)


def test_every_scope_has_a_name_of_its_own(fresh):
    store, farm = fresh
    infos = [{"vendor": "mesa", "architecture": name, "isFallbackAdapter": True} for name in ("software", "")]
    posts = [replay.ReplayPost(replace(SOFTWARE, profile=Profile(adapter_info=info))) for info in infos]
    replay.run(store, planted.package(), *posts)
    scopes = Workbench(farm.study("Neg")).scopes()
    assert scopes["mesa software"] == Devices("mesa", "", True)
    assert Devices("mesa", "software", True) in scopes.values()


@pytest.mark.parametrize("scope", [None, Devices("nvidia")], ids=str)
def test_a_demoted_variant_is_selected_only_once_its_demotions_are_ignored(farm, scope):
    bench = Workbench(farm.study("Neg"))

    def selected(**more):
        edits = bench.by_hand("fast", scope, priority=99, tunables={}, **more)
        return {change.after.split()[0] for change in bench.predict(edits).changes}

    assert selected() == set()
    assert selected(undemote=True) == {"fast"}


@pytest.mark.parametrize("value", ["64", True, None, [64]])
def test_a_value_by_hand_must_be_like_the_default(farm, value):
    with pytest.raises(WgfarmError, match="like its default"):
        Workbench(farm.study("Neg")).by_hand("slow", None, priority=20, tunables={"WORKGROUP_SIZE": value})
