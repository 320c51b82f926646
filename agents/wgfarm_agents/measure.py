"""Times the plans of one batch: rounds of interleaved samples, watched over by the sentinel."""

import math
import random
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from statistics import fmean

from wgfarm_agents.load import Load
from wgfarm_agents.protocol import Method, Timing
from wgfarm_agents.runtimes import Dispatch
from wgfarm_agents.sampling import Samples, gain, race
from wgfarm_agents.sentinel import Sentinel
from wgfarm_agents.statistics import estimate, median, spread
from wgfarm_agents.stopwatch import MOST_SHOTS, Shot, Stopwatch
from wgfarm_agents.workspace import Call, Workspace
from wgfarm_kernels.plan import Plan

# Watches a round of these plans, which should take so many seconds.
WatchRound = Callable[[Collection[str], float], AbstractContextManager[None]]

_HOST_SAMPLE_US = 5000.0
_MOST_DISPATCHES = 256
_CALIBRATIONS = 5
_LONG_CALL_US = 50_000.0
_ATTEMPTS = 3
# A longer round is cut up, so that the sentinel sees all parts of it.
_ROUND_US = 200_000.0
# The sentinel takes this share of a round, within a least and a most number of samples.
_SENTINEL_SHARE = 0.02
_SENTINEL_SHOTS = (2, 24)
_EVICTED_BYTES = {"hardware": 256 << 20, "software": 32 << 20}
_MOST_LANES = 32
# On an H100, a dispatch of 2.5 us is steady within a batch, and up to 0.1 us off in the next.
_LAUNCH_WANDER_US = 0.05
# About what an eviction takes on a slow device.
_EVICTION_US = 20_000.0


class UselessClockError(Exception):
    """The device's timestamps cannot be true."""


@dataclass
class Entrant:
    """A plan to be timed. `call_us` is the latest guess at one call's time."""

    plan: Plan
    zeroed: bool
    call_us: float
    calls: int = 1
    lanes: list[Call] = field(default_factory=list)


def _lasting(seconds: float) -> Callable[[], bool]:
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() < deadline


