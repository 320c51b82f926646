"""A tensor of a case as the file describes it. No element is generated here."""

import hashlib
import math
from functools import cached_property
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic.alias_generators import to_camel

from wgfarm_kernels.dtypes import DTYPES, integer_range, is_float
from wgfarm_kernels.schema.validation import one_of

MAX_RANK = 16
MAX_ELEMENTS = 1 << 40
NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


class Spec(BaseModel):
    """An object of `test.json` or `bench.json`: keys in camel case, and no unknown one."""

    model_config = ConfigDict(frozen=True, extra="forbid", alias_generator=to_camel)

    @model_validator(mode="before")
    @classmethod
    def _drop_comment(cls, data: Any) -> Any:
        if isinstance(data, dict) and isinstance(data.get("$comment"), str):
            return {key: value for key, value in data.items() if key != "$comment"}
        return data


def _number(value: Any) -> int | float:
    """A JSON number, a non-finite one by name, or a 64-bit integer as a decimal string."""
    if isinstance(value, str):
        if value in NON_FINITE:
            return NON_FINITE[value]
        if len(value) <= 20 and value.isascii() and value.removeprefix("-").isdigit():
            return int(value)
    elif isinstance(value, float):
        return value
    elif isinstance(value, int):
        return int(value) if abs(value) <= 1 << 64 else float(max(-(1 << 1023), min(value, 1 << 1023)))
    raise ValueError(f"{value!r:.40} is not a number")


class Literals:
    """A list of numbers. Tensors that name one shared array hold one object, which is hashed once."""

    def __init__(self, values: Any) -> None:
        if not isinstance(values, list):
            raise ValueError('must be a list of numbers, or {"$ref": "#/fixtureArrays/NAME"}')
        self.numbers = [value if type(value) is float else _number(value) for value in values]

    def __len__(self) -> int:
        return len(self.numbers)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.numbers).encode()).hexdigest()

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest number; infinite if any is a NaN."""
        if any(map(math.isnan, self.numbers)):
            return -math.inf, math.inf
        return min(self.numbers, default=0), max(self.numbers, default=0)


def _literals(value: Any) -> Literals:
    if isinstance(value, dict) and "$ref" in value:
        raise ValueError(f"{value['$ref']!r:.80} names no array of fixtureArrays")
    return value if isinstance(value, Literals) else Literals(value)


def _finite(value: Any) -> int | float:
    number = _number(value)
    if not math.isfinite(number):
        raise ValueError("must be finite")
    return number


def _whole(value: Any) -> Any:
    """JavaScript reads `4.0` as `4`."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Number = Annotated[int | float, PlainValidator(_number)]
Finite = Annotated[int | float, PlainValidator(_finite)]
Whole = Annotated[StrictInt, BeforeValidator(_whole)]
Count = Annotated[Whole, Field(ge=0, le=MAX_ELEMENTS)]
Bound = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
Numbers = Annotated[Literals, PlainValidator(_literals)]


class Data(Spec):
    """`nan_start` and `nan_count` overwrite a run of elements with NaN, whatever the kind."""

    kind: str
    nan_start: Count = 0
    nan_count: Count = 0


class Values(Data):
    kind: Literal["values", "cycle"]
    values: Numbers


class Constant(Data):
    kind: Literal["constant"]
    value: Number


class Linspace(Data):
    kind: Literal["linspace"]
    start: Finite
    end: Finite


class NegativeInfinity(Data):
    kind: Literal["negativeInfinity"]


class Waves(Data):
    kind: Literal["fillFloat32"]
    sin_step: Finite = 0.17
    cos_step: Finite = 0.07
    scale: Finite = 1
    offset: Finite = 0
    srq_step: Bound | None = None


class Rotary(Data):
    kind: Literal["rotaryCos", "rotarySin"]
    theta_start: Finite
    theta_step: Finite


class UnknownData(Data):
    """Some ops have kinds of their own. Such a case can be planned, and the package's others can run."""


_Known = Values | Constant | Linspace | NegativeInfinity | Waves | Rotary
_KINDS = [kind for model in get_args(_Known) for kind in get_args(model.model_fields["kind"].annotation)]


def _any_kind(value: Any, known: ValidatorFunctionWrapHandler) -> Any:
    kind = value.get("kind") if isinstance(value, dict) else None
    return UnknownData(kind=kind) if isinstance(kind, str) and kind not in _KINDS else known(value)


