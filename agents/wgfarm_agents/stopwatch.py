"""Times runs of calls, by the GPU's timestamps or by the host's clock."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgfarm_agents.gpu import Gpu, View
from wgfarm_agents.protocol import Clock
from wgfarm_agents.runtimes import Dispatch
from wgfarm_agents.workspace import Call

MOST_SHOTS = 1024
# On a GPU, a submit is sent off once it holds this much work, and the next is encoded while it runs.
_SUBMIT_US = 1000.0


@dataclass(frozen=True)
class Shot:
    """One sample: `calls` calls, which go round `lanes`. `before` runs first and is not timed."""

    lanes: Sequence[Call]
    calls: int
    expected_us: float
    before: Sequence[Dispatch] = ()
    own_submit: bool = False


def durations(stamps: Sequence[int], tick_ns: float, elapsed_us: float) -> list[float | None]:
    """Microseconds between each pair of timestamps, or None where the pair cannot be true."""
    spans = [
        (end - start) * tick_ns / 1e3 if start else 0.0
        for start, end in zip(stamps[::2], stamps[1::2], strict=True)
    ]
    return [span if 0 < span <= elapsed_us * 1.1 else None for span in spans]


class Stopwatch:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.clock: Clock = "gpu" if "timestamp-query" in gpu.profile.features else "host"
        if self.clock == "gpu":
            self._queries = gpu.device.create_query_set(type="timestamp", count=2 * MOST_SHOTS)
            self._stamps = gpu.buffer(16 * MOST_SHOTS, "QUERY_RESOLVE|COPY_SRC")
            self._tick_ns = gpu.backend.tick_ns(gpu.device)

    def take(self, shots: Sequence[Shot]) -> list[float | None]:
        """Each shot's microseconds in all, for up to `MOST_SHOTS` shots."""
        return self._by_timestamps(shots) if self.clock == "gpu" else [self._by_host(shot) for shot in shots]

    def _by_timestamps(self, shots: Sequence[Shot]) -> list[float | None]:
        gpu, started = self._gpu, time.perf_counter()
        encoders, held_us = [gpu.encoder()], 0.0
        for number, shot in enumerate(shots):
            if number and (shot.own_submit or (held_us >= _SUBMIT_US and not gpu.software)):
                # A software device would share its cores with the encoding.
                if not gpu.software:
                    gpu.submit(encoders.pop())
                encoders.append(gpu.encoder())
                held_us = 0.0
            stamps = {
                "query_set": self._queries,
                "beginning_of_pass_write_index": 2 * number,
                "end_of_pass_write_index": 2 * number + 1,
            }
            self._set_up(encoders[-1], shot)
            self._encode(encoders[-1], shot, stamps)
            held_us += shot.expected_us
        gpu.submit(*encoders)
        # Some drivers give zeros or old values to a resolve that is submitted with the work.
        gpu.wait()
        elapsed_us = (time.perf_counter() - started) * 1e6
        encoder = gpu.encoder()
        encoder.resolve_query_set(self._queries, 0, 2 * len(shots), self._stamps, 0)
        ticks = np.frombuffer(gpu.read(View(self._stamps, 16 * len(shots)), after=encoder), np.uint64)
        return durations(ticks.tolist(), self._tick_ns, elapsed_us)

    def _by_host(self, shot: Shot) -> float:
        gpu = self._gpu
        before, timed = gpu.encoder(), gpu.encoder()
        self._set_up(before, shot)
        self._encode(timed, shot, None)
        gpu.submit(before)
        gpu.wait()
        started = time.perf_counter()
        gpu.submit(timed)
        gpu.wait()
        return (time.perf_counter() - started) * 1e6

    def _set_up(self, encoder: Any, shot: Shot) -> None:
        for call in shot.lanes:
            call.restore(encoder)
        if shot.before:
            self._gpu.dispatch(encoder, shot.before)

    def _encode(self, encoder: Any, shot: Shot, stamps: Any) -> None:
        dispatches = [dispatch for call in shot.lanes for dispatch in call.dispatches]
        self._gpu.dispatch(encoder, dispatches, shot.calls // len(shot.lanes), stamps)
