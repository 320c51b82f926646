"""What runs on a host under Ray: the search for its devices, and one actor for each seat."""

import os
import threading
from importlib.metadata import version

from wgfarm_agents.agent import Agent
from wgfarm_agents.discovery import find_seats
from wgfarm_agents.protocol import Batch, Report, Seat
from wgfarm_kernels.casedata import CaseData

Survey = tuple[str, list[Seat], list[str]]


def survey_host(software: bool) -> Survey:
    """This host's wgfarm version, its seats, and what the search had to say."""
    notes: list[str] = []
    return version("wgfarm"), find_seats(software, notes.append), notes


class AgentActor:
    """The device is opened by a call, not on creation, so that a driver that aborts is not restarted forever."""

    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._agent: Agent | None = None
        self._opening = threading.Lock()
        self._spent = False

    def open(self) -> None:
        """A spent agent ends its process here, and Ray starts another."""
        if self._spent:
            os._exit(1)
        self._opened()

    def run(self, batch: Batch, data: CaseData) -> Report:
        report = self._opened().run(batch, data)
        self._spent |= report.spent
        return report

    def _opened(self) -> Agent:
        with self._opening:
            self._agent = self._agent or Agent(self._seat)
            return self._agent
