"""This host's part in a standing farm: starting it, remembering it, and ending it."""

import ipaddress
import json
import os
import socket
import subprocess
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import platformdirs
import psutil

from wgfarm import processes
from wgfarm.cluster import settings
from wgfarm.cluster.handshake import route_to
from wgfarm_agents.discovery import chosen_drivers
from wgfarm_kernels.errors import WgfarmError

START_WITHIN_S = 120.0


def state_dir() -> Path:
    return Path(os.environ.get("WGFARM_STATE") or platformdirs.user_state_dir("wgfarm")).absolute() / "farm"


def _home(head: bool) -> Path:
    """A head keeps its token over a restart, so that its hosts' copies stay good. A host's is deleted on leaving."""
    return state_dir() / ("head" if head else "host")


@dataclass(frozen=True)
class Membership:
    """`address` is the head's, `ip` this host's, and `keeper` the process above all of Ray's."""

    address: str
    ip: str
    head: bool
    keeper: list[float]
    drivers: dict[str, str]

    @property
    def token(self) -> Path:
        return _home(self.head) / "token"

    @property
    def loopback(self) -> bool:
        return ipaddress.ip_address(self.ip).is_loopback


def current_membership() -> Membership | None:
    try:
        member = Membership(**json.loads((state_dir() / "member.json").read_bytes()))
    except (FileNotFoundError, ValueError):
        return None
    return member if processes.is_alive(member.keeper) else None


def farm_address(address: str | None) -> str | None:
    """The address given, or else that of the farm whose head runs on this host."""
    member = current_membership()
    return address or (member.address if member and member.head else None)


def start_head(listen: str | None, port: int) -> Membership:
    ip = listen or _only_address()
    try:
        socket.create_server((str(ipaddress.IPv4Address(ip)), port)).close()
    except (OSError, ValueError, OverflowError) as error:
        raise WgfarmError(f"cannot listen on {ip}:{port}: {error}") from error
    if ip == "0.0.0.0":
        raise WgfarmError("--listen takes the one address by which other hosts reach this one")
    return _start(f"{ip}:{port}", ip, token=None)


def join(address: str, token: str) -> Membership:
    if not token.strip():
        raise WgfarmError("the token is empty; `wgfarm head` says where the head keeps it")
    return _start(address, route_to(address), token.strip())


def stop() -> Membership | None:
    """Ends what `start_head` or `join` started here, and nothing else."""
    member = current_membership()
    if member and (keeper := processes.find(member.keeper)):
        started = [*keeper.children(recursive=True), keeper]
        keeper.terminate()
        processes.wait_gone([keeper])
        processes.kill_all(started)
    for file in (state_dir() / "member.json", _home(head=False) / "token"):
        file.unlink(missing_ok=True)
    return member


def _start(address: str, ip: str, token: str | None) -> Membership:
    if member := current_membership():
        raise WgfarmError(f"this host is already in the farm at {member.address}; `wgfarm stop` leaves it")
    head = token is None
    home = _home(head)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if token or not (home / "token").exists():
        settings.write_token(home, token)
    ready, log = home / "ready", home / "node.log"
    ready.unlink(missing_ok=True)
    with log.open("wb") as output:
        arguments = ("head" if head else "join", address, ip, str(home))
        keeper = processes.spawn(
            "wgfarm.cluster.node",
            *arguments,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=home,
        )
    member = Membership(address, ip, head, processes.identify(psutil.Process(keeper.pid)), chosen_drivers())
    deadline = time.monotonic() + START_WITHIN_S
    try:
        (state_dir() / "member.json").write_text(json.dumps(asdict(member)))
        while not ready.exists():
            if keeper.poll() is not None or time.monotonic() > deadline:
                last = log.read_text(errors="replace").strip().splitlines()[-1:]
                raise WgfarmError(f"{''.join(last) or 'Ray did not start'} (see {log})")
            time.sleep(0.1)
    except BaseException:
        keeper.terminate()
        stop()
        raise
    return member


def _only_address() -> str:
    found = [
        entry.address
        for entries in psutil.net_if_addrs().values()
        for entry in entries
        if entry.family == socket.AF_INET and not ipaddress.ip_address(entry.address).is_loopback
    ]
    if len(found) != 1:
        choices = ", ".join([*found, "127.0.0.1"])
        raise WgfarmError(f"say with --listen by which address other hosts reach this one: {choices}")
    return found[0]
