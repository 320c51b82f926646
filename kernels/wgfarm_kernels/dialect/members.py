"""Members, indices, slices and methods. No Python attribute is ever looked up by a source's name."""

import math
import re
from collections.abc import Callable
from typing import Any

from .doubles import INTEGERS, SAFE, WHITESPACE
from .limits import CHARS_PER_STEP, DialectError, spend, spend_on
from .text import utf16
from .values import (
    LISTS,
    NO_CHARACTER,
    OBJECTS,
    RECORDS,
    UNDEFINED,
    Function,
    Undefined,
    bind,
    expect,
    kind,
)

Method = Callable[[Any, list[Any]], Any]
OPTIONAL_INTEGER = INTEGERS | {type(None)}
_WORD = re.compile(f"[^{WHITESPACE}]+")


def clamped(integer: float) -> int:
    """An integer-tagged number as a Python index or count. NaN counts as 0."""
    return 0 if integer != integer else int(max(-SAFE, min(integer, SAFE)))


def length(value: Any) -> int:
    return len(utf16(value)) // 2 if type(value) is str and not value.isascii() else len(value)


def sort_by(items: list[Any], keys: list[Any], case_sensitive: Any, reverse: Any) -> list[Any]:
    expect(case_sensitive, bool, "case_sensitive")
    expect(reverse, bool, "reverse")
    spend(2 * len(items))
    if len(items) < 2 or any(all(key is nothing for key in keys) for nothing in (None, UNDEFINED)):
        return list(items)
    if all(type(key) is str for key in keys):
        keys = [utf16(key if case_sensitive else key.lower()) for key in keys]
    elif not all(isinstance(key, (int, float)) and key == key for key in keys):
        raise DialectError("only numbers, or only strings, can be sorted")
    return [items[i] for i in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def _affix(matches: Callable[[str, str], bool]) -> Method:
    def method(text: str, args: list[Any]) -> bool:
        wanted: Any = args[0] if args else UNDEFINED
        for option in wanted if type(wanted) in LISTS else [wanted]:
            spend_on(option)
            if matches(text, expect(option, str, "a prefix or suffix")):
                return True
        return False

    return method


def _split(text: str, args: list[Any]) -> list[str]:
    separator = args[0] if args else None
    most = expect(args[1], INTEGERS, "maxsplit") if len(args) > 1 else -1
    if not most >= -1:
        raise DialectError("maxsplit must be -1 or more")
    spend(len(text))
    if separator is not None:
        if not expect(separator, str, "a separator"):
            raise DialectError("a separator cannot be empty")
        return text.split(separator, min(clamped(most), len(text)))
    words: list[str] = []
    for word in _WORD.finditer(text):
        if len(words) == most:
            return [*words, text[word.start() :]]
        words.append(word[0])
    return words


def _replace(text: str, args: list[Any]) -> str:
    old, new = (expect(part, str, "an argument of replace") for part in [*args, UNDEFINED, UNDEFINED][:2])
    (count,) = bind(args[2:], count=None)
    most = text.count(old)
    if expect(count, OPTIONAL_INTEGER, "count") is not None and not count < 0:
        most = min(most, clamped(count))
    spend(most * len(new) // CHARS_PER_STEP)
    return text.replace(old, new, most)


def _title(text: str, _: list[Any]) -> str:
    spend(len(text))
    return re.sub(r"\b\w", lambda letter: letter[0].upper(), text, flags=re.ASCII)


def _get(record: dict[str, Any], args: list[Any]) -> Any:
    key = expect(args[0] if args else UNDEFINED, str, "a key")
    return record.get(key, args[1] if len(args) > 1 else None)


def _items(record: dict[str, Any], _: list[Any]) -> list[list[Any]]:
    return [[key, value] for key, value in record.items()]


def _dictsort(record: dict[str, Any], args: list[Any]) -> list[Any]:
    case_sensitive, by, reverse = bind(args, case_sensitive=False, by="key", reverse=False)
    if expect(by, str, "by") not in ("key", "value"):
        raise DialectError("dictsort sorts by 'key' or 'value'")
    return sort_by(
        _items(record, []), list(record if by == "key" else record.values()), case_sensitive, reverse
    )


STRING_METHODS: dict[str, Method] = {
    "upper": lambda text, _: text.upper(),
    "lower": lambda text, _: text.lower(),
    "strip": lambda text, _: text.strip(WHITESPACE),
    "lstrip": lambda text, _: text.lstrip(WHITESPACE),
    "rstrip": lambda text, _: text.rstrip(WHITESPACE),
    "title": _title,
    "capitalize": lambda text, _: text[:1].upper() + text[1:],
    "startswith": _affix(str.startswith),
    "endswith": _affix(str.endswith),
    "split": _split,
    "replace": _replace,
}
OBJECT_METHODS: dict[str, Method] = {
    "get": _get,
    "items": _items,
    "keys": lambda record, _: list(record),
    "values": lambda record, _: list(record.values()),
    "dictsort": _dictsort,
}


def _unsupported(args: list[Any], env: Any) -> Any:
    raise DialectError("a feature set only supports .has(name) and .size")


def feature_object(features: frozenset[str]) -> dict[str, Any]:
    """A feature set as sources see it: an object of methods, whose keys are not the features."""
    has = Function(lambda args, _: bool(args) and type(args[0]) is str and args[0] in features)
    return {"size": len(features), "has": has, **_OTHER_SET_METHODS}


_OTHER_SET_METHODS = dict.fromkeys(("entries", "forEach", "keys", "values"), Function(_unsupported))

# Members that a value can have without holding them as keys.
BUILT_IN_MEMBERS = frozenset({"length", *STRING_METHODS, *OBJECT_METHODS, *feature_object(frozenset())})


def _bound(methods: dict[str, Method], name: str, owner: Any) -> Any:
    if name not in methods:
        return UNDEFINED

    def call(args: list[Any], _: Any) -> Any:
        spend_on(owner, *args)
        return methods[name](owner, args)

    return Function(call)


def member(value: Any, key: Any) -> Any:
    """`value.key` and `value[key]`."""
    cls = type(value)
    if type(key) is str and value is not NO_CHARACTER:
        spend(len(key) // CHARS_PER_STEP)
        if cls is frozenset:
            value, cls = feature_object(value), dict
        if cls in RECORDS and key in value:
            return value[key]
        if cls in OBJECTS:
            return _bound(OBJECT_METHODS, key, value)
        if key == "length" and (cls is str or cls in LISTS):
            return length(value)
        return _bound(STRING_METHODS, key, value) if cls is str else UNDEFINED
    if type(key) in INTEGERS:
        index = key if type(key) is int else clamped(key)
        if cls in LISTS:
            return value[index] if -len(value) <= index < len(value) else UNDEFINED
        if cls is str:
            if length(value) != len(value):
                raise DialectError("cannot index a string with characters beyond U+FFFF")
            return value[index] if -len(value) <= index < len(value) else NO_CHARACTER
    raise DialectError(f"cannot index {kind(value)} with {kind(key)}")


def sliced(value: Any, start: Any, stop: Any, step: Any) -> Any:
    """Python's slices, but a step of 0 gives nothing, and going backwards a stop of -1 is no stop."""
    expect(value, LISTS | {str}, "what is sliced")
    bounds = [expect(bound, INTEGERS | {Undefined}, "a slice bound") for bound in (start, stop, step)]
    if any(bound is not UNDEFINED and math.isnan(bound) for bound in bounds):
        raise DialectError("a slice bound cannot be NaN")
    first, last, stride = (None if bound is UNDEFINED else clamped(bound) for bound in bounds)
    if stride is not None and stride < 0 and last == -1:
        last = None
    spend_on(value)
    part = value[:0] if stride == 0 else value[first:last:stride]
    return part if type(value) is str else list(part)
