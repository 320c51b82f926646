"""The objects of `manifest.json` as they are written, with the rules that each keeps by itself."""

import ctypes
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    PositiveInt,
    Tag,
    model_validator,
)
from pydantic.alias_generators import to_camel

from wgfarm_kernels.plan import Access
from wgfarm_kernels.profile import FEATURES, LIMIT_NAMES
from wgfarm_kernels.schema.validation import one_of, require

MAX_DERIVES = 2000

# Members of JavaScript's Object.prototype, which the official loader refuses as keys and names.
JAVASCRIPT_NAMES = frozenset(
    {"constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString"}
    | {"valueOf", "__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"}
)


def _spelled(pattern: str, what: str) -> AfterValidator:
    matches = re.compile(pattern, re.ASCII).fullmatch

    def check(name: str) -> str:
        if not matches(name):
            raise ValueError(f"{name!r} is not {what}")
        if name in JAVASCRIPT_NAMES:
            raise ValueError(f"{name!r} is a member of JavaScript's Object.prototype")
        return name

    return AfterValidator(check)


T = TypeVar("T")
Items = Annotated[list[T], Field(min_length=1)]
Text = Annotated[str, Field(min_length=1)]
Identifier = Annotated[str, _spelled(r"[A-Za-z_]\w*", "an identifier")]
Id = Annotated[str, _spelled(r"[A-Za-z0-9]\w*", "an id (ASCII letters, digits and _, with no leading _)")]
Domain = Annotated[str, _spelled(r"[a-z][a-z0-9]*(\.[A-Za-z]\w*)*", "a dotted domain such as ai.onnx")]
Dtype = Literal["float32", "float16", "int64", "int32", "int16", "int8", "uint32", "uint8", "bool"]
Derive = Annotated[dict[Identifier, Any], Field(max_length=MAX_DERIVES)]
Scalar = bool | int | float | str
Size = str | Annotated[int, Field(ge=0, lt=1 << 53)]
Component = Literal["f32", "f16", "u32", "i32", "u8", "i8"]


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        ser_json_inf_nan="constants",
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_null(cls, data: Any) -> Any:
        """`None` in a model means that the key is absent."""
        if isinstance(data, dict) and None in data.values():
            for field in cls.model_fields.values():
                if data.get(key := field.alias, "") is None and key not in ("default", "value", "rank"):
                    advice = "it needs a value" if field.is_required() else "leave the key out instead"
                    raise ValueError(f"{key} is null; {advice}")
        return data


class Port(Model):
    dtype: str | None = None
    onnx: Text | None = None
    optional: bool = False
    rank: Any = None
    shape: Any = None
    storage: Dtype | None = None
    narrowing: Literal["checked", "saturating"] | None = None
    layout: Literal["packed"] | None = None
    description: str = ""


class Arg(Model):
    kind: Literal["u32", "i32", "f32", "bool", "string"]
    required: bool = True
    one_of: Items[Any] | None = None
    onnx: Any = None
    description: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.one_of is None or self.kind == "string", "oneOf is only for an arg of kind string")
        return self


class Attribute(Model):
    default: Any = None
    description: str = ""

    @property
    def has_default(self) -> bool:
        return "default" in self.model_fields_set


class AttributeConstraint(Model):
    required: bool = False
    values: Items[Scalar | None] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.required or self.values, "a constraint needs values or required: true")
        require(
            len(set(map(_comparable, self.values or ()))) == len(self.values or ()), "values has a duplicate"
        )
        return self

    def allows(self, value: Any) -> bool:
        return self.values is None or _comparable(value) in map(_comparable, self.values)


def _comparable(value: Any) -> str | float:
    """Numbers are equal if they round to the same float32; other values, if they are written alike."""
    return (
        ctypes.c_float(value).value
        if isinstance(value, int | float) and type(value) is not bool
        else repr(value)
    )


class Tunable(Model):
    default: Scalar
    description: str = ""


class MatrixPattern(Model):
    component_type: Component | None = None
    result_component_type: Component | None = None
    m: PositiveInt | None = Field(None, alias="M")
    n: PositiveInt | None = Field(None, alias="N")
    k: PositiveInt | None = Field(None, alias="K")

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(self.model_fields_set, "a pattern needs at least one key")
        return self


