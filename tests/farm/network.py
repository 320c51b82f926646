"""Network namespaces on a bridge of their own, from which nothing leads out."""

import os
import shutil
import subprocess
import uuid
from contextlib import ExitStack

import pytest


def require(*programs):
    """CI must run these tests; elsewhere they need root and the programs."""
    ready = hasattr(os, "geteuid") and os.geteuid() == 0 and all(map(shutil.which, programs))
    if not ready and not os.environ.get("CI"):
        pytest.skip(f"needs root and {', '.join(programs)}")


def ip(*words):
    subprocess.run(["ip", *" ".join(words).split()], check=True)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        require("ip")
        self._name = f"wgf{uuid.uuid4().hex[:8]}"
        self._add(self._name)
        ip("-n", self._name, "link add hub up type bridge")

    def _add(self, namespace):
        ip("netns add", namespace)
        self.callback(ip, "netns delete", namespace)
        ip("-n", namespace, "link set lo up")

    def host(self, number):
        """The words that run a command on a new host, 10.77.0.`number`. Its default route ends at the bridge."""
        namespace = f"{self._name}-{number}"
        self._add(namespace)
        ip("-n", self._name, f"link add port{number} up master hub type veth peer name eth0 netns", namespace)
        ip("-n", namespace, f"address add 10.77.0.{number}/24 dev eth0")
        ip("-n", namespace, "link set eth0 up")
        ip("-n", namespace, "route add default dev eth0")
        return ["ip", "netns", "exec", namespace]

    def link(self, number, state):
        ip("-n", self._name, f"link set port{number}", state)
