"""The functions of the package format.

They compute in doubles, tag their results by value, and take missing arguments as undefined. A
manifest's derives run even for calls that they make no sense for, so the numeric ones never raise.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from wgfarm_kernels.dtypes import DTYPES

from . import doubles
from .doubles import NUMBERS, SAFE, tag_by_value
from .limits import DialectError, excerpt, spend, spend_on
from .members import clamped, feature_object, member
from .text import coerced, to_number
from .values import (
    LISTS,
    RECORDS,
    UNDEFINED,
    expect,
    fresh_copy,
    is_nothing,
    js_truthy,
    strictly_equal,
)

U = UNDEFINED
_LONG_NAMES = {"f32": "float32", "f16": "float16", "u32": "uint32", "i32": "int32", "vec2<u32>": "int64"}


def _list(value: Any) -> Sequence[Any]:
    spend(len(expect(value, LISTS, "a shape or list argument")))
    return value  # type: ignore[no-any-return]


def _entry(value: Any) -> float:
    """A list's entry as a number. Here, and only here, none is 0."""
    return 0.0 if value is None else to_number(value)


def _result(value: Any) -> Any:
    return None if is_nothing(value) else fresh_copy(value)


def _whole(value: Any) -> int | None:
    return int(value) if type(value) in NUMBERS and float(value).is_integer() else None


def _count(value: Any, function: str) -> int:
    count = _whole(value)
    if count is None or count < 0:
        raise DialectError(f"{function} needs a whole number that is not negative")
    spend(count)
    return count


def _same(a: Any, b: Any) -> bool:
    """Equality of entries. Functions get copies, so nested lists are never equal."""
    if type(a) is int and type(b) is int:
        return a == b
    return (a is None) == (b is None) and not isinstance(a, (list, tuple, dict)) and strictly_equal(a, b)


def _wrap(axis: float, rank: float) -> float:
    return doubles.remainder(doubles.remainder(axis, rank) + rank, rank)


def _axis(shape: Sequence[Any], axis: Any) -> float:
    """NaN for an empty shape, and a fraction for a fraction."""
    return axis % len(shape) if type(axis) is int and shape else _wrap(to_number(axis), len(shape))


def _product(extents: Sequence[Any]) -> float:
    product = 1
    for extent in extents:
        if type(extent) is not int or extent < 0 or (product := product * extent) > SAFE:
            return tag_by_value(math.prod(map(_entry, extents), start=1.0))
    return product


def _rounding(direction: Callable[[float], float]) -> Callable[..., float]:
    return lambda x=U, *_: x if type(x) is int else tag_by_value(direction(to_number(x)))


def _extreme(choose: Callable[..., Any], of_nothing: float) -> Callable[..., float]:
    def extreme(*args: Any) -> Any:
        if len(args) == 2 and type(args[0]) is int and type(args[1]) is int:
            return choose(args)
        spend(len(args))
        numbers = [to_number(arg) for arg in args]
        if any(map(math.isnan, numbers)):
            return math.nan
        return tag_by_value(choose(numbers, key=lambda x: (x, math.copysign(1, x)), default=of_nothing))

    return extreme


