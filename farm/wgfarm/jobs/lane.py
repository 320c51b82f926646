"""One device's share of a job: its posts, and how far preparation may run ahead of them."""

import asyncio
import os
from collections.abc import Callable

from wgfarm.jobs.recovery import Supervisor
from wgfarm_agents.protocol import Device

CASES_AHEAD = 2 * (os.cpu_count() or 1)


class Lane:
    """Identical devices share a lane. A case borrows one post for all its batches, so it stays on one card."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.posts: list[Supervisor] = []
        self.task: asyncio.Task[None] | None = None
        self._free: asyncio.Queue[Supervisor] = asyncio.Queue()
        self._admitted = self._bytes = 0
        self._released = asyncio.Event()

    def add(self, supervisor: Supervisor) -> None:
        self.posts.append(supervisor)
        for _ in range(supervisor.width):
            self._free.put_nowait(supervisor)
        self._released.set()

    async def borrow(self) -> Supervisor:
        while (supervisor := await self._free.get()) not in self.posts:
            pass
        return supervisor

    def give_back(self, supervisor: Supervisor) -> None:
        self._free.put_nowait(supervisor)

    async def admit(self, size: int, memory: Callable[[], int]) -> None:
        """Waits until there is room for one more case of `size` bytes. There is always room for one."""
        while self._admitted and (
            self._admitted >= CASES_AHEAD + sum(post.width for post in self.posts)
            or self._bytes + size > memory()
        ):
            self._released.clear()
            await self._released.wait()
        self._admitted += 1
        self._bytes += size

    def release(self, size: int) -> None:
        self._admitted -= 1
        self._bytes -= size
        self._released.set()
