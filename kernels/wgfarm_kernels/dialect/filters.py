"""Filters and tests. A filter with parentheses is another filter than one without: `int` and `int()`."""

import math
from collections.abc import Callable
from typing import Any

from . import doubles
from .doubles import INTEGERS, NUMBERS
from .limits import DialectError, excerpt, spend, spend_on
from .members import OBJECT_METHODS, OPTIONAL_INTEGER, STRING_METHODS, Method, clamped, length, sort_by
from .text import Json, coerced, join, printed
from .values import (
    LISTS,
    OBJECTS,
    RECORDS,
    UNDEFINED,
    Function,
    NoCharacter,
    bind,
    expect,
    is_nothing,
    js_truthy,
    kind,
    split_keywords,
    strictly_equal,
    truthy,
)


def _is_even(value: Any) -> bool:
    return bool(expect(value, INTEGERS, "what is tested as odd or even") % 2 == 0)


def _unchanged_by(change: Callable[[str], str]) -> Callable[[Any], bool]:
    def test(value: Any) -> bool:
        if type(value) is NoCharacter:
            raise DialectError(f"{kind(value)} has no case")
        spend_on(value)
        return type(value) is str and change(value) == value

    return test


_TESTS: dict[str, Callable[[Any], bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "none": lambda value: value is None,
    "true": lambda value: value is True,
    "false": lambda value: value is False,
    "boolean": lambda value: type(value) is bool,
    "number": lambda value: type(value) in NUMBERS,
    "integer": lambda value: type(value) in INTEGERS,
    "string": lambda value: type(value) in (str, NoCharacter),
    "mapping": lambda value: type(value) in OBJECTS or type(value) is frozenset,
    "sequence": lambda value: (
        type(value) in OBJECTS or type(value) in (list, tuple, str, NoCharacter, frozenset)
    ),
    "iterable": lambda value: type(value) in (list, str, NoCharacter),
    "callable": lambda value: type(value) is Function,
    "even": _is_even,
    "odd": lambda value: not _is_even(value),
    "lower": _unchanged_by(str.lower),
    "upper": _unchanged_by(str.upper),
}


def find_test(name: str) -> Callable[[Any], bool]:
    if name not in _TESTS:
        raise DialectError(f"unknown test {excerpt(name)}")
    return _TESTS[name]


def _default(value: Any, args: list[Any]) -> Any:
    given, _ = split_keywords(args)
    also_if_false = expect(bind(args, value="", boolean=False)[1], bool, "the flag of default")
    if value is UNDEFINED or (also_if_false and not truthy(value)):
        return given[0] if given else ""
    return value


def _tojson(value: Any, args: list[Any]) -> str:
    _, options = split_keywords(args)
    indent = expect(options.get("indent"), OPTIONAL_INTEGER, "indent") or 0
    separators = options.get("separators")
    if separators is None:
        separators = ("," if truthy(indent) else ", ", ": ")
    if type(separators) not in LISTS or [type(part) for part in separators[:3]] != [str, str]:
        raise DialectError("separators must be two strings")
    return Json(
        indent=clamped(indent),
        separators=(separators[0], separators[1]),
        ensure_ascii=expect(options.get("ensure_ascii", False), bool, "ensure_ascii"),
        sort_keys=expect(options.get("sort_keys", False), bool, "sort_keys"),
    ).dump(value)


def _join(items: Any, args: list[Any]) -> str:
    (separator,) = bind(args, separator="")
    spend(len(items))
    return join([coerced(item) for item in items], expect(separator, str, "a separator"))


def _indent(text: str, args: list[Any]) -> str:
    width, first, blank = bind(args, width=4, first=False, blank=False)
    if expect(width, INTEGERS, "width") < 0:
        raise DialectError("width cannot be negative")
    spend((text.count("\n") + 1) * (clamped(width) + 1))
    pad = " " * clamped(width)
    first, blank = js_truthy(first), js_truthy(blank)
    lines = text.split("\n")
    return "\n".join(pad + line if (i or first) and (line or blank) else line for i, line in enumerate(lines))


def _parser(whole: bool) -> Method:
    def parse(text: str, args: list[Any]) -> Any:
        number = doubles.parse_prefix(text, whole)
        return bind(args, default=0 if whole else 0.0)[0] if number is None else number

    return parse


def _absolute(number: float, _: list[Any]) -> float:
    return abs(number) if type(number) is float else doubles.as_integer(abs(float(number)))


def _end(index: int) -> Method:
    def end(items: list[Any], _: list[Any]) -> Any:
        if not items:
            raise DialectError("an empty list has no first or last entry")
        return items[index]

    return end


def _unique(items: list[Any], _: list[Any]) -> list[Any]:
    """Keyed by text, which a source cannot make collide in a hash table as it can numbers."""
    first: dict[tuple[str, Any], Any] = {}
    for item in items:
        spend_on(item if type(item) is str else None)
        if type(item) in NUMBERS:
            key: tuple[str, Any] = ("number", coerced(item))
        elif type(item) is str or is_nothing(item):
            key = ("text", item if type(item) is str else None)
        else:
            key = ("identity", id(item))
        if key in first:
            strictly_equal(first[key], item)  # notices lists that only the caller's scope shares
        first.setdefault(key, item)
    return list(first.values())


def _attribute(value: Any, path: str) -> Any:
    spend(len(path))
    for part in path.split("."):
        if type(value) in RECORDS:
            value = value.get(part, UNDEFINED)
        elif type(value) in LISTS and (index := doubles.parse_prefix(part, whole=True)) is not None:
            value = value[int(index)] if 0 <= index < len(value) else UNDEFINED
        else:
            return UNDEFINED
    return value


def _sort(items: list[Any], args: list[Any]) -> list[Any]:
    reverse, case_sensitive, path = bind(args, reverse=False, case_sensitive=False, attribute=None)
    expect(path, OPTIONAL_INTEGER | {str}, "attribute")
    keys = items if path is None else [_attribute(item, coerced(path)) for item in items]
    return sort_by(items, keys, case_sensitive, reverse)


def _map(items: list[Any], args: list[Any]) -> list[Any]:
    _, options = split_keywords(args)
    path = expect(options.get("attribute", UNDEFINED), str, "the attribute of map")
    found = (_attribute(expect(item, RECORDS, "an entry for map"), path) for item in items)
    return [options.get("default", UNDEFINED) if value is UNDEFINED else value for value in found]


def _selector(keep: bool) -> Method:
    def select(items: list[Any], args: list[Any]) -> list[Any]:
        def equals(value: Any) -> bool:
            return strictly_equal(value, expect(args[2] if args[2:] else UNDEFINED, str, "what eq compares"))

        def passes(item: Any) -> bool:
            key = expect(args[0] if args else UNDEFINED, str, "an attribute")
            spend_on(key)
            return key in expect(item, RECORDS, "an entry to select") and test(item[key])

        test = truthy if len(args) < 2 else equals if args[1] in ("eq", "equalto") else find_test(args[1])
        return [item for item in items if passes(item) == keep]

    return select


def _same(value: Any, _: list[Any]) -> Any:
    return value


_ANY: dict[str, Method] = {"safe": _same, "tojson": _tojson, "tojson()": _tojson, "default()": _default}
_NUMBER: dict[str, Method] = {
    "int": lambda x, _: math.floor(x) if 0 < x < math.inf else doubles.as_integer(doubles.floor(float(x))),
    "float": lambda x, _: float(x),
    "abs": _absolute,
    "string": lambda x, _: printed(x),
    "int()": _same,
    "float()": _same,
}
_BOOLEAN: dict[str, Method] = {
    **dict.fromkeys(("int", "int()"), lambda flag, _: int(flag)),
    **dict.fromkeys(("float", "float()"), _NUMBER["float"]),
    "bool": _same,
    "string": _NUMBER["string"],
}
_STRING: dict[str, Method] = {
    **{name: STRING_METHODS[name] for name in ("upper", "lower", "title", "capitalize")},
    **dict.fromkeys(("indent", "indent()"), _indent),
    **dict.fromkeys(("int", "int()"), _parser(whole=True)),
    **dict.fromkeys(("float", "float()"), _parser(whole=False)),
    "length": lambda value, _: length(value),
    "trim": STRING_METHODS["strip"],
    "replace()": STRING_METHODS["replace"],
    "join": _same,
    "join()": _join,
    "string": _same,
}
_LIST: dict[str, Method] = {
    **dict.fromkeys(("sort", "sort()"), _sort),
    **dict.fromkeys(("join", "join()"), _join),
    "list": _same,
    "first": _end(0),
    "last": _end(-1),
    "length": _STRING["length"],
    "reverse": lambda items, _: list(reversed(items)),
    "string": _NUMBER["string"],
    "unique": _unique,
    "map()": _map,
    "selectattr()": _selector(keep=True),
    "rejectattr()": _selector(keep=False),
}
_OBJECT: dict[str, Method] = {
    **OBJECT_METHODS,
    **{f"{name}()": method for name, method in OBJECT_METHODS.items()},
    "length": _STRING["length"],
}
_BY_TYPE: dict[type, dict[str, Method]] = {
    **dict.fromkeys(NUMBERS, _NUMBER),
    **dict.fromkeys(LISTS, _LIST),
    **dict.fromkeys(OBJECTS, _OBJECT),
    bool: _BOOLEAN,
    str: _STRING,
}
_CONSTANT_TIME = frozenset({"safe", "default()", "length", "first", "last", "list"})


def find_filter(name: str) -> Method:
    """The filter of that name. As in the browser, an unknown one fails only when it is applied."""
    by_type = {cls: table[name] for cls, table in _BY_TYPE.items() if name in table}
    for_any, is_free = _ANY.get(name), name in _CONSTANT_TIME

    def apply(value: Any, args: list[Any]) -> Any:
        method = by_type.get(type(value), for_any)
        if method is None:
            raise DialectError(f"there is no filter {excerpt(name)} for {kind(value)}")
        if not is_free and type(value) not in NUMBERS:
            spend_on(value, *args)
        return method(value, args)

    return apply
