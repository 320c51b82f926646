"""What a job needs of the farm. `wgfarm.cluster` supplies it through Ray."""

from typing import Protocol

from wgfarm_agents.protocol import Batch, Report, Seat
from wgfarm_kernels.casedata import CaseData

# The batches that a GPU's agent holds at once, so that some compile while one is measured.
BATCHES_AT_ONCE = 6


class WorkerDied(Exception):
    """The agent's process ended during a call, for a cause that may or may not lie in the batch."""


class BatchFailed(Exception):
    """The agent raised an error on this batch, and is otherwise well."""


class PostLost(Exception):
    """The post can do no more in this job. The text says why."""


class HostLeft(PostLost):
    pass


class Post(Protocol):
    """An agent on one seat of one host. `local` says that it shares this machine's processor."""

    host: str
    seat: Seat
    local: bool

    async def open(self) -> None:
        """Returns once a sound agent is up, replacing a dead or spent one. Raises `PostLost`."""

    async def run(self, batch: Batch, data: object) -> Report:
        """`data` comes from `Fleet.share`. Raises `WorkerDied` or `BatchFailed`."""

    def close(self) -> None: ...


class Fleet(Protocol):
    def arrivals(self) -> list[Post]:
        """The posts found since the last call. Never waits."""

    @property
    def searching(self) -> bool:
        """Whether some host has still to say what it has."""

    def share(self, data: CaseData) -> object:
        """A handle by which any post can read the data."""
