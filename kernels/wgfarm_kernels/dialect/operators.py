"""Operators. Each tries plain integers first, which is nearly all that manifests use."""

import math
import operator
from collections.abc import Callable
from typing import Any

from . import doubles
from .doubles import NUMBERS, SAFE
from .limits import DialectError, spend_on
from .members import feature_object
from .text import coerced, join, to_number
from .values import LISTS, NO_CHARACTER, OBJECTS, UNDEFINED, is_nothing, kind, strictly_equal

Binary = Callable[[Any, Any], Any]


def _refuse(symbol: str, a: Any, b: Any) -> DialectError:
    return DialectError(f"cannot apply {symbol} to {kind(a)} and {kind(b)}")


def _arithmetic(symbol: str, compute: Callable[[float, float], float], a: Any, b: Any) -> float:
    if type(a) not in NUMBERS or type(b) not in NUMBERS:
        raise _refuse(symbol, a, b)
    result = compute(float(a), float(b))
    return result if symbol == "/" or type(a) is float or type(b) is float else doubles.as_integer(result)


def add(a: Any, b: Any) -> Any:
    if type(a) is int and type(b) is int and -SAFE <= (result := a + b) <= SAFE:
        return result
    if type(a) is str or type(b) is str:
        return concatenate(a, b)
    if type(a) in LISTS and type(b) in LISTS:
        spend_on(a, b)
        return [*a, *b]
    return _arithmetic("+", operator.add, a, b)


def subtract(a: Any, b: Any) -> float:
    if type(a) is int and type(b) is int and -SAFE <= (result := a - b) <= SAFE:
        return result
    return _arithmetic("-", operator.sub, a, b)


def multiply(a: Any, b: Any) -> float:
    if type(a) is int and type(b) is int and a >= 0 and b >= 0 and (result := a * b) <= SAFE:
        return result
    return _arithmetic("*", operator.mul, a, b)


def divide(a: Any, b: Any) -> float:
    if type(a) is int and type(b) is int and b:
        return a / b
    return _arithmetic("/", doubles.divide, a, b)


def floor_divide(a: Any, b: Any) -> float:
    if type(a) is int and type(b) is int and 0 <= a < SAFE and b > 0:
        return a // b
    return _arithmetic("//", lambda x, y: doubles.floor(doubles.divide(x, y)), a, b)


def modulo(a: Any, b: Any) -> float:
    if type(a) is int and type(b) is int and a >= 0 and b > 0:
        return a % b
    return _arithmetic("%", doubles.remainder, a, b)


def power(a: Any, b: Any) -> float:
    if not (isinstance(a, (int, float)) and isinstance(b, (int, float))):
        raise _refuse("**", a, b)
    result = doubles.power(float(a), float(b))
    if not math.isfinite(result):
        raise DialectError("the result of ** is not a finite number")
    return result if type(a) is float or type(b) is float or b < 0 else doubles.as_integer(result)


def concatenate(a: Any, b: Any) -> str:
    if is_nothing(a) or is_nothing(b):
        raise DialectError(f"cannot join {kind(a)} and {kind(b)} as text")
    return join([coerced(a), coerced(b)])


def signed(value: Any, sign: int) -> float:
    if not isinstance(value, (int, float)):
        raise DialectError(f"cannot put a sign before {kind(value)}")
    result = sign * float(value)
    return result if type(value) is float else doubles.as_integer(result)


def equal(a: Any, b: Any) -> bool:
    """JavaScript's loose `==`."""
    if type(a) is int and type(b) is int:
        return a == b
    if is_nothing(a) or is_nothing(b):
        return is_nothing(a) and is_nothing(b)
    if isinstance(a, (int, float)) or isinstance(b, (int, float)):
        return to_number(a) == to_number(b)
    if (type(a) is str) != (type(b) is str):
        a, b = coerced(a), coerced(b)
    return strictly_equal(a, b)


def _ordering(symbol: str, compare: Binary) -> Binary:
    def ordered(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS:
            return compare(a, b)
        raise _refuse(symbol, a, b)

    return ordered


def contains(item: Any, container: Any) -> bool:
    if container is UNDEFINED:
        return False
    if type(container) is frozenset:
        container = feature_object(container)
    spend_on(item, container)
    if item is NO_CHARACTER and type(container) in OBJECTS:
        return False
    if item is NO_CHARACTER and type(container) is str:
        item = "undefined"
    if type(item) is str and (type(container) is str or type(container) in OBJECTS):
        return item in container
    if type(container) in LISTS and type(item) not in LISTS and item is not None and item is not UNDEFINED:
        return any(strictly_equal(item, other) for other in container)
    raise _refuse("in", item, container)


# Keyed by jinja2's names for its nodes' operators.
BINARY: dict[str, Binary] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "//": floor_divide,
    "%": modulo,
    "**": power,
    "eq": equal,
    "ne": lambda a, b: not equal(a, b),
    "lt": _ordering("<", operator.lt),
    "lteq": _ordering("<=", operator.le),
    "gt": _ordering(">", operator.gt),
    "gteq": _ordering(">=", operator.ge),
    "in": contains,
    "notin": lambda a, b: not contains(a, b),
}
