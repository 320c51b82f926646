"""The README's first commands, traced on a host that has an outward address and a default route."""

import ipaddress
import re
import signal
import subprocess
import sys

import psutil
import pytest

from tests.farm.commands import Shell, eventually
from tests.farm.network import Network, require
from wgfarm_agents.discovery import find_seats
from wgfarm_kernels.sources import library_names

BROWSE = """
import sys
from playwright.sync_api import sync_playwright
from tests.dashboard.browser import launch

with sync_playwright() as playwright:
    page = launch(playwright).new_page()
    page.goto("http://127.0.0.1:8501")
    page.get_by_text("Gelu").first.wait_for(timeout=90_000)
"""


def traced(log):
    calls = "trace=bind,connect,sendto,sendmsg,sendmmsg"
    return [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-s",
        "0",
        "-e",
        calls,
        "-e",
        "signal=none",
        "-o",
        str(log),
    ]


def addresses(log):
    """Each line with an IP address in it, by whether that is a loopback one."""
    lines = {True: [], False: []}
    for line in log.read_text().splitlines():
        for text in re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', line):
            address = ipaddress.ip_address(text)
            lines[(getattr(address, "ipv4_mapped", None) or address).is_loopback].append(line)
    return lines


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    require("strace", "chromium")
    find_seats()  # The software driver is fetched on first use, which needs the real network.
    with Network() as network:
        yield network.host(1), tmp_path_factory.mktemp("default")


@pytest.fixture(scope="module")
def default_run(host):
    prefix, folder = host
    with Shell(folder, [*prefix, *traced(folder / "run.log")]) as shell:
        # strace itself ends only when all that it follows has.
        printed = shell.run("run")
        return printed, shell.processes()


@pytest.mark.timeout(600)
def test_the_default_run_passes_the_library_and_says_what_next(default_run, host):
    printed, _ = default_run
    assert all(name in printed.stdout for name in library_names())
    assert "No kernel was found wrong." in printed.stdout
    assert printed.stdout.endswith("Next: wgfarm recommend\n")
    rows = Shell(host[1]).json("results")
    assert {row["status"] for row in rows} <= {"pass", "skipped"}
    assert all(row["median_us"] > 0 for row in rows if (row["kind"], row["status"]) == ("bench", "pass"))
    assert all(row["software"] == ("software" in row["device"]) for row in rows)
    assert {row["device"].split(" (")[-1][:4] for row in rows} == {"wgpu", "dawn"}


def test_the_default_run_keeps_to_loopback_and_leaves_no_process(default_run, host):
    found = addresses(host[1] / "run.log")
    assert found[True]
    assert found[False] == []
    assert default_run[1] == []


def test_the_dashboard_keeps_to_loopback_and_leaves_no_process(default_run, host, pytestconfig):
    prefix, folder = host
    with Shell(folder, [*prefix, *traced(folder / "dashboard.log")]) as shell:
        tracer = shell.start("dashboard")
        listening = [*prefix, "ss", "-Hltn", "sport = 8501"]
        eventually(lambda: subprocess.check_output(listening))
        subprocess.run([*prefix, sys.executable, "-c", BROWSE], cwd=pytestconfig.rootpath, check=True)
        psutil.Process(tracer.pid).children()[0].send_signal(signal.SIGINT)
        tracer.communicate(timeout=30)
        assert shell.processes() == []
    found = addresses(folder / "dashboard.log")
    assert found[True]
    assert found[False] == []
