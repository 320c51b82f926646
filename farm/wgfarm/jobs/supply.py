"""Inputs and references, made on threads ahead of the GPUs and shared by all devices that want them."""

import asyncio
import math
import os
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from wgfarm.jobs.posts import Fleet
from wgfarm_kernels.workload import Workload


class Supplied(NamedTuple):
    """`data` is the fleet's handle; `verified` says that every output has a reference."""

    data: object
    verified: bool


class Supply:
    """Keeps the most recently wanted `keep_bytes`. A device that lags further finds references on disk."""

    def __init__(
        self, fleet: Fleet, keep_bytes: int, cpu: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        self._fleet, self._room, self._cpu = fleet, keep_bytes, cpu
        self._made: OrderedDict[tuple[str, str], tuple[asyncio.Task[Supplied], int]] = OrderedDict()
        # BLAS starts threads of its own. On 16 cores, 16 times 16 made a sweep 1.7 times as long as 4 times 4.
        cores = os.cpu_count() or 1
        threads = math.ceil(math.sqrt(cores))
        self._threads = ThreadPoolExecutor(threads, "supply")
        self._blas = threadpool_limits(cores // threads, "blas")

    async def get(self, workload: Workload) -> Supplied:
        key = (workload.data_key, workload.check_key)
        if key not in self._made:
            self._made[key] = (asyncio.create_task(self._make(workload)), workload.nbytes)
            self._room -= workload.nbytes
        self._made.move_to_end(key)
        task, _ = self._made[key]
        while self._room < 0 and len(self._made) > 1:
            _, (_, size) = self._made.popitem(last=False)
            self._room += size
        return await asyncio.shield(task)

    async def _make(self, workload: Workload) -> Supplied:
        def make() -> Supplied:
            data = workload.prepare()
            return Supplied(self._fleet.share(data), not data.unverified)

        async with self._cpu():
            return await asyncio.get_running_loop().run_in_executor(self._threads, make)

    def close(self) -> None:
        for task, _ in self._made.values():
            task.cancel()
        self._blas.restore_original_limits()
        self._threads.shutdown(wait=False, cancel_futures=True)
