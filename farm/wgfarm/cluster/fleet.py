"""The farm's hosts and agents, as Ray places and restarts them."""

import asyncio
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from importlib.metadata import version
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from wgfarm.cluster.settings import PYTHON_VARIABLE
from wgfarm.jobs.posts import BATCHES_AT_ONCE, BatchFailed, HostLeft, Post, PostLost, WorkerDied
from wgfarm_agents.actor import AgentActor, Survey, survey_host
from wgfarm_agents.protocol import Batch, Report, Seat
from wgfarm_kernels.casedata import CaseData
from wgfarm_kernels.errors import WgfarmError

Node = dict[str, Any]

LOOK_EVERY_S = 1.0
# How long an agent may take to come up. It outlasts the time that Ray takes to give a silent host up.
OPEN_WITHIN_S = 120.0
RETRY_S = 0.1
# A host may have to fetch the software driver first.
SURVEY_WITHIN_S = 300.0


def _live_nodes() -> dict[str, Node]:
    nodes: list[Node] = ray.nodes()  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node for node in nodes if node["Alive"]}


def _on(node: Node, variables: Mapping[str, str]) -> dict[str, Any]:
    """Ray's options for a worker on that node."""
    environment: dict[str, Any] = {"env_vars": dict(variables)} if variables else {}
    if "wgfarm" in node["Labels"] and sys.platform != "win32":
        # Ray puts Python's path into a shell command unquoted, so a space in it stops every worker.
        environment["py_executable"] = f'"${PYTHON_VARIABLE}"'
    placement = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    return {"num_cpus": 0, "scheduling_strategy": placement, "runtime_env": environment}


def _cause(error: Exception) -> str:
    return str(error.cause) if isinstance(error, RayTaskError) else str(error).strip().partition("\n")[0]


class RayPost:
    """The actor starts when it is first needed, so that a job with nothing to measure starts none."""

    def __init__(self, node: Node, host: str, seat: Seat, local: bool) -> None:
        self.host, self.seat, self.local = host, seat, local
        self._node = node
        self._actor: Any = None
        self._sound = self._closed = False

    async def open(self) -> None:
        deadline = time.monotonic() + OPEN_WITHIN_S
        while not self._sound:
            try:
                await asyncio.wait_for(self._handle().open.remote(), deadline - time.monotonic())
                self._sound = True
            except RayTaskError as error:
                raise PostLost(f"its device cannot be opened: {_cause(error)}") from error
            except TimeoutError as error:
                raise PostLost(f"its worker did not come up within {OPEN_WITHIN_S:.0f} s") from error
            except RayError as error:
                if self._node["NodeID"] not in _live_nodes():
                    raise HostLeft("its host left the farm") from error
                await asyncio.sleep(RETRY_S)

    async def run(self, batch: Batch, data: object) -> Report:
        try:
            report: Report = await self._handle().run.remote(batch, data)
        except RayTaskError as error:
            if isinstance(error.cause, WgfarmError):
                raise PostLost(str(error.cause)) from error
            raise BatchFailed(f"the agent failed: {error.cause!r}") from error
        except RayError as error:
            self._sound = False
            raise WorkerDied from error
        self._sound &= not report.spent
        return report

    def close(self) -> None:
        self._closed = True
        if self._actor is not None:
            ray.kill(self._actor)

    def _handle(self) -> Any:
        if self._closed:
            raise PostLost("it was closed")
        if self._actor is None:
            options = _on(self._node, self.seat.env) | {
                "max_restarts": -1,
                "max_concurrency": BATCHES_AT_ONCE + 1,
            }
            self._actor = ray.remote(AgentActor).options(**options).remote(self.seat)
        return self._actor


class RayFleet:
    """With `own_seats`, the cluster is this host alone, and those are its seats.

    Otherwise each host is surveyed by a task, but for this one if its `own_survey` is under way.
    """

    def __init__(
        self,
        software: bool,
        say: Callable[[str], None],
        own_seats: list[Seat] | None = None,
        own_survey: Future[Survey] | None = None,
    ) -> None:
        self._software, self._say, self._own_survey = software, say, own_survey
        self._found: list[Post] = []
        self._surveys: dict[str, asyncio.Task[None]] = {}
        self._next_look = 0.0
        if own_seats is not None:
            (node,) = _live_nodes().values()
            self._found = [RayPost(node, socket.gethostname(), seat, local=True) for seat in own_seats]
            self._next_look = float("inf")

    def arrivals(self) -> list[Post]:
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_S
            for key, node in _live_nodes().items():
                if key not in self._surveys:
                    self._surveys[key] = asyncio.create_task(self._survey(node))
        found, self._found = self._found, []
        return found

    @property
    def searching(self) -> bool:
        return bool(self._found) or not all(survey.done() for survey in self._surveys.values())

    def share(self, data: CaseData) -> object:
        return ray.put(data)

    async def _survey(self, node: Node) -> None:
        key, name = node["NodeID"], node["NodeManagerHostname"]
        # This host has one name, in a farm and alone.
        own = key == ray.get_runtime_context().get_node_id()
        host = name if own else f"{name}@{node['NodeManagerAddress']}"
        try:
            answer: Awaitable[Survey]
            if own and self._own_survey:
                answer = asyncio.wrap_future(self._own_survey)
            else:
                answer = ray.remote(survey_host).options(**_on(node, {})).remote(self._software)
            theirs, seats, notes = await asyncio.wait_for(answer, SURVEY_WITHIN_S)
        except (RayError, WgfarmError, TimeoutError) as error:
            self._say(f"{host} is left out: {_cause(error) or 'no answer'}")
            return
        for note in notes:
            self._say(f"{host}: {note}")
        if theirs == version("wgfarm"):
            self._found += [RayPost(node, host, seat, local=name == socket.gethostname()) for seat in seats]
        else:
            self._say(f"{host} is left out: it has wgfarm {theirs}, and this host has {version('wgfarm')}")
