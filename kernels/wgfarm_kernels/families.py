"""Variant families: templates with `{name}` placeholders, written out once for each case."""

import json
import re
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any

from pydantic import Field

from wgfarm_kernels.errors import PackageError
from wgfarm_kernels.schema import Identifier, Items, Model
from wgfarm_kernels.schema.validation import require, validated

MAX_VARIANTS = 2000
MAX_EXPANDED_CHARACTERS = 16 << 20

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}", re.ASCII)
Values = dict[str, Any]


class _ListedFamily(Model):
    description: str = ""
    variants: Items[Any]
    cases: Items[Annotated[dict[Identifier, Any], Field(min_length=1)]]


class _CrossedFamily(Model):
    description: str = ""
    variants: Items[Any]
    axes: dict[Identifier, Items[Values]]
    exclude: list[Values] = Field(default_factory=list)
    cases: list[dict[Identifier, Any]] = Field(default_factory=list)


def expand_variants(entries: list[Any], file: str) -> Iterator[tuple[str, Any]]:
    """Each variant of the manifest, with the place in the file that it comes from."""
    count, writer = 0, _Writer()
    for index, entry in enumerate(entries):
        place = f"variants[{index}]"
        is_family = isinstance(entry, dict) and entry.keys() & {"cases", "axes", "exclude"}
        try:
            for variant in _members(entry, file, place, writer) if is_family else [(place, entry)]:
                count += 1
                require(count <= MAX_VARIANTS, f"the manifest has more than {MAX_VARIANTS:,} variants")
                yield variant
        except ValueError as error:
            raise PackageError(file, place, str(error)) from None


def _members(entry: Values, file: str, place: str, writer: "_Writer") -> Iterator[tuple[str, Any]]:
    family: _ListedFamily | _CrossedFamily
    if "axes" in entry:
        family = validated(_CrossedFamily, entry, file, place)
        cases = _crossed_cases(family)
    else:
        family = validated(_ListedFamily, entry, file, place)
        cases = family.cases
    for number, values in enumerate(cases):
        for position, template in enumerate(family.variants):
            variant = writer.fill(template, values)
            left = _PLACEHOLDER.search(json.dumps(variant))
            require(not left, f"case {number} gives no value for {left and left[0]}")
            yield f"{place}.variants[{position}] (case {number})", variant


def _crossed_cases(family: _CrossedFamily) -> list[Values]:
    require(len(family.axes) == 2, "a family has exactly two axes")
    axes = {name: _axis(name, points) for name, points in family.axes.items()}
    first, second = axes.values()
    require(len(first) * len(second) <= 10 * MAX_VARIANTS, "the axes have too many cells")
    left, right = ({name for values in axis.values() for name in values} for axis in (first, second))
    for name in sorted((left & right) | ((left | right) & axes.keys())):
        raise ValueError(f"{name} is the name of an axis, or a value on both axes")

    named: dict[tuple[str, ...], Values | None] = {}
    for kind, selectors in (("exclude", family.exclude), ("cases", family.cases)):
        for selector in selectors:
            cell = tuple(selector.get(name) for name in axes)
            known = all(
                isinstance(key, str) and key in axes[name] for name, key in zip(axes, cell, strict=True)
            )
            require(known, f"each of {kind} names a $key of both axes, but one names {cell}")
            require(cell not in named, f"the cell {cell} is named twice in exclude and cases")
            extra = {name: value for name, value in selector.items() if name not in axes}
            require(kind == "cases" or not extra, "an exclude entry names only the two axes")
            named[str(cell[0]), str(cell[1])] = extra if kind == "cases" else None
    cases = [
        first[a] | second[b] | overrides
        for a, b in product(first, second)
        if (overrides := named.get((a, b), {})) is not None
    ]
    require(cases, "exclude leaves no cell")
    return cases


def _axis(name: str, points: list[Values]) -> dict[str, Values]:
    axis: dict[str, Values] = {}
    for point in points:
        values = dict(point)
        key = values.pop("$key", None)
        require(
            all(_is_identifier(word) for word in (key, *values)),
            f"axis {name}: $key and names are identifiers",
        )
        require(key not in axis, f"axis {name} has the $key {key} twice")
        axis[key] = values
    return axis


def _is_identifier(word: object) -> bool:
    return isinstance(word, str) and word.isascii() and word.isidentifier()


class _Writer:
    """Fills templates, and counts what it writes so that a small family cannot grow without bound."""

    def __init__(self) -> None:
        self._written = 0

    def fill(self, template: Any, values: Values) -> Any:
        """A placeholder that is a whole string takes any value: null drops the key, a list joins its list."""
        self._count(template if isinstance(template, str) else "12345678")
        if name := _whole_placeholder(template, values):
            self._count(json.dumps(values[name]))
            return values[name]
        if isinstance(template, str):
            return _PLACEHOLDER.sub(lambda found: self._inline(found, values), template)
        if isinstance(template, list):
            return [item for entry in template for item in self._items(entry, values)]
        if not isinstance(template, dict):
            return template
        filled: Values = {}
        for key, entry in template.items():
            name, value = self.fill(key, values), self.fill(entry, values)
            require(
                isinstance(name, str) and name not in filled, f"the key {key} is not unique text when filled"
            )
            if value is None and entry is not None:
                require(key != "id", f"{entry} is null, but an id cannot be dropped")
            else:
                filled[name] = value
        return filled

    def _items(self, entry: Any, values: Values) -> list[Any]:
        value = self.fill(entry, values)
        if not _whole_placeholder(entry, values):
            return [value]
        require(value is not None, f"{entry} is null in a list; an empty list adds nothing")
        return value if isinstance(value, list) else [value]

    def _inline(self, found: re.Match[str], values: Values) -> str:
        value = values.get(found[1], found[0])
        require(
            isinstance(value, str | int | float), f"{found[0]} is not a scalar, so it must be a whole string"
        )
        text = value if isinstance(value, str) else json.dumps(value)
        self._count(text)
        return text

    def _count(self, text: str) -> None:
        self._written += len(text)
        if self._written > MAX_EXPANDED_CHARACTERS:
            raise ValueError(f"the families expand to more than {MAX_EXPANDED_CHARACTERS:,} characters")


def _whole_placeholder(template: Any, values: Values) -> str | None:
    found = _PLACEHOLDER.fullmatch(template) if isinstance(template, str) else None
    return found[1] if found and found[1] in values else None
