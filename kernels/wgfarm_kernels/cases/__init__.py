"""`test.json` and `bench.json`: the cases of a package."""

import math
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, PlainValidator, StrictBool

from wgfarm_kernels.cases.tensors import NON_FINITE, Bound, Literals, Spec, Tensor
from wgfarm_kernels.dtypes import buffer_size
from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.jsonfile import parse_json
from wgfarm_kernels.profile import Profile
from wgfarm_kernels.schema.validation import one_of, validated

Kind = Literal["test", "bench"]

MAX_CASES = 20_000
MAX_TENSORS = 256
MAX_CASE_BYTES = 8 << 30
_METRIC_KEYS = {"bandwidth": "bytes", "gflops": "flops"}


def _revive(value: Any) -> Any:
    """JSON has no NaN or infinity, so attributes and args spell them as strings."""
    if isinstance(value, dict):
        return {key: _revive(item) for key, item in value.items() if key != "$comment"}
    if isinstance(value, list):
        return [_revive(item) for item in value]
    return NON_FINITE.get(value, value) if isinstance(value, str) else value


def _tunable_value(value: Any) -> Any:
    if not isinstance(value, int | float | str) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError("a tunable's value is a finite number, a string or a boolean")
    return value


Scalars = Annotated[dict[str, Any], AfterValidator(_revive)]
TunableValue = Annotated[Any, AfterValidator(_tunable_value)]
Space = dict[str, Annotated[list[TunableValue], Field(min_length=1)]]
Tensors = Annotated[dict[str, Tensor], Field(max_length=MAX_TENSORS)]


class SkipGpu(Spec):
    category: str = ""
    reason: str = ""


class Requires(Spec):
    features: tuple[str, ...] = ()
    limits: dict[str, int] = Field(default_factory=dict)


class Metric(Spec):
    type: Annotated[str, one_of(_METRIC_KEYS)]
    value: str | float
    name: str = ""
    provenance: Any = None


class Bench(Spec):
    primary: StrictBool = False
    metrics: Annotated[tuple[Metric, ...], Field(max_length=16)] = ()


class _CaseSpec(Spec):
    name: Annotated[str, Field(min_length=1, max_length=1000)]
    inputs: Tensors = Field(default_factory=dict)
    outputs: Tensors
    attrs: Scalars = Field(default_factory=dict)
    args: Scalars = Field(default_factory=dict)
    tunables: dict[str, TunableValue] = Field(default_factory=dict)
    tunable_space: Space = Field(default_factory=dict)
    provenance: Any = None
    skip_gpu: SkipGpu | None = None
    requires: Requires = Requires()
    tolerance: Bound | None = None
    rel_tolerance: Bound | None = None
    preset: str | None = None
    vars: dict[str, Any] = Field(default_factory=dict)
    bench: Bench = Bench()


