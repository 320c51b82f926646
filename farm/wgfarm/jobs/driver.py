"""The process that drives a job. Ray lives only here, so the caller's environment and signals stay its own.

    python -m wgfarm.jobs.driver STORE JOB attached|detached
    python -m wgfarm.jobs.driver STORE survey ADDRESS software|hardware

An attached driver stops when its standard input closes, which is also how it learns that its caller died.
"""

import asyncio
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from wgfarm.cluster.session import connect
from wgfarm.jobs.posts import Fleet, Post
from wgfarm.jobs.runner import Runner
from wgfarm.jobs.spec import JobSpec
from wgfarm.store.database import Store
from wgfarm.store.devices import save_seat
from wgfarm.store.jobs import JobState, begin_work, end_work, load_job
from wgfarm_kernels.errors import WgfarmError


def say(text: str) -> None:
    with suppress(OSError):
        print(text, flush=True)


def drive(store: Store, number: int, attached: bool) -> None:
    stop = threading.Event()
    if attached:
        _stop_when_the_caller_goes(stop)
    with store.read() as db:
        job = load_job(db, number)
    state: JobState
    try:
        spec = JobSpec.of(**job.spec)
        with connect(spec.address, spec.software, say) as fleet:
            # After Ray has set its own handler.
            signal.signal(signal.SIGTERM, lambda *_: stop.set())
            with store.write() as db:
                begin_work(db, job.id)
            state, message = asyncio.run(Runner(store, job, fleet, say).run(stop))
    except WgfarmError as error:
        state, message = "failed", str(error)
    except Exception as error:
        traceback.print_exc()
        state, message = "failed", f"wgfarm itself failed: {error!r}"
    with store.write() as db:
        end_work(db, job.id, state, message)


def _stop_when_the_caller_goes(stop: threading.Event) -> None:
    # On Windows, a pending read of standard input blocks the loading of native libraries.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(pipe, 1)
        stop.set()

    threading.Thread(target=watch, daemon=True).start()


def survey(store: Store, address: str, software: bool) -> None:
    async def all_posts(fleet: Fleet) -> list[Post]:
        posts = fleet.arrivals()
        while fleet.searching:
            await asyncio.sleep(0.02)
            posts += fleet.arrivals()
        return posts

    with connect(address, software, say) as fleet:
        posts = asyncio.run(all_posts(fleet))
    with store.write() as db:
        for post in posts:
            save_seat(db, post.host, post.seat)


def share_interpreter() -> None:
    """Planning holds the interpreter; threads that make data must not wait 5 ms for it after each NumPy call."""
    sys.setswitchinterval(0.0002)


def main(path: str, task: str, *rest: str) -> int:
    share_interpreter()
    try:
        store = Store(Path(path))
        if task == "survey":
            survey(store, rest[0], rest[1] == "software")
        else:
            drive(store, int(task), rest[0] == "attached")
        store.close()
    except WgfarmError as error:
        say(str(error))
        return 2
    return 0


if __name__ == "__main__":
    # A reference that is still being computed must not hold up a job that has been stopped.
    os._exit(main(*sys.argv[1:]))
