"""The environment in which Ray's processes start. Ray reads much of it on import, so this imports no Ray."""

import os
import secrets
import shutil
import site
import sys
import tempfile
from pathlib import Path

import psutil

from wgfarm_kernels.folders import cache_dir

# Set on every node that wgfarm starts. Those have the label `wgfarm`.
PYTHON_VARIABLE = "WGFARM_PYTHON"

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "ORT_DISABLE_TELEMETRY": "1",
}

_TUNING = {
    # A host is given up after about 20 s of silence, not after a minute.
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_timeout_ms": "3000",
    "RAY_health_check_failure_threshold": "5",
    # By default Ray's workers yield to every other program, in the middle of a measurement too.
    "RAY_worker_niceness": "0",
    # A worker that Ray ended for using memory would look like a kernel's crash.
    "RAY_memory_monitor_refresh_ms": "0",
    # Nobody reads these, and they would take processor time from software devices.
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
}

_USER_FOLDERS = {"XDG_CACHE_HOME": ".cache", "XDG_CONFIG_HOME": ".config", "XDG_DATA_HOME": ".local/share"}


def private_environment(home: Path, *, loopback: bool) -> dict[str, str]:
    """Variables that give Ray a home of its own, with its token, while all else still finds the user's files.

    Unless that home has a `ray_bootstrap_config.yaml`, Ray's head asks the cloud providers' metadata
    addresses where it is, even with usage statistics off.
    """
    (home / "ray_bootstrap_config.yaml").touch()
    kept = {name: os.environ.get(name) or str(Path.home() / folder) for name, folder in _USER_FOLDERS.items()}
    kept |= {"WGFARM_CACHE": str(cache_dir()), "PYTHONUSERBASE": site.getuserbase()}
    private = {
        "HOME": str(home),
        "USERPROFILE": str(home),
        "PYTHONSAFEPATH": "1",
        PYTHON_VARIABLE: sys.executable,
    }
    return QUIET | _TUNING | kept | private | client_environment(home / "token", loopback=loopback)


def client_environment(token: Path, *, loopback: bool) -> dict[str, str]:
    return {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN_PATH": str(token),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0" if loopback else "1",
    }


def apply(variables: dict[str, str]) -> None:
    """For a process of our own that has not imported Ray yet."""
    os.environ.update(variables)
    if "RAY_AUTH_TOKEN_PATH" in variables:
        os.environ.pop("RAY_AUTH_TOKEN", None)


def write_token(home: Path, token: str | None = None) -> None:
    path = home / "token"
    path.touch(mode=0o600)
    path.write_text(token or secrets.token_hex(32))


def scratch_folder() -> Path:
    """A new private folder for Ray's sockets and logs. Those of processes that were killed are removed."""
    # A socket's path may have about 100 characters, and macOS's own temporary folder takes half of them.
    parent = Path(tempfile.gettempdir() if sys.platform == "win32" else "/tmp")
    for left in parent.glob("wgfarm-ray-*-*"):
        owner = left.name.split("-")[2]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(left, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=f"wgfarm-ray-{os.getpid()}-", dir=parent))
