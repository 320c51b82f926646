"""Find and replace the tunables and derives that a manifest's expressions name, keeping the rest as typed."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(
    r"""
      "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*'
    | (?P<table>tunables|derive) \s* (?: \.\s*(?P<member>\w+) | \[\s*["'](?P<key>\w+)["']\s*\] )
    | (?: [.|] | is\s+not\b | is\b ) \s*\w+     # a member, a filter or a test
    | (?P<bare>\w+)
    """,
    re.VERBOSE,
)
NOTES = ("$comment", "description")


def tunable(name: str) -> str:
    """A tunable's reference. A derive's is its bare name."""
    return f"tunables.{name}"


def _reference(token: re.Match[str]) -> str:
    name = token["member"] or token["key"] or token["bare"] or ""
    return tunable(name) if token["table"] == "tunables" else name


def strings(value: Any) -> Iterator[str]:
    """The strings in a piece of a manifest, notes aside."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            if key not in NOTES:
                yield from strings(item)
    elif isinstance(value, list):
        for item in value:
            yield from strings(item)


def references(value: Any) -> set[str]:
    return {_reference(token) for text in strings(value) for token in _TOKEN.finditer(text)} - {""}


def substitute(value: Any, replacement: Callable[[str], str | None]) -> Any:
    """A piece of a manifest with each reference replaced, where `replacement` gives text for it."""
    if isinstance(value, str):
        return _TOKEN.sub(lambda token: replacement(_reference(token)) or token[0], value)
    if isinstance(value, dict):
        return {key: item if key in NOTES else substitute(item, replacement) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, replacement) for item in value]
    return value


def dependents(derives: Mapping[str, Any], roots: Iterable[str]) -> list[str]:
    """The derives that read one of the references `roots`, directly or not, in file order."""
    reached = set(roots)
    for name, value in derives.items():
        if references(value) & reached:
            reached.add(name)
    return [name for name in derives if name in reached]


def sources(derives: Mapping[str, Any], roots: Iterable[str]) -> set[str]:
    """The references `roots`, and all that they read through `derives`."""
    reached = set(roots)
    for name in reversed(list(derives)):
        if name in reached:
            reached |= references(derives[name])
    return reached


def literal(value: float | str | bool | None) -> str:
    """A constant in the dialect, whose numbers have no exponent."""
    if value is None:
        return "none"
    if isinstance(value, bool | str):
        return json.dumps(value, ensure_ascii=False)
    digits = str(int(value)) if value == int(value) else format(Decimal(repr(value)), "f")
    return f"({digits})" if value < 0 else digits


def operand(value: Any) -> str:
    """A derive's value as an expression that can stand inside another."""
    if isinstance(value, str):
        return value if re.fullmatch(r"[\w.]+", value) else f"({value})"
    if isinstance(value, list):
        return f"[{', '.join(map(operand, value))}]"
    if isinstance(value, dict):
        members = (f"{literal(key)}: {operand(item)}" for key, item in value.items() if key != "$comment")
        return "{ " + ", ".join(members) + " }"
    return literal(value)
