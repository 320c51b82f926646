"""A fixed kernel whose time shows what state the device is in."""

import math
import struct
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from wgfarm_agents.gpu import Gpu, View
from wgfarm_agents.runtimes import Dispatch
from wgfarm_agents.statistics import median
from wgfarm_agents.stopwatch import Shot, Stopwatch
from wgfarm_agents.workspace import Call

_REMEMBERED = 64
_STAYS_WARM_S = 0.2
_LOOP_PROBE_STEPS = 1 << 17


@dataclass(frozen=True)
class Temper:
    """How a kind of device is treated.

    A reading above the usual by the factor `disturbed` means a throttled or busy device. `drift` is the
    least by which two runs on it differ.
    """

    threads: int
    steps: int
    disturbed: float
    drift: float
    warm_up_s: tuple[float, float]
    sample_us: float
    budget_s: float


HARDWARE = Temper(4096, 2048, 1.05, 0.0, warm_up_s=(0.1, 1.0), sample_us=150.0, budget_s=0.5)
SOFTWARE = Temper(2048, 256, 1.5, 0.25, warm_up_s=(0.0, 0.05), sample_us=1000.0, budget_s=0.15)


class History:
    """Recent readings of the sentinel."""

    def __init__(self, temper: Temper) -> None:
        self._temper = temper
        self._readings: deque[float] = deque(maxlen=_REMEMBERED)

    def add(self, reading: float) -> None:
        self._readings.append(reading)

    def usual(self) -> float:
        """The lower quartile: a state that lasts becomes the usual one."""
        return sorted(self._readings)[len(self._readings) // 4] if self._readings else 0.0

    def is_disturbed(self, reading: float) -> bool:
        return reading > self.usual() * self._temper.disturbed

    def slowdown(self, reading: float) -> float:
        """The factor by which samples beside this reading may be too slow."""
        return reading / self.usual() if self.is_disturbed(reading) else 1.0


def has_settled(readings: Sequence[float]) -> bool:
    return len(readings) >= 3 and max(readings[-3:]) <= min(readings[-3:]) * 1.01


class Sentinel:
    def __init__(self, gpu: Gpu, stopwatch: Stopwatch) -> None:
        self._gpu, self._stopwatch = gpu, stopwatch
        self.temper = SOFTWARE if gpu.software else HARDWARE
        self.history = History(self.temper)
        self.last_used = -math.inf
        self.pass_overhead_us = 0.0
        self._results = gpu.buffer(8 * self.temper.threads)
        self._call = Call([self._chain(self.temper.threads, self.temper.steps)], [])

    def shot(self) -> Shot:
        return Shot([self._call], 1, self.history.usual())

    def warm_up(self) -> None:
        """Keeps the device busy until its clocks are back where they were, or, the first time, settle."""
        started = time.monotonic()
        if started - self.last_used < _STAYS_WARM_S:
            return
        least_s, most_s = self.temper.warm_up_s
        readings: list[float] = []
        while True:
            burst = self._stopwatch.take([self.shot()] * (4 if self._gpu.software else 64))
            if valid := [each for each in burst if each]:
                readings.append(median(valid))
                if not self.history.is_disturbed(readings[-1]):
                    return
            spent = time.monotonic() - started
            # A clock can also be steady at its idle speed.
            settled = not self.history.usual() and spent > least_s and has_settled(readings)
            if settled or spent > most_s:
                break
        for reading in readings[-3:]:
            self.history.add(reading)
        if not self._gpu.software and self._stopwatch.clock == "gpu":
            self.pass_overhead_us = self._pass_overhead()

    def _pass_overhead(self) -> float:
        """What a timed pass takes beyond its calls: the intercept of a line through 1 and 9 empty calls."""
        call = Call([self._chain(1, 0)], [])
        readings = self._stopwatch.take([Shot([call], calls, 0.0) for calls in (1, 9)] * 24)
        one, nine = (median([each or 0.0 for each in readings[start::2]]) for start in (0, 1))
        return max(0.0, one - (nine - one) / 8)

    def loop_limit(self) -> int | None:
        """The number of iterations after which the driver silently ends a loop. Mesa's once did."""
        encoder = self._gpu.encoder()
        self._gpu.dispatch(encoder, [self._chain(1, _LOOP_PROBE_STEPS)])
        taken: int = struct.unpack("<I", self._gpu.read(View(self._results, 4), after=encoder))[0]
        return taken if taken < _LOOP_PROBE_STEPS else None

    def _chain(self, threads: int, steps: int) -> Dispatch:
        count = self._gpu.uniform(steps.to_bytes(16, "little"))
        results = View(self._results, self._results.size)
        return self._gpu.own("chain", [("storage", results), ("uniform", count)], threads - 1)
