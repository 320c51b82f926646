"""The values of the dialect: plain Python data, and a few types for what Python lacks."""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from . import doubles
from .doubles import INTEGERS, NUMBERS, SAFE, NegativeZero
from .limits import CHARS_PER_STEP, MAX_NESTING, DialectError, run, spend


class Undefined(enum.Enum):
    UNDEFINED = enum.auto()

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return "undefined"


class NoCharacter:
    """What a string gives past its end: a string to tests, and undefined to nearly all else."""

    def __bool__(self) -> bool:
        return False


UNDEFINED = Undefined.UNDEFINED
NO_CHARACTER = NoCharacter()


class Namespace(dict[str, Any]):
    """The only value that a template can change. It has no methods and is never false."""


class Keywords(dict[str, Any]):
    """Keyword arguments, which travel as the last positional one."""


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """All that a source can call. It gets the arguments and the variables of the call site."""

    call: Callable[[list[Any], Any], Any]


class SharedValueError(Exception):
    """Two lists or objects are one in Python, perhaps only because the caller's scope shares them."""


LISTS = frozenset({list, tuple})
OBJECTS = frozenset({dict, Keywords})
RECORDS = OBJECTS | {Namespace}
_KINDS: dict[type, str] = {
    **dict.fromkeys(INTEGERS, "an integer"),
    **dict.fromkeys(OBJECTS, "an object"),
    float: "a float",
    bool: "a boolean",
    str: "a string",
    list: "a list",
    tuple: "a tuple",
    frozenset: "a feature set",
    Namespace: "a namespace",
    Function: "a function",
    Undefined: "an undefined value",
    NoCharacter: "a character past the end of a string",
    type(None): "none",
}


def kind(value: Any) -> str:
    return _KINDS.get(type(value), "a value of no known type")


def expect(value: Any, types: frozenset[type] | type, what: str) -> Any:
    """`value`, if it has one of the types."""
    allowed = types if isinstance(types, frozenset) else (types,)
    if type(value) not in allowed:
        raise DialectError(f"{what} cannot be {kind(value)}")
    return value


def is_nothing(value: Any) -> bool:
    return value is None or value is UNDEFINED or value is NO_CHARACTER


def truthy(value: Any) -> bool:
    """Truth in a condition, where empty lists and objects are false."""
    if isinstance(value, float):
        return value == value and value != 0
    return bool(value) or type(value) in (Namespace, frozenset)


def js_truthy(value: Any) -> bool:
    """Truth for `not` and `pick`, where empty lists and objects are true."""
    return truthy(value) or isinstance(value, (list, dict))


def strictly_equal(a: Any, b: Any) -> bool:
    """JavaScript's `===`, except that none and undefined are the same."""
    if type(a) in NUMBERS:
        return type(b) in NUMBERS and bool(a == b)
    if type(a) is str:
        spend(len(a) // CHARS_PER_STEP)
        return type(b) is str and a == b
    if is_nothing(a):
        return is_nothing(b)
    if a is b and isinstance(a, (list, tuple, dict)) and not run.scope_is_private:
        raise SharedValueError
    return a is b


def split_keywords(args: list[Any]) -> tuple[list[Any], dict[str, Any]]:
    return (args[:-1], args[-1]) if args and type(args[-1]) is Keywords else (args, {})


def bind(args: list[Any], **defaults: Any) -> list[Any]:
    """The value of each named parameter: by position, else by keyword, else its default."""
    given, keywords = split_keywords(args)
    return [
        given[i] if i < len(given) else keywords.get(name, default)
        for i, (name, default) in enumerate(defaults.items())
    ]


def fresh_copy(value: Any, depth: int = 0) -> Any:
    """A value as it is after a trip through JavaScript: numbers tagged by value, nothing shared."""
    cls = type(value)
    if cls is int and -SAFE <= value <= SAFE:
        return value
    if cls is str:
        spend(len(value) // CHARS_PER_STEP)
        return value
    if cls in (bool, NegativeZero, frozenset) or value is None:
        return value
    if is_nothing(value):
        return UNDEFINED
    if isinstance(value, (int, float)):
        return doubles.tag_by_value(doubles.to_double(value))
    if depth >= MAX_NESTING:
        raise DialectError(f"a value is nested more than {MAX_NESTING} deep")
    if cls in LISTS:
        spend(len(value))
        return [fresh_copy(item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        spend(len(value) + sum(map(len, value)) // CHARS_PER_STEP)
        keys = sorted(value, key=_key_rank) if any(map(str.isdigit, value)) else value
        return {key: fresh_copy(value[key], depth + 1) for key in keys}
    raise DialectError(f"{kind(value)} cannot be used as data")


def _key_rank(key: str) -> int:
    """JavaScript objects list the keys that look like array indices first, in numeric order."""
    last = 2**32 - 1
    is_index = len(key) <= 10 and key.isdecimal() and str(int(key)) == key
    return min(int(key), last) if is_index else last
