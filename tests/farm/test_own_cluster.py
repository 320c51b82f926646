"""A Ray cluster that the user started, and a host that works from a file."""

import shutil
import subprocess
import sys

from tests.farm import planted
from tests.farm.commands import Shell
from tests.farm.network import Network
from wgfarm.cluster import settings
from wgfarm_agents.discovery import find_seats


def test_work_from_a_file_runs_on_a_cluster_that_wgfarm_did_not_start(tmp_path):
    find_seats()  # The software driver is fetched on first use, which needs the real network.
    settings.write_token(tmp_path)
    quiet = settings.private_environment(tmp_path, loopback=True)
    with Network() as network, Shell(tmp_path / "work", network.host(1), **quiet) as shell:
        start = [
            "start",
            "--head",
            "--port=6390",
            "--num-cpus=0",
            "--include-dashboard=false",
            "--no-monitor",
        ]
        ray = [*shell.prefix, sys.executable, "-m", "ray.scripts.scripts", *start]
        network.callback(shutil.rmtree, scratch := settings.scratch_folder(), ignore_errors=True)
        subprocess.run([*ray, f"--temp-dir={scratch}"], env=shell.environment, check=True)

        shell.run("run", planted.write(shell.folder / "p"), "--device", "dawn", "--emit", "work.db")
        job = shell.json("run", "--from", "work.db", "--address", "127.0.0.1:6390", "--db", "alone.db")
        assert (job["state"], job["measured"]) == ("done", 4)
        assert shell.json("merge", "alone.db")[0]["measurements"] == 4
        assert [row["status"] for row in shell.json("results")] == ["pass"] * 4

        assert "in no farm" in shell.run("stop").stdout
        assert shell.processes("gcs_server")
