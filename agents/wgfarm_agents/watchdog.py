"""Knows what each thread is waiting for, and whose fault it is if that never ends."""

import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import psutil

from wgfarm_agents.protocol import Verdict
from wgfarm_agents.runtimes import DeviceLostError

_now = time.monotonic


@dataclass(frozen=True)
class Fault:
    """The end of an agent. `suspects` has the subject of each activity that may have caused it."""

    verdict: Verdict
    suspects: frozenset[Hashable]


@dataclass(eq=False)
class _Activity:
    subject: Hashable
    what: str
    limit_s: float
    compiling: bool
    began: float
    since: float
    thread: int = field(default_factory=threading.get_native_id)
    cpu_before: float = field(default_factory=time.thread_time)
    company: set[Hashable] = field(default_factory=set)


class Watchdog:
    def __init__(self) -> None:
        self.fault: Fault | None = None
        self._lock = threading.Lock()
        self._running: set[_Activity] = set()

    @contextmanager
    def watch(self, subject: Hashable, what: str, limit_s: float, compiling: bool = False) -> Iterator[None]:
        """`what` completes "… did not end". A `subject` of None is nobody's fault."""
        activity = _Activity(subject, what, limit_s, compiling, _now(), _now())
        with self._lock:
            if self.fault:
                raise DeviceLostError(self.fault.verdict.message)
            for other in self._running:
                other.company.add(subject)
                activity.company.add(other.subject)
            self._running.add(activity)
        try:
            yield
        except DeviceLostError as error:
            # A call follows work that succeeded. A compilation may be the first to find a device long lost.
            suspects = frozenset({None if compiling else subject, *activity.company})
            self.give_up(Fault(Verdict("crash", str(error)), suspects))
            raise
        finally:
            with self._lock:
                self._running.remove(activity)
                # Later compilations may have been waiting for this one, inside the driver.
                for other in self._running:
                    if compiling and other.compiling and other.began >= activity.began:
                        other.since = _now()

    def give_up(self, fault: Fault) -> None:
        with self._lock:
            self.fault = self.fault or fault

    def look(self) -> Fault | None:
        """Gives up once all that has been running for long is overdue: any one may hold up the others."""
        now = _now()
        with self._lock:
            long = [each for each in self._running if now - each.since > each.limit_s / 2]
            overdue = all(now - each.since > each.limit_s for each in long)
        if long and overdue:
            suspects = _busiest_compiler(long) or long
            verdict = Verdict("timeout", f"{suspects[0].what} did not end in {suspects[0].limit_s:g} s")
            self.give_up(Fault(verdict, frozenset(each.subject for each in suspects)))
        return self.fault


def _busiest_compiler(activities: list[_Activity]) -> list[_Activity]:
    """A thread that burns processor time is waiting for nobody."""
    cpu = {thread.id: thread.user_time + thread.system_time for thread in psutil.Process().threads()}
    burnt = {each: cpu.get(each.thread, 0.0) - each.cpu_before for each in activities if each.compiling}
    busy = [each for each, seconds in burnt.items() if seconds > each.limit_s / 10]
    return sorted(busy, key=burnt.__getitem__)[-1:]
