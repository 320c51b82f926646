"""Runs batches on a real device in a child process, without Ray.

with Worker(software_seat("dawn")) as worker:
    report = worker.run(Batch(plans, timed=False), data)
"""

import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

from wgfarm_agents.discovery import find_seats

RUNTIMES = ("wgpu", "dawn")
SWIFTSHADER = Path("/usr/lib/chromium/vk_swiftshader_icd.json")

_ROOT = Path(__file__).parents[2]


@cache
def _seats():
    return find_seats(software=True)


def software_seat(runtime="dawn"):
    return next(seat for seat in _seats() if seat.device.software and seat.device.runtime == runtime)


class Worker:
    """An `Agent` in its own process. After a spent report, the next call starts a new one."""

    def __init__(self, seat):
        self.seat = seat
        self._process = None

    def run(self, batch, data):
        report = self.call(_run, batch, data)
        if report.spent:
            self.close()
        return report

    def call(self, function, *arguments):
        """`function(agent, *arguments)` in the child, which must be able to import the function."""
        if self._process is None:
            self._process = subprocess.Popen(
                [sys.executable, "-c", "from tests.agents.gpu import _serve; _serve()"],
                cwd=_ROOT,
                env={**os.environ, **self.seat.env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            _send(self._process.stdin, self.seat)
        _send(self._process.stdin, (function, arguments))
        try:
            return pickle.load(self._process.stdout)
        except EOFError:
            self.close()
            raise ChildProcessError("the agent's process died") from None

    def close(self):
        if self._process is not None:
            with self._process:
                self._process.kill()
            self._process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _run(agent, batch, data):
    return agent.run(batch, data)


def _send(pipe, value):
    pickle.dump(value, pipe)
    pipe.flush()


def _serve():
    from wgfarm_agents.agent import Agent

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    agent = Agent(pickle.load(sys.stdin.buffer))
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        _send(answers, function(agent, *arguments))
