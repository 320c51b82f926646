"""Worker processes for ONNX's engines, started on demand and kept until this process ends."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress

from wgfarm_kernels.references.call import Arrays, Call, NoReference, Output

BASE_SECONDS = 60.0
_ELEMENTS_PER_SECOND = 500_000

Worker = subprocess.Popen[bytes]

_places = threading.Semaphore(min(os.cpu_count() or 1, 8))
_idle: list[Worker] = []
_all: set[Worker] = set()


def ask(call: Call, inputs: Arrays | None) -> dict[str, Output]:
    """The call's outputs. With no inputs, only whether an engine accepts the call."""
    seconds = BASE_SECONDS + call.elements / _ELEMENTS_PER_SECOND
    with _places:
        worker = _take()
        assert worker.stdin is not None and worker.stdout is not None
        timer = threading.Timer(seconds, worker.kill)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump((call, inputs), worker.stdin, protocol=5)
            worker.stdin.flush()
            answer: dict[str, Output] | str = pickle.load(worker.stdout)
        except BaseException as error:
            _end(worker)
            if isinstance(error, OSError | EOFError | pickle.UnpicklingError):
                raise NoReference(f"ONNX's engine crashed, or passed its memory or {seconds:.0f} s") from None
            raise
        finally:
            timer.cancel()
        _idle.append(worker)
    if isinstance(answer, str):
        raise NoReference(answer)
    return answer


def _take() -> Worker:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:
            _end(worker)
        return worker
    # -P keeps the current folder, which may be a package's, off the module path.
    command = [sys.executable, "-P", "-m", "wgfarm_kernels.references.worker", str(os.getpid())]
    # In a session of its own, Ctrl-C cannot turn a reference under way into a missing one.
    pipe = subprocess.PIPE
    worker = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, start_new_session=True
    )
    _all.add(worker)
    return worker


def _end(worker: Worker) -> None:
    _all.discard(worker)
    worker.kill()
    with suppress(OSError), worker:  # Closes the pipes and waits.
        pass


def _disown() -> None:
    _idle.clear()
    _all.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown)


@atexit.register
def _end_all() -> None:
    for worker in list(_all):
        worker.kill()
        worker.wait()
