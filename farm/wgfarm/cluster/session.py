"""Connecting a job's driver to Ray: to a private one that it starts and stops, or to a farm."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import psutil

from wgfarm.cluster import settings
from wgfarm.cluster.membership import current_membership, farm_address
from wgfarm.processes import kill_all
from wgfarm_agents.actor import survey_host
from wgfarm_agents.discovery import chosen_drivers, find_seats
from wgfarm_kernels.errors import WgfarmError

if TYPE_CHECKING:
    from wgfarm.cluster.fleet import RayFleet

_CLIENT: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def connect(address: str | None, software: bool, say: Callable[[str], None]) -> Iterator["RayFleet"]:
    """Changes this process's environment for good, and so belongs in a process that does nothing else."""
    address = farm_address(address)
    with _farm(address, software, say) if address else _private(software, say) as fleet:
        yield fleet


@contextmanager
def _private(software: bool, say: Callable[[str], None]) -> Iterator["RayFleet"]:
    with ThreadPoolExecutor(1) as thread:
        seats = thread.submit(find_seats, software, say)
        with private_ray():
            from wgfarm.cluster.fleet import RayFleet

            yield RayFleet(software, say, own_seats=seats.result())


@contextmanager
def private_ray() -> Iterator[None]:
    """A Ray on loopback with a token of its own. On leaving, all of this process's children are ended."""
    home = settings.scratch_folder()
    try:
        settings.write_token(home)
        settings.apply(settings.private_environment(home, loopback=True))
        import ray

        # With no CPUs to offer, Ray starts no idle workers. Agents ask for none.
        node: dict[str, Any] = {"num_cpus": 0, "num_gpus": 0, "labels": {"wgfarm": "private"}}
        ray.init("local", include_dashboard=False, _temp_dir=str(home), **node, **_CLIENT)
        yield
    finally:
        started = psutil.Process().children(recursive=True)
        _disconnect()
        kill_all(started)
        shutil.rmtree(home, ignore_errors=True)


@contextmanager
def _farm(address: str, software: bool, say: Callable[[str], None]) -> Iterator["RayFleet"]:
    member, own = current_membership(), None
    settings.apply(settings.QUIET)
    if member and member.address == address:
        settings.apply(settings.client_environment(member.token, loopback=member.loopback))
        # This host is searched while Ray loads, if this process sees the drivers that its node does.
        if member.drivers == chosen_drivers():
            own = ThreadPoolExecutor(1).submit(survey_host, software)
    elif "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ and address.startswith(("127.", "localhost")):
        settings.apply({"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"})
    import ray

    from wgfarm.cluster.fleet import RayFleet
    from wgfarm.cluster.handshake import check_farm

    if address != "auto":
        check_farm(address)
    try:
        ray.init(
            address, _node_ip_address=member.ip if member and member.address == address else None, **_CLIENT
        )
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise WgfarmError(f"cannot use the Ray cluster at {address}: {error}") from error
    try:
        yield RayFleet(software, say, own_survey=own)
    finally:
        _disconnect()


def _disconnect() -> None:
    import ray

    ray.shutdown()
