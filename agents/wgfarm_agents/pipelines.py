"""Compiles each distinct shader once, on threads, and keeps the most recently used pipelines."""

import os
import threading
from collections import OrderedDict
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

from wgfarm_agents.gpu import Gpu
from wgfarm_agents.runtimes import DeviceLostError, GpuError
from wgfarm_agents.watchdog import Watchdog
from wgfarm_agents.workers import Workers
from wgfarm_kernels.plan import Access, Pass

_KEPT = 1024
_MAX_THREADS = 16


class Shader(NamedTuple):
    """All that a pipeline depends on."""

    wgsl: str
    accesses: tuple[Access, ...]

    @classmethod
    def of(cls, step: Pass) -> Self:
        return cls(step.wgsl, tuple(binding.access for binding in step.bindings))


class Pipelines:
    def __init__(self, gpu: Gpu, watchdog: Watchdog) -> None:
        self._gpu, self._watchdog = gpu, watchdog
        self._workers = Workers(min(os.cpu_count() or 1, _MAX_THREADS))
        self._lock = threading.Lock()
        self._cache: OrderedDict[Shader, Future[Any]] = OrderedDict()

    def request(self, shader: Shader, timeout_s: float) -> Future[Any]:
        """The future gives a pipeline, or the `GpuError` that says why there is none."""
        with self._lock:
            if shader not in self._cache:
                self._cache[shader] = self._workers.submit(lambda: self._compile(shader, timeout_s))
            self._cache.move_to_end(shader)
            if len(self._cache) > _KEPT:
                self._cache.popitem(last=False)
            return self._cache[shader]

    def _compile(self, shader: Shader, timeout_s: float) -> Any:
        try:
            with self._watchdog.watch(shader, "compilation", timeout_s, compiling=True):
                return self._gpu.compile(*shader)
        except (GpuError, DeviceLostError) as error:
            return error.with_traceback(None)