def _ceil_div(a: Any = U, b: Any = U, *_: Any) -> float:
    if type(a) is int and type(b) is int and 0 <= a < SAFE and b > 0:
        return -(-a // b)
    return tag_by_value(doubles.ceil(doubles.divide(to_number(a), to_number(b))))


def _log2_ceil(x: Any = U, *_: Any) -> float:
    number = to_number(x)
    return 0 if number <= 1 else tag_by_value(doubles.ceil(math.log2(number)))


def _dim(shape: Any = U, axis: Any = U, *_: Any) -> Any:
    at = _axis(expect(shape, LISTS, "a shape"), axis)
    if at % 1 != 0:
        return None
    return extent if type(extent := shape[int(at)]) is int else _result(extent)


def _rows(shape: Any = U, axis: Any = U, *_: Any) -> float:
    at = _axis(_list(shape), axis)
    return _product([extent for i, extent in enumerate(shape) if i != at])


def _outer(shape: Any = U, axis: Any = U, *_: Any) -> float:
    at = _axis(_list(shape), axis)
    return _product(shape[: clamped(at)])


def _inner(shape: Any = U, axis: Any = U, *_: Any) -> float:
    at = _axis(_list(shape), axis)
    return _product(shape[clamped(at + 1) :])


def _cut(count: Any) -> int:
    return max(0, clamped(to_number(count)))


def _fill(value: Any = U, count: Any = U, *_: Any) -> Any:
    return fresh_copy([U if value is None else value] * _count(count, "fill"))


def _strict_axis(axis: Any, rank: int, function: str) -> int:
    at = _whole(axis)
    if at is None or not -rank <= at < rank:
        raise DialectError(f"{function} needs whole axes from {-rank} to {rank - 1}")
    return at % rank


def _move_axis(shape: Any = U, source: Any = U, target: Any = U, *_: Any) -> Any:
    moved = list(_list(shape))
    source, target = (_strict_axis(axis, len(moved), "moveAxis") for axis in (source, target))
    moved.insert(target, moved.pop(source))
    return fresh_copy(moved)


def _permute_shape(shape: Any = U, axes: Any = U, *_: Any) -> Any:
    rank = len(_list(shape))
    order = [_strict_axis(axis, rank, "permuteShape") for axis in _list(axes)]
    if sorted(order) != list(range(rank)):
        raise DialectError(f"permuteShape needs each of {rank} axes once")
    return fresh_copy([shape[axis] for axis in order])


def _mismatch(a: Any, b: Any, operation: str) -> DialectError:
    return DialectError(f"shapes [{coerced(a)[:80]}] and [{coerced(b)[:80]}] do not fit for {operation}")


def _from_the_right(a: Any, b: Any) -> Iterator[tuple[Any, Any]]:
    return zip_longest(reversed(_list(a)), reversed(_list(b)), fillvalue=1)


def _broadcast_shape(a: Any = U, b: Any = U, *_: Any) -> Any:
    if not all(_same(x, y) or _same(x, 1) or _same(y, 1) for x, y in _from_the_right(a, b)):
        raise _mismatch(a, b, "broadcasting")
    return fresh_copy([y if _same(x, 1) else x for x, y in _from_the_right(a, b)][::-1])


def _broadcastable(a: Any = U, b: Any = U, *_: Any) -> bool:
    pairs = _from_the_right(a, b)
    return len(a) <= len(b) and all(_same(x, 1) or _same(x, y) for x, y in pairs)


def _matmul_shape(a: Any = U, b: Any = U, *_: Any) -> Any:
    if not _list(a) or not _list(b) or not _same(a[-1], b[-2:][0]):
        raise _mismatch(a, b, "a matrix product")
    return fresh_copy([*_broadcast_shape(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:]])


def _same_shape(a: Any = U, b: Any = U, *_: Any) -> bool:
    if any(isinstance(x, (int, float)) and type(y) in LISTS for x, y in ((a, b), (b, a))):
        return False
    return len(_list(a)) == len(_list(b)) and all(map(_same, a, b))


def _position(axes: Any, axis: Any, rank: Any) -> int | None:
    if type(rank) is int and rank > 0 and type(axis) is int and all(type(x) is int for x in _list(axes)):
        return next((i for i, x in enumerate(axes) if (x - axis) % rank == 0), None)
    modulus = float(expect(math.nan if is_nothing(rank) else rank, NUMBERS | {bool}, "a rank"))
    wanted = _wrap(to_number(axis), modulus)
    return next((i for i, x in enumerate(_list(axes)) if _wrap(_entry(x), modulus) == wanted), None)


def _axis_value(
    values: Any = U, axes: Any = U, axis: Any = U, rank: Any = U, fallback: Any = U, *_: Any
) -> Any:
    at = _position(axes, axis, rank)
    return _result(values[at] if at is not None and at < len(_list(values)) else fallback)


def _is_unique_int_list(items: Any = U, low: Any = U, high: Any = U, modulus: Any = U, *_: Any) -> bool:
    low, high, modulus = _whole(low), _whole(high), 0 if is_nothing(modulus) else _whole(modulus)
    if type(items) not in LISTS or None in (low, high, modulus) or high < low or modulus < 0:
        return False
    numbers = [x for x in map(_whole, _list(items)) if x is not None and low <= x < high]
    return len({str(x % modulus if modulus else x) for x in numbers}) == len(items)


def _has(owner: Any = U, key: Any = U, *_: Any) -> bool:
    name = "undefined" if is_nothing(key) else coerced(expect(key, NUMBERS | {str, bool}, "a key"))
    spend_on(name)
    if type(owner) in LISTS or type(owner) is str:
        is_index = name.isdecimal() and len(name) < 10 and str(int(name)) == name
        return js_truthy(owner) and (name == "length" or (is_index and int(name) < member(owner, "length")))
    if type(owner) is frozenset:
        owner = feature_object(owner)
    return type(owner) in RECORDS and name in owner


def _pick(options: Any = U, fallback: Any = U, *_: Any) -> Any:
    for option in _list(options):
        if type(option) not in LISTS or len(option) < 2:
            raise DialectError("pick needs [condition, value] pairs")
        if js_truthy(option[0]):
            return _result(option[1])
    return _result(fallback)


def _dtype(name: Any, spellings: Mapping[str, str]) -> Any:
    dtype = DTYPES.get(spellings.get(expect(name, str, "a dtype"), name))
    if dtype is None:
        raise DialectError(f"unknown dtype {excerpt(name)}")
    return dtype


def f16_ok(scope: Mapping[str, Any], dtype: Any = U, *_: Any) -> bool:
    if type(dtype) is not str or dtype not in ("f16", "float16"):
        return True
    features = member(scope.get("device", U), "features")
    return type(features) is frozenset and "shader-f16" in features


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil": _rounding(doubles.ceil),
    "floor": _rounding(doubles.floor),
    "min": _extreme(min, math.inf),
    "max": _extreme(max, -math.inf),
    "pow": lambda a=U, b=U, *_: tag_by_value(doubles.power(to_number(a), to_number(b))),
    "ceilDiv": _ceil_div,
    "pow2ceil": lambda x=U, *_: tag_by_value(doubles.power(2.0, float(_log2_ceil(x)))),
    "log2ceil": _log2_ceil,
    "numel": lambda shape=U, *_: _product(_list(shape)),
    "dim": _dim,
    "rows": _rows,
    "outer": _outer,
    "inner": _inner,
    "prefix": lambda shape=U, count=U, *_: fresh_copy(_list(shape)[: _cut(count)]),
    "suffix": lambda shape=U, count=U, *_: fresh_copy(_list(shape)[_cut(count) :]),
    "fill": _fill,
    "moveAxis": _move_axis,
    "permuteShape": _permute_shape,
    "reversedAxes": lambda rank=U, *_: list(reversed(range(_count(rank, "reversedAxes")))),
    "broadcastShape": _broadcast_shape,
    "matmulShape": _matmul_shape,
    "broadcastable": _broadcastable,
    "sameShape": _same_shape,
    "hasAxis": lambda axes=U, axis=U, rank=U, *_: _position(axes, axis, rank) is not None,
    "axisValue": _axis_value,
    "isUniqueIntList": _is_unique_int_list,
    "has": _has,
    "pick": _pick,
    "dtypeBytes": lambda name=U, *_: _dtype(name, _LONG_NAMES).bytes,
    "onnxDtypeCode": lambda name=U, *_: _dtype(name, {}).onnx_code,
}
FUNCTION_NAMES = frozenset({*FUNCTIONS, "f16Ok"})