class Case(_CaseSpec):
    """One call of the op. `tunables` are pinned; `tunable_space` is the case's own, without the file's."""

    kind: Kind
    file: str

    def __hash__(self) -> int:
        return hash((self.kind, self.name))

    @property
    def id(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def primary(self) -> bool:
        return self.bench.primary

    @cached_property
    def buffer_sizes(self) -> list[int]:
        return [buffer_size(t.dtype, t.count) for t in (*self.inputs.values(), *self.outputs.values())]

    def error(self, cause: str) -> PackageError:
        return PackageError(self.file, f"cases[{self.name!r}]", cause)

    def require_known_data(self) -> None:
        for port, tensor in (*self.inputs.items(), *self.outputs.items()):
            if tensor.unknown:
                raise self.error(f"{port}: {tensor.unknown}")

    def size_problem(self) -> str | None:
        total = sum(self.buffer_sizes)
        if total > MAX_CASE_BYTES:
            return f"its tensors take {total} bytes, and wgfarm makes at most {MAX_CASE_BYTES} for a case"
        return None

    def skip_reason(self, profile: Profile) -> str | None:
        """Why the case itself rules out this device. The planner checks its ports against the limits."""
        if self.skip_gpu is not None:
            return f"skipGpu: {self.skip_gpu.reason or self.skip_gpu.category}"
        for feature in self.requires.features:
            if feature not in profile.features:
                return f"needs the feature {feature}"
        for name, least in self.requires.limits.items():
            if profile.limits.get(name, 0) < least:
                return f"needs {name} of {least}, and the device has {profile.limits.get(name, 'none')}"
        # Where the device's own limit is passed too, that one is the more useful reason.
        if max(self.buffer_sizes, default=0) <= profile.limits.get("maxBufferSize", math.inf):
            return self.size_problem()
        return None

    def metrics(self) -> dict[str, float]:
        """`bytes` and `flops` of one call, each from the first metric of its type that gives a number."""
        return dict(self._measured[0])

    def metric_problems(self) -> list[PackageError]:
        return list(self._measured[1])

    @cached_property
    def _measured(self) -> tuple[dict[str, float], list[PackageError]]:
        from wgfarm_kernels.dialect import DialectError, compile_expression, retag

        shapes = {name: list(t.shape) for name, t in (self.inputs | self.outputs).items()}
        ranks = {name: len(shape) for name, shape in shapes.items()}
        scope = {"args": self.args | self.vars, "attrs": self.attrs, "shapes": shapes, "ranks": ranks}
        found: dict[str, float] = {}
        problems = []
        for metric in self.bench.metrics:
            value = metric.value
            try:
                amount = compile_expression(value).evaluate(retag(scope)) if isinstance(value, str) else value
            except DialectError as error:
                problems.append(self.error(f"metric {metric.type}: {error}"))
                continue
            if type(amount) in (int, float) and 0 <= amount < math.inf:
                found.setdefault(_METRIC_KEYS[metric.type], amount)
            else:
                problems.append(self.error(f"metric {metric.type}: {value!r:.80} is not an amount"))
        return found, problems


class _SuiteSpec(Spec):
    cases: Annotated[list[dict[str, Any]], Field(max_length=MAX_CASES)]
    fixture_arrays: dict[str, Annotated[Literals, PlainValidator(Literals)]] = Field(default_factory=dict)
    tunable_space: Space = Field(default_factory=dict)
    usage_case: str = ""
    schema_url: Annotated[str, Field(alias="$schema")] = ""


class Suite(Spec):
    cases: tuple[Case, ...] = ()
    tunable_space: Space = Field(default_factory=dict)


def parse_suite(data: bytes, kind: Kind, file: str) -> Suite:
    suite = validated(_SuiteSpec, parse_json(data, file), file)
    shared = {
        "#/fixtureArrays/" + name.replace("~", "~0").replace("/", "~1"): array
        for name, array in suite.fixture_arrays.items()
    }
    cases: dict[str, Case] = {}
    for index, entry in enumerate(suite.cases):
        _resolve_shared(entry, shared)
        name = entry.get("name")
        place = f"cases[{name!r:.200}]" if isinstance(name, str) else f"cases[{index}]"
        spec = validated(_CaseSpec, entry, file, place)
        if spec.name in cases:
            raise PackageError(file, place, "another case has the same name")
        cases[spec.name] = Case.model_construct(**dict(spec), kind=kind, file=file)
    return Suite.model_construct(cases=tuple(cases.values()), tunable_space=suite.tunable_space)


def _resolve_shared(entry: dict[str, Any], shared: dict[str, Literals]) -> None:
    """Puts arrays in the place of the references to them. What is malformed is left to the validation."""
    for side in ("inputs", "outputs"):
        for tensor in entry[side].values() if isinstance(entry.get(side), dict) else ():
            match tensor:
                case {"data": {"values": {"$ref": str(pointer)}} as data} if pointer in shared:
                    data["values"] = shared[pointer]
