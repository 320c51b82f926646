"""A faulty package from run to export, through the command line, Ray and a software GPU."""

import csv
import io
import json
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.farm import planted
from tests.farm.commands import Shell, eventually
from tests.farm.planted import variant

VARIANTS = [
    variant("slow", 50),
    variant("fast", 40, demoteWhen=["true"]),
    variant("lazy", 30),
    variant("garbled", 20),
    variant("endless", 10, when=["numel(shapes.x) == 100"]),
]
HOSTILE = "=1+1 <b>\x1b[2J[red]'; DROP TABLE units; --"
RUN = ("run", "Neg é", "--device", "dawn", "--timeout", 3)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    with Shell(tmp_path_factory.mktemp("planted") / "mes paquets") as shell:
        (shell.folder / "mon env").symlink_to(sys.prefix)
        shell.python = shell.folder / "mon env" / Path(sys.executable).relative_to(sys.prefix)
        benches = [planted.case(HOSTILE, 100_000)]
        planted.write(shell.folder / "Neg é", variants=VARIANTS, benches=benches, space={"UNREAD": [1, 2, 3]})
        shell.summary = shell.run(*RUN, "--junit", "report.xml", status=1).stdout
        assert shell.processes() == []
        yield shell


def test_each_fault_gets_its_status(ran):
    rows = ran.json("results")
    assert {(row["kind"], row["variant"]): row["status"] for row in rows} == {
        ("test", "slow"): "pass",
        ("test", "fast"): "pass",
        ("test", "lazy"): "pass",
        ("test", "garbled"): "compile_error",
        ("test", "endless"): "timeout",
        ("bench", "slow"): "pass",
        ("bench", "fast"): "pass",
        ("bench", "lazy"): "wrong",
        ("bench", "garbled"): "compile_error",
    }
    assert {row["variant"] for row in rows if row["median_us"]} == {"slow", "fast"}
    assert {row["variant"] for row in rows if row["demoted"]} == {"fast"}
    assert {row["variant"] for row in rows if row["selected"]} == {"slow"}
    assert "no_such_function" in ran.run("results", "--failed").stdout


def test_each_distinct_plan_is_measured_once(ran):
    assert ran.json("jobs")[0]["measured"] == 9


def test_the_export_selects_the_fastest_correct_variant(ran):
    assert "fast" in ran.run("recommend").stdout
    verified = ran.json("export", "Neg", "--out", "tuned", "--verify")["verified"]
    assert [row["method"] for row in verified] == ["cold/auto", "warm/1", "warm/auto"]
    assert all(row["predicted"] > 1 and row["measured"] > 1 for row in verified)
    assert "--overwrite" in ran.run("export", "Neg", "--out", "tuned", status=2).stderr

    explained = ran.json("explain", "tuned", "--case", HOSTILE, "--device", "dawn")
    # A copy of it, for software devices only.
    assert [found["selected"].split("_")[0] for found in explained] == ["fast"]
    subprocess.run(
        ["git", "apply", *(ran.folder / "tuned").glob("*.patch")], cwd=ran.folder / "Neg é", check=True
    )
    for name in ("manifest.json", "metadata.json"):
        patched, exported = (ran.folder / root / "build" / "webgpu" / name for root in ("Neg é", "tuned"))
        assert patched.read_bytes() == exported.read_bytes()


def test_package_text_stays_text(ran):
    assert "\x1b" not in ran.summary + ran.run("results").stdout
    assert "<b>\ufffd[2J[red]" in ran.summary
    assert f"'{HOSTILE}" in {
        row["case"] for row in csv.DictReader(io.StringIO(ran.run("results", "--csv").stdout))
    }
    (suite,) = ElementTree.parse(ran.folder / "report.xml").getroot()
    assert (suite.get("tests"), suite.get("failures")) == ("9", "4")


def test_exploring_checks_the_values_that_it_proposes(shell):
    # Wrong from 256 threads on, which no declared value reaches.
    faulty = "y[i] = {{ '' if tunables.WORKGROUP_SIZE >= 256 else '-' }}value;"
    template = planted.TEMPLATE.replace("y[i] = -value;", faulty)
    planted.write(shell.folder / "p", variants=[variant("fast")], template=template)
    shell.run("run", "p", "--device", "dawn", "--explore", status=1)
    rows = [row for row in shell.json("results") if row["kind"] == "bench"]
    found = {
        row["tunables"].get("WORKGROUP_SIZE", 64): (row["status"], bool(row["median_us"])) for row in rows
    }
    assert found.keys() >= {16, 32, 64, 128, 256}
    assert found == {size: ("pass", True) if size < 256 else ("wrong", False) for size in found}


def test_ctrl_c_loses_nothing_and_the_next_run_measures_the_rest(shell):
    planted.write(
        shell.folder / "p", tests=[], benches=[planted.case(f"n{i}", 50_000 + i) for i in range(16)]
    )
    running = shell.start("run", "p", "--device", "wgpu", "--json")
    eventually(lambda: "of 16 cases" in running.stderr.readline())
    running.send_signal(signal.SIGINT)
    first = json.loads(running.communicate()[0])
    assert (running.returncode, first["state"], shell.processes()) == (2, "interrupted", [])
    assert 0 < first["done"] < 16
    assert first["measured"] + shell.json("run", "p", "--device", "wgpu")["measured"] == 32


def test_advice_with_options_measures_what_it_lacks(shell):
    planted.write(shell.folder / "p")
    shell.run("run", "p", "--device", "dawn", "--case", "bench/*")
    assert "wgfarm run p --missing" in shell.run("recommend", "p").stdout
    assert "wgfarm recommend p --portable --measure" in shell.run("recommend", "p", "--portable").stdout
    (advice,) = shell.json("recommend", "p", "--portable", "--measure")
    assert (len(advice["recommendations"]), advice["missing"]) == (1, [])
