"""Getting a verdict for every plan of a batch, although some of them hang or kill the worker."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

from wgfarm.jobs.posts import BATCHES_AT_ONCE, Post, PostLost, WorkerDied
from wgfarm_agents.protocol import Batch, Report, Verdict

# A plan is blamed for a death only when it causes this many while running alone, since a worker can also
# be killed from outside.
DEATHS_TO_BLAME = 2
UNEXPLAINED_DEATHS = 3


class Supervisor:
    """Runs batches on one post."""

    def __init__(self, post: Post) -> None:
        self.post = post
        self.width = 1 if post.seat.device.software else BATCHES_AT_ONCE
        self._slots = asyncio.Semaphore(self.width)
        self._turn = asyncio.Lock()

    async def measure(self, batch: Batch, data: object, keep: Callable[[Report], None]) -> None:
        """Hands `keep` each report as soon as it is final. Raises `PostLost`."""
        unexplained = 0
        while batch.plans:
            report = await self._call(batch, data, slots=1)
            if self.width > 1 and not _is_final(report):
                # Another batch may have been the cause.
                report = await self._call(batch, data, slots=self.width)
            if report and not report.spent:
                keep(report)
                return
            culprits = _fatal(report) or await self._isolate(
                batch, data, timed=batch.timed and unexplained > 0
            )
            if culprits:
                keep(Report(culprits, {}))
                batch = replace(batch, plans=tuple(p for p in batch.plans if p.hash not in culprits))
            elif (unexplained := unexplained + 1) == UNEXPLAINED_DEATHS:
                raise PostLost(f"its worker died {unexplained} times on one case, and no kernel was to blame")

    async def _isolate(self, batch: Batch, data: object, timed: bool) -> dict[str, Verdict]:
        culprits = {}
        for plan in batch.plans:
            for _ in range(DEATHS_TO_BLAME):
                report = await self._call(replace(batch, plans=(plan,), timed=timed), data, slots=self.width)
                if _is_final(report):
                    culprits.update(_fatal(report))
                    break
            else:
                if not _is_final(await self._call(replace(batch, plans=()), data, slots=self.width)):
                    raise PostLost("its worker dies even with no kernel to run")
                message = f"the worker died or lost its device {DEATHS_TO_BLAME} times with only this to run"
                culprits[plan.hash] = Verdict("crash", message)
        return culprits

    async def _call(self, batch: Batch, data: object, slots: int) -> Report | None:
        async with self._holding(slots):
            await self.post.open()
            try:
                report = await self.post.run(batch, data)
            except WorkerDied:
                report = None
            if report is None or report.spent:
                # At once: a spent worker still holds the card, and a host that left is no kernel's fault.
                await self.post.open()
            return report

    @asynccontextmanager
    async def _holding(self, slots: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            async with self._turn:
                for _ in range(slots):
                    await held.enter_async_context(self._slots)
            yield


def _is_final(report: Report | None) -> bool:
    return report is not None and (not report.spent or bool(_fatal(report)))


def _fatal(report: Report | None) -> dict[str, Verdict]:
    verdicts = report.verdicts if report else {}
    return {plan: verdict for plan, verdict in verdicts.items() if verdict.status in ("timeout", "crash")}
