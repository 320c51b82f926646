"""Runs a module of this package in a process of its own, where a native library can only harm itself."""

import os
import subprocess
import sys
from collections.abc import Mapping


def run_module(name: str, argument: str, env: Mapping[str, str], timeout_s: float) -> tuple[str, str]:
    """Its output, and why it failed (empty if it did not)."""
    command = [sys.executable, "-P", "-m", f"wgfarm_agents.{name}", argument]
    try:
        done = subprocess.run(
            command,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            check=False,
        )
    except subprocess.TimeoutExpired as late:
        return _text(late.stdout or b""), f"no answer in {timeout_s:g} s"
    last_words = _text(done.stderr).strip().rpartition("\n")[2]
    return _text(done.stdout), (last_words or f"exit status {done.returncode}") if done.returncode else ""


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
