import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from wgfarm_agents.locks import card_lock

TAKES_TURNS = """
import sys, time
from wgfarm_agents.locks import card_lock
card, log, name = sys.argv[1:]
print(flush=True)
input()
for _ in range(20):
    with card_lock(card), open(log, "ab", buffering=0) as file:
        file.write(name.encode())
        time.sleep(0.01)
        file.write(name.encode())
"""
AS_A_USER = """
import os, pathlib, sys
from wgfarm_agents import locks
locks._FOLDER = pathlib.Path(sys.argv[1])
with locks.card_lock(sys.argv[2]):  # Loads all modules, which the user may be unable to read.
    pass
locks._FOLDER /= "tmp"
os.umask(0o077)
os.setuid(int(sys.argv[2]))
with locks.card_lock("shared"):
    pass
"""
HOLDS = "import sys\nfrom wgfarm_agents.locks import card_lock\nwith card_lock(sys.argv[1]): input('held\\n')"


def start(script, *arguments, env=None):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env)
    process.stdout.readline()
    return process


@pytest.fixture
def card(request):
    return f"a card for {request.node.name}"


def test_processes_with_their_own_temporary_folders_take_turns(card, tmp_path, monkeypatch):
    processes = []
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.setenv("TMPDIR", str(tmp_path / name))
        processes.append(start(TAKES_TURNS, card, tmp_path / "log", name))
    with card_lock(card):
        for process in processes:
            process.stdin.write(b"\n")
            process.stdin.flush()
    for process in processes:
        process.communicate()
    log = (tmp_path / "log").read_text()
    assert len(log) == 80
    assert log[::2] == log[1::2]
    assert log.count("ab") + log.count("ba") >= 10


def test_a_killed_holder_frees_its_card_and_never_held_another(card):
    got = threading.Event()

    def take():
        with card_lock(card):
            got.set()

    with start(HOLDS, card) as holder:
        with card_lock(f"{card} too"):
            threading.Thread(target=take, daemon=True).start()
            time.sleep(0.1)
        assert not got.is_set()
        holder.kill()
        assert got.wait(60)


@pytest.mark.skipif(sys.platform != "linux" or os.geteuid() != 0, reason="needs root")
def test_a_user_can_take_a_card_that_another_user_has_used():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        Path(folder, "tmp").mkdir()
        Path(folder, "tmp").chmod(0o1777)
        for user in ("60001", "60002"):
            subprocess.run([sys.executable, "-c", AS_A_USER, folder, user], check=True)