class Measurement:
    def __init__(
        self, space: Workspace, stopwatch: Stopwatch, sentinel: Sentinel, method: Method, watch: WatchRound
    ) -> None:
        self._space, self._stopwatch, self._sentinel = space, stopwatch, sentinel
        self._method, self._watch = method, watch
        self._entrants: Mapping[str, Entrant] = {}
        self._sentinel_samples: list[float] = []
        self._readings: list[float] = []
        self._order = random.Random(0)
        self._repeated_s = 0.0
        self.sampling_s = 0.0

    def run(self, entrants: Mapping[str, Entrant], favourites: Collection[str]) -> dict[str, Timing]:
        self._entrants = entrants
        temper = self._sentinel.temper
        with self._space.gpu.chore():
            self._sentinel.warm_up()
        load = Load() if self._space.gpu.software else None
        samples = self._race(favourites)
        if not self._sentinel_samples:
            raise UselessClockError
        # Plans were measured in different rounds, so what the sentinel moved between rounds is doubt.
        drift = max(temper.drift, spread(self._readings))
        sentinel = estimate(self._sentinel_samples, drift)
        slowdown = load.slowdown() if load else self._sentinel.history.slowdown(median(self._readings))
        timings = {}
        for key, values in samples.items():
            wander_us = _LAUNCH_WANDER_US * math.sqrt(len(entrants[key].plan.passes))
            call = estimate(values, math.hypot(drift, wander_us / median(values)))
            if slowdown > 1:
                call = replace(call, low=min(call.low, min(values) / slowdown))
            timings[key] = Timing(tuple(values), call, entrants[key].calls, self._stopwatch.clock, sentinel)
        return timings

    def _race(self, favourites: Collection[str]) -> Samples:
        """Starts over if the device sped up meanwhile: the heats then wronged their losers."""
        temper = self._sentinel.temper
        # A software device changes its speed all the time, and its intervals allow for that.
        for _ in range(1 if self._space.gpu.software else _ATTEMPTS):
            self._readings, self._sentinel_samples = [], []
            first = self._calibrate()
            samples = race(first, favourites, self._draw, _lasting(temper.budget_s))
            clock_gain = max(self._readings) / self._readings[-1] if self._readings else 1.0
            if max(gain(first, samples), clock_gain) <= temper.disturbed:
                break
        return samples

    def _calibrate(self) -> Samples:
        """Finds how many calls make a sample long enough, and returns each plan's first samples."""
        target_us = self._sentinel.temper.sample_us if self._stopwatch.clock == "gpu" else _HOST_SAMPLE_US
        for entrant in self._entrants.values():
            self._set_calls(entrant, self._method.calls or 1)
        first: Samples = {key: [] for key in self._entrants}
        for _ in range(_CALIBRATIONS):
            # A short sample is taken twice, since one hiccup can be many times its length.
            unsure = [key for key, values in first.items() if len(values) < 2 and sum(values) < _LONG_CALL_US]
            for key, values in self._round(unsure, 1).items():
                entrant = self._entrants[key]
                first[key] += values
                # No reading may mean a run that was too short for the clock.
                wanted = round(target_us / values[0]) if values else entrant.calls * 8
                wanted = self._method.calls or min(wanted, self._most_calls(entrant.plan))
                if wanted > entrant.calls * 1.5:
                    self._set_calls(entrant, wanted)
                    first[key] = []
        return first | self._draw([key for key, values in first.items() if not values], 2)

    def _most_calls(self, plan: Plan) -> int:
        most = _MOST_DISPATCHES // len(plan.passes)
        if self._method.cache == "cold":
            most = min(
                most, _MOST_LANES, self._evicted_bytes() // 2 // sum(buffer.size for buffer in plan.buffers)
            )
        return most

    def _set_calls(self, entrant: Entrant, calls: int) -> None:
        """With a cold cache, each call of a sample has buffers of its own."""
        entrant.calls = calls
        with self._space.gpu.chore():
            lanes = calls if self._method.cache == "cold" else 1
            entrant.lanes = [self._space.bind(entrant.plan, entrant.zeroed, n, lanes) for n in range(lanes)]

    def _draw(self, keys: Sequence[str], count: int) -> Samples:
        samples = self._round(keys, count)
        for _ in range(_ATTEMPTS):
            samples |= self._round([key for key in keys if not samples[key]], count)
        if not all(samples.values()):
            raise UselessClockError
        return samples

    def _round(self, keys: Sequence[str], count: int) -> Samples:
        samples: Samples = {key: [] for key in keys}
        parts: list[list[str]] = [[]]
        part_us = 0.0
        for _ in range(count):
            for key in self._order.sample(keys, len(keys)):
                if part_us > _ROUND_US or len(parts[-1]) == MOST_SHOTS - _SENTINEL_SHOTS[1]:
                    parts.append([])
                    part_us = 0.0
                parts[-1].append(key)
                part_us += self._entrants[key].call_us * self._entrants[key].calls
        for part in filter(None, parts):
            for key, total_us in zip(part, self._take_undisturbed(part), strict=True):
                if total_us:
                    entrant = self._entrants[key]
                    # Left in, it would make a plan's time depend on the number of calls chosen for it.
                    overhead_us = 0.0 if self._method.calls else self._sentinel.pass_overhead_us
                    entrant.call_us = (total_us - min(overhead_us, total_us / 5)) / entrant.calls
                    samples[key].append(entrant.call_us)
        return samples

    def _take_undisturbed(self, keys: list[str]) -> list[float | None]:
        """Repeats what ran while the sentinel was slow. If it stays slow, the intervals will show it."""
        history, temper = self._sentinel.history, self._sentinel.temper
        attempts = []
        while True:
            started = time.monotonic()
            totals, guards = self._take(keys)
            if not guards:
                return totals
            # The mean, since another user of the card hits only some samples.
            reading = fmean(guards)
            attempts.append((reading, guards, totals))
            history.add(reading)
            if (
                not history.is_disturbed(reading)
                or len(attempts) == _ATTEMPTS
                or self._repeated_s > temper.budget_s
            ):
                break
            self._repeated_s += time.monotonic() - started
        reading, guards, totals = min(attempts, key=lambda attempt: attempt[0])
        self._readings.append(reading)
        self._sentinel_samples += guards
        return totals

    def _take(self, keys: list[str]) -> tuple[list[float | None], list[float]]:
        """The plans' readings, and those of the sentinel, whose samples are spread among them."""
        shots = [self._shot(self._entrants[key]) for key in keys]
        expected_us, guard = sum(shot.expected_us for shot in shots), self._sentinel.shot()
        least, most = _SENTINEL_SHOTS
        guards = min(max(least, int(expected_us * _SENTINEL_SHARE / (guard.expected_us or math.inf))), most)
        for place in reversed(range(guards)):
            shots.insert(place * len(keys) // (guards - 1), guard)
        evictions_us = _EVICTION_US * len(keys) * (self._method.cache == "cold")
        with self._watch(keys, (expected_us + evictions_us) / 1e6):
            readings = list(zip(shots, self._stopwatch.take(shots), strict=True))
        self._sentinel.last_used = time.monotonic()
        totals = [value for shot, value in readings if shot is not guard]
        self.sampling_s += sum(filter(None, totals)) / 1e6
        return totals, [value for shot, value in readings if shot is guard and value]

    def _shot(self, entrant: Entrant) -> Shot:
        before: Sequence[Dispatch] = ()
        if self._method.cache == "cold":
            before = [self._space.once("evict", self._evictor)]
        elif entrant.calls > 1 and not entrant.lanes[0].restores:
            # Else a short sample pays for fetching the plan's code, and more so the more rivals it has.
            before = entrant.lanes[0].dispatches
        return Shot(
            entrant.lanes, entrant.calls, entrant.call_us * entrant.calls, before, self._method.calls > 0
        )

    def _evicted_bytes(self) -> int:
        gpu = self._space.gpu
        wanted = _EVICTED_BYTES["software" if gpu.software else "hardware"]
        return min(wanted, gpu.profile.limits["maxStorageBufferBindingSize"])

    def _evictor(self) -> Dispatch:
        gpu, size = self._space.gpu, self._evicted_bytes()
        with gpu.chore():
            view, encoder = self._space.keep("evict", "the cache sweep", size), gpu.encoder()
            # Memory that was never written may all be one page.
            gpu.dispatch(encoder, [gpu.fill(view, 0x9E37_79B9)])
            gpu.submit(encoder)
            return gpu.own("evict", [("storage", view)], size // 64)
