import threading
import time
from contextlib import ExitStack, contextmanager

import pytest

from wgfarm_agents import watchdog as module
from wgfarm_agents.runtimes import DeviceLostError
from wgfarm_agents.watchdog import Watchdog


@pytest.fixture
def later(monkeypatch):
    """Moves the watchdog's clock on."""
    now = [0.0]
    monkeypatch.setattr(module, "_now", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def compiling(dog, subject):
    return dog.watch(subject, "compilation", 1, compiling=True)


@contextmanager
def burning(dog, subject):
    """A compilation on another thread, which has used the processor."""
    burnt, done = threading.Event(), threading.Event()

    def work():
        with compiling(dog, subject):
            while time.thread_time() < 0.2:
                pass
            burnt.set()
            done.wait()

    thread = threading.Thread(target=work)
    thread.start()
    burnt.wait()
    yield
    done.set()
    thread.join()


def test_a_call_is_blamed_only_once_it_is_overdue(later):
    dog = Watchdog()
    with dog.watch("plan", "a call", 10):
        later(9)
        assert dog.look() is None
        later(2)
        assert dog.look().suspects == {"plan"}
    assert dog.fault.verdict.message == "a call did not end in 10 s"


def test_time_behind_an_earlier_compilation_does_not_count(later):
    dog = Watchdog()
    with ExitStack() as second:
        with compiling(dog, "first"):
            later(0.1)
            second.enter_context(compiling(dog, "second"))
            later(0.8)
        later(0.9)
        assert dog.look() is None


def test_later_compilations_do_not_keep_a_stuck_one_alive(later):
    dog = Watchdog()
    with compiling(dog, "stuck"):
        for number in range(11):
            later(0.1)
            with compiling(dog, number):
                pass
        assert dog.look().suspects == {"stuck"}


def test_of_two_that_wait_neither_is_certainly_at_fault(later):
    dog = Watchdog()
    with compiling(dog, "shader"), dog.watch("plan", "a call", 1):
        later(2)
        assert dog.look().suspects == {"shader", "plan"}


def test_a_compiler_that_works_is_blamed_before_those_that_wait_for_it(later):
    dog = Watchdog()
    with dog.watch("plan", "a call", 1), compiling(dog, "waits"), burning(dog, "works"):
        later(2)
        assert dog.look().suspects == {"works"}


def test_a_lost_device_casts_doubt_on_all_that_ran_meanwhile():
    dog = Watchdog()
    with pytest.raises(DeviceLostError), dog.watch("plan", "a call", 1):
        with compiling(dog, "shader"):
            pass
        raise DeviceLostError("reset")
    assert (dog.fault.verdict.status, dog.fault.suspects) == ("crash", {"plan", "shader"})
    with pytest.raises(DeviceLostError), dog.watch("next", "a call", 1):
        pytest.fail("work began on a lost device")
