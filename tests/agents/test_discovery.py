import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.agents.gpu import SWIFTSHADER, Worker, software_seat
from tests.agents.plans import DOUBLE, doubling, plan
from wgfarm_agents import discovery, software
from wgfarm_agents.discovery import find_seats, seat_adapters
from wgfarm_agents.protocol import CPU_CARD, Batch, Device
from wgfarm_kernels.errors import WgfarmError
from wgfarm_kernels.profile import Profile

linux = pytest.mark.skipif(sys.platform != "linux", reason="the software driver is for Linux")


def probed(name, runtime, twin=0, uuid="", software=False):
    device = Device(name, runtime, "Vulkan", "1", "1", (), software, Profile())
    return {"device": device.to_json(), "index": twin, "twin": twin, "uuid": uuid}


@pytest.fixture
def with_driver(monkeypatch):
    for name, value in software_seat().env.items():
        monkeypatch.setenv(name, value)


def test_twins_are_one_device_on_two_cards_which_both_runtimes_share():
    found = [probed("GPU", "wgpu", twin) for twin in (0, 1)]
    found += [probed("GPU", "dawn", twin, uuid=f"uuid{twin}") for twin in (0, 1)]
    seats = seat_adapters(found, {})
    assert seats[0].card == seats[2].card != seats[1].card == seats[3].card
    assert seats[0].device == seats[1].device


def test_a_gpu_listed_twice_or_through_two_drivers_is_one_card():
    places = [("GPU", 0), ("GPU", 1), ("GPU (another driver)", 0)]
    found = [probed(name, "wgpu", twin) for name, twin in places]
    found += [probed(name, "dawn", twin, uuid="same") for name, twin in places]
    seats = seat_adapters(found, {})
    assert len(seats) == 4
    assert len({seat.card for seat in seats}) == 1


def test_software_adapters_are_used_beside_a_gpu_only_on_request(monkeypatch):
    seats = seat_adapters([probed("GPU", "dawn"), probed("pipe", "dawn", software=True)], {})
    monkeypatch.setattr(discovery, "_probe", lambda env, say: list(seats))
    assert find_seats() == seats[:1]
    assert find_seats(software=True) == seats
    assert seats[1].card == CPU_CARD


def test_the_caller_loads_no_runtime(with_driver):
    script = "import sys, wgfarm_agents.discovery as d; assert d.find_seats(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"wgpu", "wgpudawn", "rattler"} & set(modules.stdout.split())


def test_a_runtime_that_aborts_costs_only_itself(with_driver, tmp_path, monkeypatch):
    (tmp_path / "wgpu.py").write_text("import os; os.abort()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    said = []
    assert {seat.device.runtime for seat in find_seats(True, said.append)} == {"dawn"}
    assert "The wgpu runtime failed" in said[0]


@pytest.mark.skipif(not SWIFTSHADER.exists(), reason="needs Debian's chromium-common")
def test_a_chosen_driver_is_the_only_one_used(monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(SWIFTSHADER))
    said = []
    seats = find_seats(say=said.append)
    monkeypatch.delenv("VK_DRIVER_FILES")
    assert "No GPU found" in said[0]
    assert len(seats) == 2
    for seat in seats:
        assert "SwiftShader" in seat.device.adapter
        assert seat.device.profile.adapter_info["vendor"] == "google"
        assert "shader-f16" not in seat.device.profile.features
        fits, large = plan(DOUBLE), plan(DOUBLE, size=512)
        with Worker(seat) as worker:
            report = worker.run(Batch((fits, large), timed=True), doubling())
        assert [report.verdicts[each.hash].status for each in (fits, large)] == ["pass", "skipped"]
        assert report.timings.keys() == {fits.hash}


@linux
def test_a_chosen_driver_that_does_not_exist_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "absent.json"))
    with pytest.raises(WgfarmError, match=r"VK_DRIVER_FILES=.*absent\.json"):
        find_seats(say=lambda text: None)


def test_an_agent_refuses_a_device_whose_driver_has_changed(capfd):
    seat = software_seat()
    with Worker(replace(seat, device=replace(seat.device, driver="older"))) as worker:
        with pytest.raises(ChildProcessError):
            worker.run(Batch((), timed=False), doubling(1))
        assert "its driver has changed" in capfd.readouterr().err


@linux
def test_no_network_gives_one_line_and_leaves_no_driver(tmp_path, monkeypatch):
    monkeypatch.setenv("WGFARM_CACHE", str(tmp_path))
    with socket.socket() as refuses:
        refuses.bind(("127.0.0.1", 0))
        for name in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{refuses.getsockname()[1]}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        with pytest.raises(WgfarmError, match="Check the network") as caught:
            software.driver_env(lambda text: None)
    assert "\n" not in str(caught.value)
    assert not (tmp_path / "lavapipe").exists()


def test_the_driver_is_installed_once_and_over_an_unfinished_copy(tmp_path, monkeypatch):
    monkeypatch.setenv("WGFARM_CACHE", str(tmp_path))
    (tmp_path / "lavapipe" / "half").mkdir(parents=True)

    def download(*_):
        (tmp_path / "lavapipe").mkdir()
        return "", ""

    monkeypatch.setattr(software, "run_module", download)
    said = []
    with ThreadPoolExecutor(4) as pool:
        envs = list(pool.map(software.driver_env, [said.append] * 4))
    assert len(said) == 1
    assert envs == envs[:1] * 4
    assert not (tmp_path / "lavapipe" / "half").exists()


def test_an_adapter_that_does_not_open_is_named(with_driver, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from wgfarm_agents import runtimes\n"
        "def refuse(*_): raise RuntimeError('out of\\nmemory')\n"
        "runtimes._Wgpu.open = refuse\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    said = []
    assert {seat.device.runtime for seat in find_seats(True, said.append)} == {"dawn"}
    assert "does not open: out of memory" in said[0]
