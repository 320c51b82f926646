"""The ways in which a value becomes text, and a number by way of text."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from . import doubles
from .doubles import NUMBERS
from .limits import CHARS_PER_STEP, MAX_NESTING, DialectError, spend, spend_on
from .values import LISTS, NO_CHARACTER, RECORDS, UNDEFINED, Namespace, is_nothing, kind


def join(parts: list[str], separator: str = "") -> str:
    spend(len(parts) + (sum(map(len, parts)) + len(separator) * len(parts)) // CHARS_PER_STEP)
    return separator.join(parts)


def utf16(text: str) -> bytes:
    """JavaScript measures, indexes and orders strings by these code units."""
    spend_on(text)
    return text.encode("utf-16-be", "surrogatepass")


@dataclass(frozen=True)
class Json:
    """A JSON layout."""

    undefined: str = "null"
    indent: int = 0
    separators: tuple[str, str] = (", ", ": ")
    ensure_ascii: bool = False
    sort_keys: bool = False

    def dump(self, value: Any, depth: int = 0) -> str:
        cls = type(value)
        spend(4)
        if value is None or value is UNDEFINED:
            return self.undefined if value is UNDEFINED else "null"
        if cls in NUMBERS:
            return doubles.show(value) if math.isfinite(value) else "null"
        if cls in (str, bool):
            spend_on(value)
            return json.dumps(value, ensure_ascii=self.ensure_ascii)
        if cls not in (list, dict, Namespace):
            raise DialectError(f"{kind(value)} cannot be printed")
        if depth >= MAX_NESTING or self.indent < 0:
            raise DialectError(f"cannot print with a negative indent or more than {MAX_NESTING} deep")
        comma, colon = self.separators
        spend(self.indent * (depth + 1))
        outer = "\n" + " " * (self.indent * depth) if self.indent else ""
        inner = outer + " " * self.indent
        if cls is list:
            items = [self.dump(item, depth + 1) for item in value]
            return join(["[", inner, join(items, comma + inner), outer, "]"])
        keys = sorted(value, key=_collation_key) if self.sort_keys else value
        items = [join([inner, self.dump(key), colon, self.dump(value[key], depth + 1)]) for key in keys]
        return join(["{", join(items, comma), outer, "}"])


def _collation_key(key: str) -> tuple[str, str]:
    """The order of a browser's `localeCompare`, for the keys where that is simple."""
    spend_on(key)
    if not re.fullmatch(r"\w*", key, re.ASCII):
        raise DialectError("sort_keys needs keys of ASCII letters, digits and underscores")
    return key.lower().replace("_", " "), key.swapcase()


_PRINTED = Json(undefined="undefined")


def printed(value: Any) -> str:
    """What `{{ value }}` gives."""
    if type(value) is float:
        spend(4)
        return doubles.show_float(value)
    if value is NO_CHARACTER:
        return "undefined"
    return _PRINTED.dump(value) if isinstance(value, (list, tuple, dict)) else coerced(value)


def coerced(value: Any) -> str:
    """What `~` and `join` make of a value: JavaScript's own conversion, blind to the tag."""
    cls = type(value)
    if cls is str:
        return str(value)
    if cls in NUMBERS:
        spend(2)
        return doubles.show(value)
    if cls is bool:
        return "true" if value else "false"
    if is_nothing(value):
        return ""
    if cls in LISTS:
        spend_on(value)
        return join(["undefined" if is_nothing(item) else printed(item) for item in value], ",")
    if cls in RECORDS or cls is frozenset:
        return "[object Map]"
    raise DialectError(f"{kind(value)} cannot be printed")


def to_number(value: Any) -> float:
    """JavaScript's `Number(value)`, where none is undefined."""
    if isinstance(value, (int, float)):
        return float(value)
    if is_nothing(value):
        return math.nan
    text = coerced(value)
    spend_on(text)
    return doubles.parse(text)
