"""Runs batches of plans on one device."""

import time
from collections.abc import Collection, Hashable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from wgfarm_agents.gpu import Gpu
from wgfarm_agents.locks import card_lock
from wgfarm_agents.measure import Entrant, Measurement, UselessClockError
from wgfarm_agents.pipelines import Pipelines, Shader
from wgfarm_agents.protocol import FAILURES, Batch, Report, Seat, Timing, Verdict
from wgfarm_agents.runtimes import DeviceLostError, GpuError, OverLimitError
from wgfarm_agents.sentinel import Sentinel
from wgfarm_agents.stopwatch import Stopwatch
from wgfarm_agents.verify import Trial, Verifier
from wgfarm_agents.watchdog import Fault, Watchdog
from wgfarm_agents.workers import Workers
from wgfarm_agents.workspace import Workspace
from wgfarm_kernels.casedata import CaseData
from wgfarm_kernels.plan import Plan

_LOOK_EVERY_S = 0.05


@dataclass(eq=False)
class _Job:
    """A batch on its way. The card's thread writes the results; the caller's may read them at any time."""

    batch: Batch
    data: CaseData
    pipelines: dict[Shader, Future[Any]] = field(default_factory=dict)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    timings: dict[str, Timing] = field(default_factory=dict)
    taken: float = 0.0
    released: float = 0.0
    sampling_s: float = 0.0

    def report(self, fault: Fault | None) -> Report:
        verdicts = dict(self.verdicts)
        for plan in self.batch.plans if fault else ():
            # Only if nothing else can be at fault.
            if fault and fault.suspects <= {(id(self), plan.hash), *map(Shader.of, plan.passes)}:
                verdicts[plan.hash] = fault.verdict
        held = (self.taken, self.released or time.time()) if self.taken else (0.0, 0.0)
        return Report(verdicts, dict(self.timings), fault is not None, held, self.sampling_s)


