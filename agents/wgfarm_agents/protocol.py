"""What an executor is given and what it answers. All of it is plain data."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Literal, Self

from wgfarm_kernels.hashing import content_hash
from wgfarm_kernels.plan import Plan
from wgfarm_kernels.profile import Profile

Runtime = Literal["wgpu", "dawn"]
Status = Literal["pass", "wrong", "compile_error", "crash", "timeout", "skipped", "unverified"]
Clock = Literal["gpu", "host"]

FAILURES: frozenset[Status] = frozenset({"wrong", "compile_error", "crash", "timeout"})
CPU_CARD = "cpu"


@dataclass(frozen=True)
class Device:
    """One kind of adapter through one runtime and backend. Identical cards, on any host, share a device."""

    adapter: str
    runtime: Runtime
    backend: str
    driver: str
    runtime_version: str
    toggles: tuple[str, ...]
    software: bool
    profile: Profile

    def to_json(self) -> dict[str, Any]:
        plain = {f.name: getattr(self, f.name) for f in fields(self)}
        return plain | {"toggles": list(self.toggles), "profile": self.profile.to_json()}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        rich = {"toggles": tuple(data["toggles"]), "profile": Profile.from_json(data["profile"])}
        return cls(**{**data, **rich})

    @cached_property
    def key(self) -> str:
        return content_hash(self.to_json())

    @cached_property
    def name(self) -> str:
        """What reports show and `--device` matches."""
        kind = ", software" if self.software else ""
        return f"{self.adapter} ({self.runtime}{kind}) {self.key[:6]}"


@dataclass(frozen=True)
class Seat:
    """A device on one card of one host, and how a new process there opens it.

    `card` is the same for all devices of one physical GPU, and `CPU_CARD` for all software ones.
    `index` is the adapter's position in its runtime's list, in a process that started with `env`.
    """

    device: Device
    card: str
    index: int
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Method:
    """How calls are timed. `calls` is the number in one sample; 0 means as many as a steady reading needs."""

    cache: Literal["warm", "cold"] = "warm"
    calls: int = 0

    @property
    def key(self) -> str:
        return f"{self.cache}/{self.calls or 'auto'}"


@dataclass(frozen=True)
class Batch:
    """Distinct plans of one case. Each is verified; if `timed`, those that did not fail are then timed.

    Where nothing independent is known of an output, the first plan that runs sets the standard.
    `favourites` are hashes of plans to measure as closely as the finalists, however slow they are.
    `timeout_s` bounds each plan's compilation and each of its calls.
    """

    plans: tuple[Plan, ...]
    timed: bool
    method: Method = Method()
    favourites: frozenset[str] = frozenset()
    timeout_s: float = 30.0


@dataclass(frozen=True, slots=True)
class Difference:
    port: str
    index: int
    got: float
    want: float


@dataclass(frozen=True, slots=True)
class Verdict:
    """`message` is the cause of a failure or a skip, or a remark on a pass.

    `differences` holds the first wrong elements. On an `unverified` verdict they are against the plan that
    set the standard, so any entry means that the candidates disagree.
    """

    status: Status
    message: str = ""
    differences: tuple[Difference, ...] = ()


@dataclass(frozen=True, slots=True)
class Estimate:
    """A median with its confidence interval, in microseconds."""

    median: float
    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 < self.low <= self.median <= self.high < math.inf:
            raise ValueError(f"impossible time: {self.median} us in [{self.low}, {self.high}]")


@dataclass(frozen=True, slots=True)
class Timing:
    """Microseconds for one call; each sample is the mean of `calls` calls.

    `sentinel` is a fixed kernel's time beside these samples. It shows what state the device was in.
    """

    samples: tuple[float, ...]
    time: Estimate
    calls: int
    clock: Clock
    sentinel: Estimate


@dataclass(frozen=True)
class Report:
    """A batch's results, by plan hash. A plan with no passes is verified and never timed.

    A `spent` agent is stuck in a shader or has lost its device. Its process must be replaced, and its
    report may lack plans. `held` is the wall-clock span for which the agent had the card to itself, and
    `sampling_s` the GPU time that the samples took.
    """

    verdicts: Mapping[str, Verdict]
    timings: Mapping[str, Timing]
    spent: bool = False
    held: tuple[float, float] = (0.0, 0.0)
    sampling_s: float = 0.0
