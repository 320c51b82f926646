"""Seeing a job through: each device works down its own list, and every result is stored as it arrives."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

import psutil

from wgfarm.jobs.agenda import Agenda, Item
from wgfarm.jobs.filing import file_sheet
from wgfarm.jobs.lane import Lane
from wgfarm.jobs.posts import BatchFailed, Fleet, HostLeft, Post, PostLost
from wgfarm.jobs.recovery import Supervisor
from wgfarm.jobs.sheet import Sheet
from wgfarm.jobs.spec import JobSpec, device_matches
from wgfarm.jobs.supply import Supply
from wgfarm.store.database import Store
from wgfarm.store.devices import SeatState, load_devices, save_seat
from wgfarm.store.jobs import BUDGET_SPENT, JobState, StoredJob, load_job
from wgfarm.store.ledger import save_report
from wgfarm.store.schema import devices
from wgfarm.store.units import count_pending, open_units, overrule, reopen_units
from wgfarm_agents.protocol import Report
from wgfarm_kernels.errors import PackageError, WgfarmError

if TYPE_CHECKING:
    from wgfarm.jobs.exploring import Explorer

TICK_S = 0.2


class Runner:
    def __init__(self, store: Store, job: StoredJob, fleet: Fleet, say: Callable[[str], None]) -> None:
        self._store, self._job, self._fleet, self._say = store, job, fleet, say
        self._spec = JobSpec.of(**job.spec)
        with store.read() as db:
            self._agenda = Agenda.load(db, self._spec)
            self._explorer: Explorer | None = None
            if self._spec.explore:
                from wgfarm.jobs import exploring  # It loads SciPy.

                self._explorer = exploring.Explorer(db, self._agenda, job.id)
        self._lanes: dict[str, Lane] = {}
        self._passed_over: list[str] = []
        self._losses: list[str] = []
        self._memory = psutil.virtual_memory().total // 8
        self._supply = Supply(fleet, self._memory // 2, self._cpu)
        self._processor: asyncio.Lock | None = None

    async def run(self, stop: threading.Event) -> tuple[JobState, str]:
        """Works until all is done, nothing more can be, or it is told to stop. Returns the job's new state."""
        deadline = time.monotonic() + (self._spec.budget or float("inf"))
        try:
            ending = await self._watch(stop, deadline)
            if ending is None and self._explorer:
                self._start_last_round(self._explorer)
                ending = await self._watch(stop, deadline)
        finally:
            await self._stop_lanes()
            self._supply.close()
        return ending or self._conclude()

    def _conclude(self) -> tuple[JobState, str]:
        found = [lane.device.name for lane in self._lanes.values()]
        globs = self._spec.devices
        lacking = [f"no device matches {g}" for g in globs if not any(device_matches(n, [g]) for n in found)]
        if not found:
            others = "; ".join(self._passed_over) or "none"
            raise WgfarmError(f"{'; '.join(lacking) or 'the farm has no device'}. Found: {others}")
        absent = {request.device for request in self._spec.requests or ()} - self._lanes.keys()
        with self._store.read() as db:
            lacking += [f"{d.name} is not here" for d in load_devices(db, devices.c.id.in_(absent))]
            lacking += [f"{n} cases wait for {name}" for name, n in count_pending(db, self._job.id).items()]
        return ("incomplete", "; ".join([*lacking, *self._losses])) if lacking else ("done", "")

    async def _watch(self, stop: threading.Event, deadline: float) -> tuple[JobState, str] | None:
        while True:
            for post in self._fleet.arrivals():
                self._welcome(post)
            for lane in self._lanes.values():
                if lane.task and lane.task.done():
                    lane.task.result()
            busy = [
                lane.task
                for lane in self._lanes.values()
                if lane.task and not lane.task.done() and lane.posts
            ]
            if not busy and not self._fleet.searching:
                return None
            if stop.is_set():
                return "interrupted", ""
            if time.monotonic() > deadline:
                return "incomplete", BUDGET_SPENT
            with self._store.read() as db:
                if load_job(db, self._job.number).state == "cancelling":
                    return "cancelled", ""
            await (asyncio.wait(busy, timeout=TICK_S) if busy else asyncio.sleep(TICK_S / 10))

    def _welcome(self, post: Post) -> None:
        device = post.seat.device
        if not device_matches(device.name, self._spec.devices):
            self._passed_over.append(device.name)
            with self._store.write() as db:
                save_seat(db, post.host, post.seat)
            return
        if device.software and post.local:
            self._processor = self._processor or asyncio.Lock()
        self._mark(post, "busy")
        lane = self._lanes.setdefault(device.key, Lane(device))
        lane.add(Supervisor(post))
        lane.task = lane.task or asyncio.create_task(self._work(lane))

    def _start_last_round(self, explorer: "Explorer") -> None:
        """Every device measures every case's winners, so that the recommender has a whole table."""
        self._explorer = None
        with self._store.write() as db:
            self._agenda.finalists = explorer.finalists(db)
            for key, lane in self._lanes.items():
                if lane.task and lane.task.done():
                    reopen_units(db, self._job.id, key)
                    lane.task = asyncio.create_task(self._work(lane))

    async def _stop_lanes(self) -> None:
        tasks = [lane.task for lane in self._lanes.values() if lane.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for lane in self._lanes.values():
            for supervisor in lane.posts:
                supervisor.post.close()

    def _cpu(self) -> AbstractAsyncContextManager[None]:
        """Held for all heavy work here, once a software device times its kernels on this processor."""
        return self._processor or nullcontext()

    def _mark(self, post: Post, state: SeatState, reason: str = "") -> None:
        with self._store.write() as db:
            save_seat(db, post.host, post.seat, state, self._job.id, reason)

    async def _work(self, lane: Lane) -> None:
        key = lane.device.key
        with self._store.write() as db:
            pending = open_units(db, self._job.id, key, (item.unit for item in self._agenda.items(key)))
        try:
            async with asyncio.TaskGroup() as group:
                for item in self._agenda.items(key):
                    if item.unit in pending:
                        await self._begin(lane, item, pending[item.unit], group)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        for supervisor in lane.posts:
            self._mark(supervisor.post, "idle")

    async def _begin(self, lane: Lane, item: Item, unit_id: str, group: asyncio.TaskGroup) -> None:
        await asyncio.sleep(0)
        async with self._cpu():
            with self._store.read() as db:
                sheet = Sheet(db, self._agenda, item, lane.device, self._job.id)
            if not (self._has_work(sheet) or sheet.unverified()):
                self._file(sheet, unit_id)
                return
        size = item.subject.workload(item.case).nbytes
        await lane.admit(size, lambda: self._memory // min(len(self._lanes), 4))
        group.create_task(self._settle(lane, sheet, unit_id)).add_done_callback(lambda _: lane.release(size))

    def _has_work(self, sheet: Sheet) -> bool:
        return bool(sheet.due() or (self._explorer and self._explorer.takes(sheet)))

    async def _settle(self, lane: Lane, sheet: Sheet, unit_id: str) -> None:
        try:
            data, verified = await self._supply.get(sheet.item.subject.workload(sheet.item.case))
        except PackageError as error:
            sheet.give_up(str(error))
        else:
            if verified:
                # A reference can be lost for a time, to a lack of memory for one.
                sheet.ledger.forget(sheet.unverified())
            try:
                while self._has_work(sheet) and not await self._try_a_post(lane, sheet, data):
                    pass
            except asyncio.CancelledError:
                self._file(sheet, unit_id, finished=False)
                raise
        self._file(sheet, unit_id)

    async def _try_a_post(self, lane: Lane, sheet: Sheet, data: object) -> bool:
        supervisor = await lane.borrow()
        post = supervisor.post

        async def measure(plans: Iterable[str]) -> None:
            batch = sheet.batch(plans)
            workload = sheet.item.subject.workload(sheet.item.case)

            def keep(report: Report) -> None:
                with self._store.write() as db:
                    records = save_report(db, self._job.id, post.host, post.seat, workload, batch, report)
                    if sheet.note(records):
                        overrule(db)

            async with self._cpu() if batch.timed and post.local and lane.device.software else nullcontext():
                await supervisor.measure(batch, data, keep)

        try:
            if due := sheet.due():
                await measure(due + sheet.rivals())
            if self._explorer and self._explorer.takes(sheet):
                await self._explorer.search(sheet, measure, self._cpu)
            if due := sheet.due():
                # The sentinel shows another state than for the older times, so none of those can stand.
                await measure(due + sheet.rivals(len(sheet.roster.plans)))
        except BatchFailed as error:
            sheet.give_up(str(error))
        except PostLost as lost:
            self._drop(lane, supervisor, lost)
            return False
        lane.give_back(supervisor)
        return True

    def _drop(self, lane: Lane, supervisor: Supervisor, lost: PostLost) -> None:
        if supervisor in lane.posts:
            post = supervisor.post
            state: SeatState = "left" if isinstance(lost, HostLeft) else "set aside"
            lane.posts.remove(supervisor)
            post.close()
            self._mark(post, state, str(lost))
            self._losses.append(f"{lane.device.name} on {post.host}: {state}, because {lost}")
            self._say(self._losses[-1])

    def _file(self, sheet: Sheet, unit_id: str, finished: bool = True) -> None:
        with self._store.write() as db:
            file_sheet(db, sheet, unit_id, self._job.id, finished=finished)
