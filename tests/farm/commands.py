"""Running `wgfarm` as a user does."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import psutil

from wgfarm.processes import kill_all


class Shell:
    """A working folder, and a mark in the environment by which all that starts from it can be found."""

    def __init__(self, folder, prefix=(), **variables):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.prefix, self._mark = folder, list(prefix), uuid.uuid4().hex
        own = {"WGFARM_TEST_MARK": self._mark, "WGFARM_STATE": str(folder / "state"), "SPT_NOENV": "1"}
        self.python = sys.executable
        self.environment = {k: v for k, v in os.environ.items() if k != "WGFARM_DB"} | own | variables

    def start(self, *arguments):
        command = [*self.prefix, self.python, "-P", "-m", "wgfarm", *map(str, arguments)]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.environment, encoding="utf-8", **pipes)

    def run(self, *arguments, status=0):
        process = self.start(*arguments)
        out, err = process.communicate()
        assert "Traceback" not in err, err
        assert status is None or process.returncode == status, out + err
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, status=0):
        return json.loads(self.run(*arguments, "--json", status=status).stdout)

    def processes(self, title=""):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("WGFARM_TEST_MARK") == self._mark and title in " ".join(
                    process.cmdline()
                ):
                    found.append(process)
        return found

    def __enter__(self):
        return self

    def __exit__(self, *_):
        kill_all(self.processes())


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return found