class Requires(Model):
    features: list[Annotated[str, one_of(FEATURES)]] = Field(default_factory=list)
    limits: dict[Annotated[str, one_of(LIMIT_NAMES, "a WebGPU limit")], int | float] = Field(
        default_factory=dict
    )
    subgroup_min_size: PositiveInt | None = None
    subgroup_matrix_configs: Items[MatrixPattern] | None = None


class UniformField(Model):
    name: Identifier
    type: Literal["u32", "i32", "f32"]
    value: Any = None
    default: Any = None
    required: bool | None = None
    internal: bool = False


class BindingEntry(Model):
    name: Identifier | None = None
    arg: Text | None = None
    scratch: Text | None = None
    buffer: Access | None = None
    element_type: Text | None = None
    length: PositiveInt | Annotated[str, _spelled(r"\$.+", "a $name")] | None = None
    struct: Items[UniformField] | None = None
    struct_name: Text | None = None


class Dispatch(Model):
    x: Size | None = None
    y: Size = 1
    z: Size = 1
    workgroups: Size | None = None
    threads: Size | None = None
    workgroup_size: Size | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        keys = self.model_fields_set
        require(
            keys - {"y", "z"} == {"x"} or keys in ({"workgroups"}, {"threads", "workgroup_size"}),
            "a dispatch is {x, y?, z?}, {workgroups} or {threads, workgroupSize}",
        )
        return self

    @property
    def axes(self) -> tuple[str | int, str | int, str | int]:
        """The three sizes, with a short form folded into x and y."""
        if self.x is not None:
            return self.x, self.y, self.z
        count = (
            self.workgroups if self.threads is None else f"ceilDiv(({self.threads}), ({self.workgroup_size}))"
        )
        return f"min({count}, 65535)", f"ceilDiv({count}, 65535)", 1


class ViewAlias(Model, extra="ignore"):
    input: str
    output: str


Reference = Annotated[
    Annotated[str, Tag("<name>")] | Annotated[BindingEntry, Tag("<entry>")],
    Discriminator(lambda item: "<name>" if isinstance(item, str) else "<entry>"),
]


class PassEntry(Model):
    id: Text | None = None
    name: Text | None = None
    shader: Text
    derive: Derive = Field(default_factory=dict)
    bindings: Items[Reference]
    dispatch: Dispatch
    view_alias: Items[ViewAlias] | None = None
    submit_after: bool = False
    subgroup_collectives_width: Literal["portable", 4, 8, 16, 32, 64, 128] | None = None
    profile: dict[str, Any] = Field(default_factory=dict)


class Repeat(Model, extra="ignore"):
    count: Any
    index: Identifier


class RepeatGroup(Model, extra="ignore"):
    id: Id | None = None
    repeat: Repeat
    passes: "Items[Step]"


def _step_tag(step: Any) -> str:
    repeats = "repeat" in step if isinstance(step, dict) else isinstance(step, RepeatGroup)
    return "<group>" if repeats else "<pass>"


Step = Annotated[
    Annotated[PassEntry, Tag("<pass>")] | Annotated[RepeatGroup, Tag("<group>")], Discriminator(_step_tag)
]


class Intermediate(Model, extra="ignore"):
    id: Text
    dtype: Literal["float32", "float16", "int32", "int16", "int8", "uint32", "uint8", "bool"]
    shape: Any = None
    zero_init: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = "zero_init" in self.model_fields_set
        require(self.zero_init or not given, "zeroInit can only be true; leave the key out instead")
        return self


class Variant(Model):
    id: Id
    description: str = ""
    priority: int | float = 0
    when: Items[Text] = Field(default_factory=list)
    demote_when: Items[Text] = Field(default_factory=list)
    superseded_by: Items[Text] = Field(default_factory=list)
    requires: Requires | None = None
    tunables: dict[Identifier, Tunable] = Field(default_factory=dict)
    derive: Derive = Field(default_factory=dict)
    intermediates: list[Intermediate] = Field(default_factory=list)
    passes: Items[Step]

    @property
    def shaders(self) -> list[str]:
        return sorted({step.shader for _, step in walk_steps(self.passes) if isinstance(step, PassEntry)})


def walk_steps(steps: Sequence[Step], place: str = "") -> Iterator[tuple[str, PassEntry | RepeatGroup]]:
    """Each pass and repeat group once, at any depth, with its place in the variant."""
    for position, step in enumerate(steps):
        here = f"{place}passes[{position}]"
        yield here, step
        if isinstance(step, RepeatGroup):
            yield from walk_steps(step.passes, here + ".")
