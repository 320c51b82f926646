"""The devices of this host. Drivers are only ever loaded in child processes."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_args

from wgfarm_agents.children import run_module
from wgfarm_agents.protocol import CPU_CARD, Device, Runtime, Seat
from wgfarm_agents.software import driver_env
from wgfarm_kernels.errors import WgfarmError

Say = Callable[[str], None]

_DRIVER_CHOICES = ("VK_DRIVER_FILES", "VK_ICD_FILENAMES")
_PROBE_TIMEOUT_S = 120


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr)


def chosen_drivers() -> dict[str, str]:
    """The variables by which the user has picked Vulkan drivers."""
    return {name: os.environ[name] for name in _DRIVER_CHOICES if os.environ.get(name)}


def find_seats(software: bool = False, say: Say = _to_stderr) -> list[Seat]:
    """Each GPU through both runtimes. Software adapters only if there is no GPU, or if `software`."""
    chosen = chosen_drivers()
    seats = _probe(chosen, say)
    gpus = [seat for seat in seats if not seat.device.software]
    if gpus and not software:
        return gpus
    if not gpus and not software:
        say("No GPU found. Using a software device: its times say little about GPUs.")
    if seats == gpus and sys.platform == "linux":
        env = driver_env(say)
        if chosen and not gpus:
            # The user's driver stands; it may only have lacked a loader.
            env = {"LD_LIBRARY_PATH": env["LD_LIBRARY_PATH"], **chosen}
        seats += _probe(env, say)
    if not seats:
        named = " ".join(f"{name}={value}" for name, value in chosen.items())
        advice = f"Check {named}." if named else "Check that a GPU driver is installed."
        raise WgfarmError(f"Neither wgpu nor Dawn found a device. {advice}")
    return seats


def _probe(env: Mapping[str, str], say: Say) -> list[Seat]:
    runtimes = get_args(Runtime)
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda name: run_module("probe", name, env, _PROBE_TIMEOUT_S), runtimes))
    found = []
    for runtime, (output, failure) in zip(runtimes, answers, strict=True):
        if failure:
            say(f"The {runtime} runtime failed while listing its devices: {failure}")
        # Drivers print too.
        found += [json.loads(line) for line in output.splitlines() if line.startswith('{"device"')]
    return seat_adapters(found, env)


def seat_adapters(found: Iterable[Mapping[str, Any]], env: Mapping[str, str]) -> list[Seat]:
    """Gives each probed adapter its card.

    Only Dawn knows UUIDs, but both runtimes give an adapter the same name and list namesakes in the
    driver's order. So a card is a name and a position, and UUIDs only join what is listed twice.
    """
    adapters = [(f"{each['device']['adapter']} #{each['twin']}", each) for each in found]
    first_with: dict[str, str] = {}
    cards = {place: first_with.setdefault(each["uuid"], place) for place, each in adapters if each["uuid"]}
    seats: dict[tuple[str, str], Seat] = {}
    for place, each in adapters:
        device = Device.from_json(each["device"])
        card = CPU_CARD if device.software else cards.get(place, place)
        seats.setdefault((device.key, card), Seat(device, card, each["index"], dict(env)))
    return list(seats.values())
