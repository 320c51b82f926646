"""A head and two hosts with unlike software GPUs, in network namespaces, and the faults that they survive."""

import shutil
import sqlite3
import subprocess
from contextlib import closing
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.farm import planted
from tests.farm.commands import Shell, eventually
from tests.farm.network import Network, require
from wgfarm import Farm
from wgfarm.processes import kill_all
from wgfarm_agents.locks import card_lock
from wgfarm_agents.protocol import CPU_CARD
from wgfarm_agents.software import driver_env

HEAD = "10.77.0.1:6379"
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")
CASES = 12


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require("chromium")  # It brings SwiftShader.
    folder, lavapipe = tmp_path_factory.mktemp("lab"), driver_env(print)
    with Network() as network:

        def host(number, drivers):
            shell = Shell(
                folder / str(number), network.host(number), **lavapipe | {"VK_DRIVER_FILES": drivers}
            )
            network.enter_context(shell)
            network.callback(shell.run, "stop")
            return shell

        head = host(1, "/no/driver.json")
        hosts = [host(2, lavapipe["VK_DRIVER_FILES"]), host(3, str(SWIFTSHADER))]
        started = head.json("head")
        assert started["join"] == f"wgfarm join {HEAD} --token-file token"
        for shell in hosts:
            shutil.copy(started["token_file"], shell.folder / "token")
        joining = [shell.start("join", HEAD, "--token-file", "token") for shell in hosts]
        assert [(process.communicate()[1], process.returncode) for process in joining] == [("", 0)] * 2
        token = Path(started["token_file"]).read_text()
        yield SimpleNamespace(network=network, head=head, hosts=hosts, host=host, token=token)


@pytest.fixture
def db(tmp_path):
    return tmp_path / "farm.db"


def launch(lab, db, device="llvmpipe*dawn", cases=CASES):
    """The package's folder is gone before any host could read it."""
    benches = [planted.case(f"n{i}", 50_000 + i) for i in range(cases)]
    folder = planted.write(db.parent / "package", tests=[], benches=benches)
    number = lab.head.json("run", folder, "--device", device, "--detach", "--fresh", "--db", db)["job"]
    shutil.rmtree(folder)
    return number


def under_way(db):
    with Farm(db) as farm:
        eventually(lambda: farm.job(1).measured)


def ended(db, number=1):
    with Farm(db) as farm:
        return farm.wait(number)


def assert_whole(lab, db):
    """Resumes the job, which must then have each result exactly once."""
    job = lab.head.json("resume", 1, "--db", db)
    rows = lab.head.json("results", "--db", db)
    assert (job["state"], job["measured"]) == ("done", 2 * CASES)
    assert sorted((row["case"], row["variant"], row["status"]) for row in rows) == sorted(
        (f"n{i}", variant, "pass") for i in range(CASES) for variant in ("slow", "fast")
    )


def test_one_job_gets_both_hosts_profiles_and_results(lab, db):
    launch(lab, db, device="*", cases=2)
    assert ended(db).state == "done"
    seats = {seat["device"]: seat for seat in lab.head.json("devices", "--db", db)}
    has_f16 = {
        seat["host"].split("@")[1]: "shader-f16" in seat["profile"]["features"] for seat in seats.values()
    }
    assert has_f16 == {"10.77.0.2": True, "10.77.0.3": False}
    rows = lab.head.json("results", "--db", db)
    assert {(row["device"], row["host"], row["status"]) for row in rows} == {
        (name, seat["host"], "pass") for name, seat in seats.items()
    }
    assert not list(lab.hosts[0].folder.rglob("*.db"))


def test_the_token_is_in_no_log_store_or_process_list(lab, db):
    launch(lab, db, cases=1)
    ended(db)
    processes = [process for shell in (lab.head, *lab.hosts) for process in shell.processes()]
    assert not [p for p in processes if lab.token in " ".join([*p.cmdline(), *p.environ().values()])]
    scratch = [folder for p in processes for folder in Path("/tmp").glob(f"wgfarm-ray-{p.pid}-*")]
    files = [f for folder in (*scratch, db.parent, lab.head.folder) for f in folder.rglob("*") if f.is_file()]
    assert len(scratch) == 3
    assert [file.name for file in files if lab.token.encode() in file.read_bytes()] == ["token"]


def test_a_host_without_the_token_or_with_other_versions_is_refused(lab):
    stranger = lab.host(4, "/no/driver.json")
    (stranger.folder / "token").write_text("a guess")
    assert "refused this host's token" in stranger.run("join", HEAD, "--token-file", "token", status=2).stderr

    (stranger.folder / "token").write_text(f"\ufeff{lab.token}\r\n", encoding="utf-8")
    other = stranger.folder / "site" / "wgfarm-9.9.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: wgfarm\nVersion: 9.9\n")
    stranger.environment["PYTHONPATH"] = str(other.parent)
    assert "there, 9.9 here" in stranger.run("join", HEAD, "--token-file", "token", status=2).stderr
    assert stranger.processes() == []


def test_two_jobs_never_overlap_on_one_card(lab, db):
    with card_lock(CPU_CARD):
        numbers = [launch(lab, db, device) for device in ("llvmpipe*dawn", "llvmpipe*wgpu")]
        eventually(lambda: len(lab.hosts[0].processes("AgentActor.run")) == 2)
    assert [ended(db, number).state for number in numbers] == ["done"] * 2
    with closing(sqlite3.connect(db)) as store:
        spans = store.execute("SELECT began, ended, job FROM batches ORDER BY began").fetchall()
    assert all(before[1] <= after[0] for before, after in pairwise(spans))
    assert sum(before[2] != after[2] for before, after in pairwise(spans)) > 1


def test_a_killed_worker_is_replaced(lab, db):
    launch(lab, db)
    under_way(db)
    (worker,) = lab.hosts[0].processes("AgentActor")
    worker.kill()
    assert ended(db).state == "done"
    assert_whole(lab, db)


def test_a_job_whose_driver_was_killed_resumes_and_can_be_cancelled(lab, db):
    launch(lab, db)
    under_way(db)
    kill_all(lab.head.processes("wgfarm.jobs.driver"))
    assert ended(db).state == "interrupted"
    lab.head.run("resume", 1, "--detach", "--db", db)
    assert lab.head.json("cancel", 1, "--db", db)["state"] == "cancelled"
    assert_whole(lab, db)


def test_a_full_disk_stops_the_job_and_loses_nothing(lab, tmp_path):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", tmp_path], check=True)
    try:
        db = tmp_path / "farm.db"
        launch(lab, db)
        under_way(db)
        with (tmp_path / "filler").open("wb", buffering=0) as filler:
            filler.write(bytes(8 << 20))
        eventually(lambda: not lab.head.processes("wgfarm.jobs.driver"))
        assert "disk is full" in lab.head.run("resume", 1, "--db", db, status=2).stderr
        (tmp_path / "filler").unlink()
        assert ended(db).state == "interrupted"
        assert_whole(lab, db)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("fault", ["kill", "cut"])
def test_the_work_of_a_lost_host_waits_for_it(lab, db, fault):
    host = lab.hosts[0]
    launch(lab, db)
    under_way(db)
    if fault == "kill":
        kill_all(host.processes())
    else:
        lab.network.link(2, "down")
    job = ended(db)
    assert job.state == "incomplete"
    assert "cases wait for llvmpipe" in job.message
    assert "10.77.0.2 left" in job.devices[0].note

    lab.network.link(2, "up")
    host.run("stop")
    assert host.processes() == []
    host.run("join", HEAD, "--token-file", "token")
    assert_whole(lab, db)
