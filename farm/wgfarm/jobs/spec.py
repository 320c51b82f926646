"""What a job is asked to do."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from wgfarm_agents.protocol import Method
from wgfarm_kernels.errors import WgfarmError

Value = bool | int | FiniteFloat | str
Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]

# How a tuned package is checked against its original: as it was tuned, cold, and as a browser calls it.
VERIFY_METHODS = (Method(), Method(cache="cold"), Method(calls=1))


class Request(NamedTuple):
    """A candidate that a recommendation is waiting for. `case` is the case's id."""

    revision: str
    device: str
    case: str
    mask: str
    variant: str
    tunables: dict[str, Value]


class JobSpec(BaseModel):
    """With `requests`, only their cases run. With a `baseline` revision, only what the two manifests select."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    revisions: tuple[str, ...] = ()
    presets: Names = ()
    cases: Names = ()
    devices: Names = ()
    software: bool = False
    tests_only: bool = False
    fresh: bool = False
    timeout: Seconds = 30.0
    budget: Seconds | None = None
    cache: Literal["warm", "cold"] = "warm"
    calls: Annotated[int, Field(ge=0, le=4096)] = 0
    explore: bool = False
    values: dict[str, Annotated[tuple[Value, ...], Field(min_length=1)]] = {}
    address: str | None = None
    requests: tuple[Request, ...] | None = None
    baseline: str | None = None
    # For a job from a file: an id from when it was written. It is the package as of then that runs.
    issued: str | None = None

    @classmethod
    def of(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            first = error.errors()[0]
            raise WgfarmError(f"{first['loc'][0]}: {first['msg']} (got {first['input']!r})") from None

    @property
    def methods(self) -> tuple[Method, ...]:
        return VERIFY_METHODS if self.baseline else (Method(self.cache, self.calls),)

    def wants_case(self, kind: str, name: str, preset: str | None) -> bool:
        if kind == "bench" and (self.tests_only or (self.presets and preset not in self.presets)):
            return False
        if kind == "test" and self.baseline:
            return False
        return case_matches(kind, name, self.cases)


def method_options(key: str) -> dict[str, Any]:
    """The options of a run whose times have this method key."""
    cache, _, calls = (key or Method().key).partition("/")
    return {"cache": cache, "calls": int(calls) if calls.isdigit() else 0}


def case_matches(kind: str, name: str, globs: Iterable[str]) -> bool:
    """A case goes by its name, or by `kind/name`. No globs match all."""
    hits = [text == glob or fnmatchcase(text, glob) for glob in globs for text in (name, f"{kind}/{name}")]
    return any(hits) or not hits


def device_matches(name: str, globs: Iterable[str]) -> bool:
    """A glob may match any part of a device's name, in either letter case. No globs match all."""
    hits = [fnmatchcase(name.lower(), f"*{glob.lower()}*") for glob in globs]
    return any(hits) or not hits
