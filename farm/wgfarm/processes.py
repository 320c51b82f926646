"""Processes that wgfarm starts: starting them apart from the terminal, knowing them again, ending them."""

import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import psutil

GRACE_S = 5.0


def spawn(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """Runs a Python module where neither Ctrl-C nor a closed terminal reaches it."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW
    # -P keeps the working folder, which may be an untrusted package, off the import path.
    return subprocess.Popen(
        [sys.executable, "-P", "-Xutf8", "-m", module, *arguments], start_new_session=True, **options
    )


def identify(process: psutil.Process) -> list[float]:
    """A process id with its start time, since ids are used again."""
    return [process.pid, process.create_time()]


def find(identity: Sequence[float]) -> psutil.Process | None:
    with suppress(psutil.Error):
        process = psutil.Process(int(identity[0]))
        # The start time is derived from the boot time, which moves a little when the clock is set.
        if abs(process.create_time() - identity[1]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None


def is_alive(identity: Sequence[float]) -> bool:
    return find(identity) is not None


def wait_gone(processes: Iterable[psutil.Process]) -> None:
    """Waits for a few seconds at most. Zombies count as gone: a container's init may never collect them."""
    deadline = time.monotonic() + GRACE_S
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)


def kill_all(processes: Sequence[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    wait_gone(processes)
