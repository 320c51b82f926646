"""From a stored result back to its shaders, and to the command that runs it again."""

import glob
import json
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from wgfarm.jobs.spec import method_options
from wgfarm.store.devices import load_devices
from wgfarm.store.packages import load_package
from wgfarm.store.schema import devices
from wgfarm_agents.protocol import Method
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.planner import Planner


@dataclass(frozen=True)
class Reproduction:
    """`shaders` has the WGSL of each pass, and is empty unless planning again gives the very plan that ran.

    `command`, for a POSIX shell, runs the package as it now is where it came from.
    """

    shaders: list[str]
    command: str


def reproduce(db: Connection, result: Mapping[str, Any]) -> Reproduction:
    package = load_package(db, result["revision"])
    device = load_devices(db, devices.c.name == result["device"])[0]
    case = next(case for case in package.cases if case.id == f"{result['kind']}/{result['case']}")
    tunables = {name: value for name, value in result["tunables"].items() if name not in case.tunables}
    shaders = []
    with suppress(PackageError):
        profile = device.profile.masks.get(result["mask"], device.profile)
        found = result["variant"] and Planner(package).candidate(case, profile, result["variant"], tunables)
        if found and found.plan and found.plan.hash == result["plan"]:
            shaders = [step.wgsl for step in found.plan.passes]
    words = [
        "wgfarm",
        "run",
        package.source,
        "--case",
        glob.escape(case.id),
        "--device",
        device.key[:6],
        "--fresh",
    ]
    words += ["--software"] * device.software
    for name, value in tunables.items():
        words += ["--set", f"{name}={json.dumps(value)}"]
    for name, value in method_options(result["method"]).items():
        words += [f"--{name}", str(value)] * (value != getattr(Method(), name))
    return Reproduction(shaders, shlex.join(words))
