"""Asking a head who it is before joining it. The farm's only use of Ray's private parts."""

import platform
import socket
from importlib.metadata import version

from wgfarm_kernels.errors import WgfarmError

REACH_WITHIN_S = 5


def version_labels() -> dict[str, str]:
    """The Ray labels by which a head states what its hosts must match."""
    return {
        "wgfarm-python": platform.python_version(),
        "wgfarm-ray": version("ray"),
        "wgfarm": version("wgfarm"),
    }


def route_to(address: str) -> str:
    """This host's address as the head at `HOST:PORT` sees it."""
    host, _, port = address.rpartition(":")
    if not (host and port.isdigit() and int(port) < 65536):
        raise WgfarmError(f"{address}: a farm's address is HOST:PORT, as `wgfarm head` prints it")
    try:
        with socket.create_connection((host, int(port)), REACH_WITHIN_S) as link:
            return str(link.getsockname()[0])
    except OSError as error:
        raise WgfarmError(f"no farm answers at {address}: {error}") from error


def check_farm(address: str) -> None:
    """Raises unless the head answers, takes this process's token, and runs the same versions."""
    route_to(address)
    from ray._raylet import GcsClient  # type: ignore[attr-defined]
    from ray.exceptions import AuthenticationError, RayError

    try:
        nodes = GcsClient(address=address).get_all_node_info(timeout=REACH_WITHIN_S).values()
    except AuthenticationError as error:
        raise WgfarmError(f"the farm at {address} refused this host's token") from error
    except RayError as error:
        raise WgfarmError(f"{address} does not answer as a Ray head: {error}") from error
    labels: dict[str, str] = next((node.labels for node in nodes if node.is_head_node), {})
    faults = [
        f"{name.removeprefix('wgfarm-')} {labels[name]} there, {ours} here"
        for name, ours in version_labels().items()
        if name in labels and labels[name] != ours
    ]
    if faults:
        raise WgfarmError(
            f"the farm at {address} runs other versions, and they must match: {'; '.join(faults)}"
        )
