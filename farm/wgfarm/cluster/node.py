"""The process that keeps a standing farm's Ray node on this host, and takes it down when it ends."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil

from wgfarm.cluster import settings
from wgfarm.cluster.handshake import check_farm, version_labels
from wgfarm.processes import kill_all, wait_gone
from wgfarm_kernels.errors import WgfarmError


def keep(role: str, address: str, ip: str, home: Path) -> None:
    settings.apply(settings.private_environment(home, loopback=ip.startswith("127.")))
    if role == "join":
        check_farm(address)
    scratch = settings.scratch_folder()
    options = [f"--node-ip-address={ip}", f"--temp-dir={scratch}", "--num-cpus=0", "--num-gpus=0"]
    # Workers take any free port, so that no range is closed to the head.
    options += ["--min-worker-port=0", "--max-worker-port=0"]
    options += ["--include-log-monitor=false", f"--labels={json.dumps(version_labels())}"]
    if role == "head":
        options += ["--head", f"--port={address.rpartition(':')[2]}", "--no-monitor"]
        options += ["--include-dashboard=false", "--disable-usage-stats"]
    else:
        options += [f"--address={address}"]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *options]
    ray = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    try:
        for line in ray.stdout or ():
            print(line, end="", flush=True)
            if "Ray runtime started" in line:
                (home / "ready").touch()
    finally:
        started = psutil.Process().children(recursive=True)
        # On SIGTERM a node tells its head that it is leaving.
        ray.terminate()
        wait_gone(started[:1])
        kill_all(started)
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    try:
        keep(sys.argv[1], sys.argv[2], sys.argv[3], Path(sys.argv[4]))
    except WgfarmError as error:
        sys.exit(str(error))
