"""Each of these fails if a runtime's private parts stop doing what `runtimes` relies on."""

import threading
import time
from dataclasses import replace

import pytest

from tests.agents.gpu import software_seat
from tests.agents.plans import DOUBLE, busy, doubling, plan
from wgfarm_agents.protocol import Batch, Method
from wgfarm_agents.runtimes import GpuError
from wgfarm_kernels.profile import DEFAULT_LIMITS, FEATURES, RAISED_LIMITS


def verdict(worker, one):
    return worker.run(Batch((one,), timed=False), doubling()).verdicts[one.hash]


def test_the_profile_is_the_device_that_the_official_runtime_requests(worker):
    profile = worker.seat.device.profile
    assert {"shader-f16", "subgroups", "timestamp-query"} <= profile.features <= set(FEATURES)
    raised = {name for name, value in profile.limits.items() if value != DEFAULT_LIMITS[name]}
    assert "maxComputeInvocationsPerWorkgroup" in raised
    assert raised <= set(RAISED_LIMITS)
    assert profile.adapter_info["vendor"] == "mesa"
    assert profile.adapter_info["isFallbackAdapter"]


def test_wgpu_reports_nothing_that_it_does_not_know():
    info = software_seat("wgpu").device.profile.adapter_info
    assert info == {"vendor": "mesa", "architecture": "", "isFallbackAdapter": True}


def test_dawn_reports_the_subgroup_size_that_shaders_see(worker):
    info = software_seat("dawn").device.profile.adapter_info
    assert info["architecture"] == "software"
    assert info["subgroupMinSize"] == info["subgroupMaxSize"]
    one = plan(
        f"y[i] = select(0.0, 2.0 * x[i], width == {info['subgroupMinSize']}u);",
        head="enable f16, subgroups;",
        parameter="@builtin(subgroup_size) width: u32",
    )
    assert verdict(worker, one).status == "pass"


def test_dawn_offers_subgroup_matrices_in_the_browsers_form():
    profile = software_seat("dawn").device.profile
    assert "chromium-experimental-subgroup-matrix" in profile.features
    first = profile.adapter_info["subgroupMatrixConfigs"][0]
    assert first.keys() == {"componentType", "resultComponentType", "M", "N", "K"}
    assert first["componentType"] == "f16"


def test_every_reported_language_feature_can_be_required(worker):
    features = worker.seat.device.profile.wgsl_features
    assert "packed_4x8_integer_dot_product" in features
    one = plan("y[i] = f32(dot4U8Packed(1u, 2u)) * x[i];", head=f"requires {', '.join(sorted(features))};")
    assert verdict(worker, one).status == "pass"


def test_a_compilers_message_keeps_the_line_numbers_of_the_browsers_text(worker):
    found = verdict(worker, plan(DOUBLE, head="enable\nsubgroups;\nconst a = missing;"))
    assert found.status == "compile_error"
    assert "missing" in found.message
    assert ":3:11" in found.message


def test_timestamps_are_not_rounded_to_65_microseconds(worker):
    one = plan(DOUBLE)
    timing = worker.run(Batch((one,), timed=True, method=Method(calls=1)), doubling()).timings[one.hash]
    assert timing.clock == "gpu"
    assert any(abs(sample / 65.536 - round(sample / 65.536)) > 0.01 for sample in timing.samples)


def test_timestamps_are_in_the_hosts_units(worker):
    one = busy(20_000)
    report = worker.run(Batch((one,), timed=True), doubling())
    assert 0.02 < report.sampling_s / (report.held[1] - report.held[0]) < 1


def _errors_by_thread(agent):
    gpu, seen = agent._gpu, []

    def check():
        try:
            gpu.backend.check()
        except GpuError as error:
            seen.append((threading.current_thread().name, "missing" in str(error)))

    def fail_slowly():
        gpu.device.create_shader_module(code="const a = missing;")
        failed.set()
        time.sleep(0.05)
        check()

    failed, thread = threading.Event(), threading.Thread(target=fail_slowly, name="compiler")
    thread.start()
    failed.wait()
    gpu.buffer(4)
    check()
    thread.join()
    return seen


def test_an_error_reaches_only_the_thread_that_caused_it(worker):
    assert worker.call(_errors_by_thread) == [("compiler", True)]


def _refusal_of_a_huge_workgroup(agent):
    gpu = agent._gpu
    module = gpu.device.create_shader_module(code="@compute @workgroup_size(1000, 2) fn main() {}")
    gpu.device.create_compute_pipeline(layout="auto", compute={"module": module, "entry_point": "main"})
    with pytest.raises(GpuError) as caught:
        gpu.backend.check()
    return caught.typename


def test_a_runtimes_own_word_on_limits_is_understood(worker):
    assert worker.call(_refusal_of_a_huge_workgroup) == "OverLimitError"


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("", f"loop {{ {DOUBLE} // to enable an early exit\n break; }}"),
        ("// We enable halves\nenable f16;", f"let half = 1h; {DOUBLE}"),
        ("enable f16, /* wide */ subgroups; // enable subgroups;", f"let half = 1h; {DOUBLE}"),
    ],
)
def test_the_word_enable_in_a_comment_changes_no_code(worker, head, body):
    assert verdict(worker, plan(body, head=head)).status == "pass"


@pytest.mark.parametrize(
    "text", ["#version 450\nvoid main() {}", plan(DOUBLE).passes[0].wgsl + "\0 not WGSL"]
)
def test_text_that_the_wrappers_would_misread_is_a_compile_error(worker, text):
    one = plan(DOUBLE)
    one = replace(one, passes=(replace(one.passes[0], wgsl=text),))
    assert verdict(worker, one).status == "compile_error"
