"""One user of a card at a time, across all processes of a host."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock

from wgfarm_kernels.hashing import content_hash

# Not the temporary folder, which differs between users and between jobs.
_FOLDER = Path(os.environ.get("PROGRAMDATA", "C:/ProgramData") if sys.platform == "win32" else "/tmp")
_POLL_S = 0.002


@contextmanager
def card_lock(card: str) -> Iterator[None]:
    """Waits for the card and holds it. The system frees it if the process dies.

    The next in line holds a second lock while it waits, so a process that has just let go of the card
    cannot take it straight back.
    """
    held = _lock(card, "card")
    with _lock(card, "next"):
        held.acquire()
    try:
        yield
    finally:
        held.release()


def _lock(card: str, purpose: str) -> BaseFileLock:
    # In a sticky folder such as /tmp itself, filelock refuses a file that another user made.
    folder = _FOLDER / "wgfarm-locks"
    with suppress(FileExistsError):
        folder.mkdir()
        folder.chmod(0o777)
    path = folder / f"{content_hash(card)[:12]}.{purpose}"
    return FileLock(path, mode=0o666, poll_interval=_POLL_S)
