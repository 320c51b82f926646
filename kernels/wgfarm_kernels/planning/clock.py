"""A limit on the processor time of one request to the planner.

Each expression and each render has a budget of its own, but a package chooses how many there are.
"""

import math
import threading
import time

from wgfarm_kernels.cases import Case

SECONDS = 20.0
SECONDS_PER_CANDIDATE = 0.01


class _Clock(threading.local):
    case: Case | None = None
    allowed = started = look_at = 0.0

    def start(self, case: Case) -> None:
        """The time counts from the first tick, so a request that the memos answer never reads a clock."""
        self.case, self.allowed, self.started, self.look_at = case, SECONDS, math.inf, 0.0

    def extend(self, candidates: int) -> None:
        self.allowed += candidates * SECONDS_PER_CANDIDATE

    def tick(self) -> None:
        """Raises `PackageError`, never a `Fault`: slowness depends on the machine, so no memo may keep it."""
        now = time.monotonic()
        if now < self.look_at or self.case is None:
            return
        # Processor time is dearer to read than the wall clock, but a busy host does not inflate it.
        used = time.thread_time()
        self.started, self.look_at = min(self.started, used), now + 0.05
        if used - self.started > self.allowed:
            raise self.case.error(f"planning it takes more than {self.allowed:.0f} s")


clock = _Clock()