class Agent:
    """One in a process, which must have started with `seat.env`.

    One thread uses the card and others compile. Callers only wait and watch, so they can return
    when one of those threads never will.
    """

    def __init__(self, seat: Seat) -> None:
        self._card = seat.card
        self._watchdog = Watchdog()
        self._gpu = Gpu(seat, self._watchdog)
        self._pipelines = Pipelines(self._gpu, self._watchdog)
        self._stopwatch = Stopwatch(self._gpu)
        self._sentinel = Sentinel(self._gpu, self._stopwatch)
        self._card_thread = Workers(1)
        self._case_key = ""
        self._case_buffers: dict[Hashable, Any] = {}
        self._rehearsed = False

    def run(self, batch: Batch, data: CaseData) -> Report:
        """Verifies, and times if asked. While one call has the card, another's shaders compile."""
        job = _Job(batch, data)
        # Compiling would disturb a measurement that is made on, or with, the host's cores.
        if not self._gpu.software and self._stopwatch.clock == "gpu":
            self._compile(job)
        if self._watchdog.fault is None:
            turn = self._card_thread.submit(partial(self._take_turn, job))
            if self._outlast([turn]):
                turn.result()
        return job.report(self._watchdog.fault)

    def _outlast(self, futures: Collection[Future[Any]]) -> bool:
        """Whether they all ended before the agent was spent."""
        while wait(futures, _LOOK_EVERY_S).not_done:
            if self._watchdog.look():
                return False
        return True

    def _compile(self, job: _Job) -> None:
        for shader in dict.fromkeys(Shader.of(step) for plan in job.batch.plans for step in plan.passes):
            if shader not in job.pipelines:
                job.pipelines[shader] = self._pipelines.request(shader, job.batch.timeout_s)
        self._outlast(job.pipelines.values())

    def _take_turn(self, job: _Job) -> None:
        with card_lock(self._card):
            job.taken = time.time()
            try:
                self._compile(job)
                with self._gpu.chore():
                    if job.data.key != self._case_key:
                        self._case_key, self._case_buffers = job.data.key, {}
                    self._gpu.settle()
                pipelines = {shader: future.result() for shader, future in job.pipelines.items()}
                space = Workspace(self._gpu, job.data, self._case_buffers, pipelines)
                entrants = self._verify(job, space, pipelines)
                if job.batch.timed and entrants:
                    self._time(job, space, entrants)
            except (DeviceLostError, GpuError) as error:
                # A device that refuses our own work is as good as lost.
                self._watchdog.give_up(Fault(Verdict("crash", str(error)), frozenset({None})))
            finally:
                job.released = time.time()

    def _verify(self, job: _Job, space: Workspace, pipelines: dict[Shader, Any]) -> dict[str, Entrant]:
        """Gives each plan its verdict, and returns those that can be timed."""
        verifier = Verifier(space)
        trials: dict[str, Trial] = {}
        # The largest first, so that the others fit into its intermediates.
        for plan in sorted(job.batch.plans, key=lambda plan: -sum(buffer.size for buffer in plan.buffers)):
            if refusal := _compile_failure(plan, pipelines) or verifier.misfit(plan):
                job.verdicts[plan.hash] = refusal
                continue
            try:
                with self._gpu.chore():
                    trials[plan.hash] = verifier.prepare(plan)
            except GpuError as error:
                job.verdicts[plan.hash] = _refusal(error)
        with self._gpu.chore():
            if trials and not self._rehearsed:
                verifier.rehearse(next(iter(trials.values())))
                self._rehearsed = True
            self._gpu.settle()
        entrants = {}
        for plan in (plan for plan in job.batch.plans if plan.hash in trials):
            watch = partial(self._watchdog.watch, (id(job), plan.hash), limit_s=job.batch.timeout_s)
            try:
                checked = verifier.check(trials[plan.hash], watch)
            except GpuError as error:
                job.verdicts[plan.hash] = _refusal(error)
                continue
            job.verdicts[plan.hash] = self._with_driver_doubt(checked.verdict)
            if plan.passes and checked.verdict.status not in FAILURES:
                entrants[plan.hash] = Entrant(plan, checked.zeroed, checked.seconds * 1e6)
        return entrants

    def _time(self, job: _Job, space: Workspace, entrants: dict[str, Entrant]) -> None:
        def watch(keys: Collection[str], expected_s: float) -> AbstractContextManager[None]:
            subject = (id(job), *set(keys)) if len(set(keys)) == 1 else None
            return self._watchdog.watch(subject, "a timed call", job.batch.timeout_s + 10 * expected_s)

        measurement = Measurement(space, self._stopwatch, self._sentinel, job.batch.method, watch)
        try:
            job.timings = measurement.run(entrants, job.batch.favourites)
        except UselessClockError:
            self._stopwatch.clock = "host"
            self._sentinel = Sentinel(self._gpu, self._stopwatch)
            self._time(job, space, entrants)
        except OverLimitError as error:
            job.verdicts.update(dict.fromkeys(entrants, _refusal(error)))
        job.sampling_s += measurement.sampling_s

    def _with_driver_doubt(self, verdict: Verdict) -> Verdict:
        if verdict.differences and self._gpu.software and self._loop_limit:
            doubt = (
                f"this driver ends a shader's loops after {self._loop_limit:,} iterations, which may be why"
            )
            return replace(verdict, message=f"{verdict.message} ({doubt})")
        return verdict

    @cached_property
    def _loop_limit(self) -> int | None:
        with self._gpu.chore():
            return self._sentinel.loop_limit()


def _compile_failure(plan: Plan, pipelines: dict[Shader, Any]) -> Verdict | None:
    errors = (pipelines[Shader.of(step)] for step in plan.passes)
    return next((_refusal(error) for error in errors if isinstance(error, GpuError)), None)


def _refusal(error: GpuError) -> Verdict:
    return Verdict("skipped" if isinstance(error, OverLimitError) else "compile_error", str(error))