AnyData = Annotated[_Known, Field(discriminator="kind"), WrapValidator(_any_kind)]
_DISTS = ("normal", "uniform", "randint", "linearMod", "constant", "q4pair", "uniformBits", "empty")
_REQUIRED = {"constant": "value", "linearMod": "mod"}
_COMPARISON = ("tolerance", "rel_tolerance", "allow_nan")


class Tensor(Spec):
    """Elements come from `data`, else from `dist` and its parameters, else from the default distribution."""

    dtype: Annotated[str, one_of(DTYPES)]
    shape: tuple[Count, ...]
    data: AnyData | None = None

    dist: str | None = None
    seed: Finite | None = None
    scale: Finite | None = None
    offset: Finite = 0
    signed: StrictBool | None = None
    min: Finite | None = None
    max: Finite | None = None
    mod: Annotated[Whole, Field(ge=1, le=1 << 32)] | None = None
    step: Whole = 1
    value: Number | None = None

    tolerance: Bound | None = None
    rel_tolerance: Bound | None = None
    allow_nan: Annotated[StrictBool, Field(alias="allowNaN")] = False

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def is_substitute(self) -> bool:
        """Whether our elements differ from those that the package's author had."""
        if self.data is not None:
            guessed = isinstance(self.data, Rotary) or (isinstance(self.data, Waves) and self.data.scale != 0)
            return self.count > 0 and guessed
        return self.count > 0 and self.dist not in ("constant", "linearMod", "empty")

    @property
    def unknown(self) -> str | None:
        """Why wgfarm cannot make its elements."""
        if self.data is not None and self.data.kind not in _KINDS:
            return f"data.kind {self.data.kind!r:.40} is not one of {', '.join(_KINDS)}"
        if self.dist is not None and self.dist not in _DISTS:
            return f"dist {self.dist!r:.40} is not one of {', '.join(_DISTS)}"
        return None

    @property
    def states_nan(self) -> bool:
        """Whether `data` puts a NaN somewhere."""
        if isinstance(self.data, Values) and any(map(math.isnan, self.data.values.numbers)):
            return True
        if isinstance(self.data, Constant) and math.isnan(self.data.value):
            return True
        return bool(self.data and self.data.nan_count)

    @cached_property
    def recipe(self) -> dict[str, Any]:
        """All that decides the elements, as small JSON-like data."""
        fields = {name: getattr(self, name) for name in Tensor.model_fields if name not in _COMPARISON}
        if self.data is not None:
            fields["data"] = {
                k: v.digest if isinstance(v, Literals) else v for k, v in self.data if v is not None
            }
        return fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.shape) > MAX_RANK:
            raise ValueError(f"the shape has more than {MAX_RANK} axes")
        if math.prod(extent or 1 for extent in self.shape) > MAX_ELEMENTS:
            raise ValueError(f"shape {list(self.shape)} has more than {MAX_ELEMENTS} elements")
        if self.data is not None:
            self._check_data(self.data)
        elif self.dist in _REQUIRED and getattr(self, _REQUIRED[self.dist]) is None:
            raise ValueError(f"dist {self.dist!r} needs {_REQUIRED[self.dist]!r}")
        elif self.value is not None:
            self._check_range(self.value, self.value)
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}")
        return self

    def _check_data(self, data: Data) -> None:
        if isinstance(data, Values):
            length = len(data.values)
            if length != self.count and (data.kind == "values" or length == 0):
                raise ValueError(f"{length} values for shape {list(self.shape)}, which has {self.count}")
            if not is_float(self.dtype):
                self._check_range(*data.values.bounds)
        elif isinstance(data, Constant):
            self._check_range(data.value, data.value)
        elif isinstance(data, Linspace):
            self._check_range(data.start, data.end)
        if data.nan_count or isinstance(data, NegativeInfinity):
            self._check_range(-math.inf, math.inf)

    def _check_range(self, *numbers: float) -> None:
        """Integers wrap to their dtype, as in a JavaScript typed array, but must fit 64 bits."""
        low, high = integer_range("int64")
        if not is_float(self.dtype) and not all(low <= number <= high for number in numbers):
            raise ValueError(f"{self.dtype} data must be finite and within 64 bits")
