"""A fleet that answers from a rule instead of a GPU, to drive the real runner and store into rare corners."""

import asyncio
import threading
import time
import zlib

from wgfarm.jobs import control, request
from wgfarm.jobs.posts import HostLeft
from wgfarm.jobs.runner import Runner
from wgfarm.store.jobs import begin_work, end_work
from wgfarm_agents.protocol import Device, Estimate, Report, Seat, Timing, Verdict
from wgfarm_kernels.profile import Profile


def device(adapter="Replay", vendor="nvidia", driver="1", runtime="dawn", **profile):
    info = {"vendor": vendor, "architecture": "", "isFallbackAdapter": False}
    return Device(adapter, runtime, "Vulkan", driver, "1", (), False, Profile(adapter_info=info, **profile))


def narrow(median):
    return Estimate(median, median / 1.005, median * 1.005)


def planted_rule(plan):
    """Microseconds, or a verdict, by what the planted package's shader does."""
    wgsl = plan.passes[0].wgsl
    if "1024u" in wgsl:
        return Verdict("wrong", "skips work")
    return (100.0 if "waste" in wgsl else 10.0) * (1 + zlib.crc32(wgsl.encode()) % 100 / 10_000)


def answer(batch, rule, sentinel=5.0):
    verdicts, timings = {}, {}
    for plan in batch.plans:
        outcome = rule(plan)
        verdicts[plan.hash] = outcome if isinstance(outcome, Verdict) else Verdict("pass")
        if batch.timed and not isinstance(outcome, Verdict):
            timings[plan.hash] = Timing((outcome,) * 9, narrow(outcome), 8, "gpu", narrow(sentinel))
    return verdicts, timings


class ReplayPost:
    local = False

    def __init__(self, on=None, host="host", rule=planted_rule, seconds=0.0, sentinel=5.0, leaves_after=None):
        self.host, self.seat = host, Seat(on or device(), "card", 0)
        self.rule, self.seconds, self.sentinel, self.leaves_after = rule, seconds, sentinel, leaves_after
        self.batches, self.answered = [], 0

    async def open(self):
        if self.leaves_after is not None and len(self.batches) >= self.leaves_after:
            raise HostLeft("its host left the farm")

    async def run(self, batch, data):
        self.batches.append(batch)
        began = time.time()
        await asyncio.sleep(self.seconds)
        self.answered += 1
        return Report(*answer(batch, self.rule, self.sentinel), held=(began, time.time()))

    def close(self):
        pass

    @property
    def measured(self):
        return [plan.hash for batch in self.batches for plan in batch.plans]


class ReplayFleet:
    """`late` posts arrive once `when()` holds."""

    searching = False

    def __init__(self, posts, late=(), when=lambda: True):
        self._waiting, self._late, self._when = list(posts), list(late), when

    def arrivals(self):
        found, self._waiting = self._waiting, []
        if self._when():
            found, self._late = found + self._late, []
        return found

    def share(self, data):
        return data


def drive(store, job, fleet):
    """Does in this process what a job's driver does."""
    with store.write() as db:
        begin_work(db, job.id)
    ending = asyncio.run(Runner(store, job, fleet, print).run(threading.Event()))
    with store.write() as db:
        end_work(db, job.id, *ending)
    return control.status(store, job.number)


def run(store, package, *posts, fleet=None, **options):
    packages, spec = request.prepare(
        store, package if isinstance(package, list) else [package], print, **options
    )
    return drive(store, control.create(store, packages, spec), fleet or ReplayFleet(posts))
