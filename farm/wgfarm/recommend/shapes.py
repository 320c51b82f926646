"""The simple conditions on a call's shapes and types from which shape rules are built."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from wgfarm.recommend.catalog import Catalog
from wgfarm.recommend.fleet import Flags
from wgfarm_kernels.cases import Case
from wgfarm_kernels.dialect import DialectError, compile_expression
from wgfarm_kernels.edits import draft_of, expressions
from wgfarm_kernels.errors import PackageError

_MOST_THRESHOLDS = 20
_NEIGHBOURS = 3
_SHAPE_CALL = re.compile(r"\b(?:numel|dim|inner|outer|rows)\(shapes\.(\w+)(?:, -?\d+)?\)")
_FALLIBLE = re.compile(r"^(\w+|dim\(.*\))( (?:>=|<) \d+)$")


@dataclass(frozen=True, eq=False)
class Condition:
    """A clause and the cases on which it holds. `nearby` has a row for it and each threshold close to it."""

    text: str
    holds: Flags
    nearby: Flags

    @property
    def infallible(self) -> str:
        """The clause for a `demoteWhen`, where an error would reject the variant that a call needs.

        Comparing a missing value is an error. Through `floor` it is false, and numbers compare as before.
        """
        return _FALLIBLE.sub(r"floor(\1)\2", self.text)


def conditions(catalog: Catalog) -> list[Condition]:
    """Those that split the bench cases, each split once, in the manifest's own words where it has some."""
    scopes = [_scope(catalog, case) for case in catalog.cases]
    counted = catalog.fleet.case_weights > 0
    found: dict[bytes, Condition] = {}
    for feature in dict.fromkeys(_features(catalog)):
        values = [_evaluate(feature, scope) for scope in scopes]
        for condition in _splits(feature, values, counted):
            if condition.holds[counted].any() and not condition.holds[counted].all():
                found.setdefault(condition.holds.tobytes(), condition)
    return list(found.values())


def _features(catalog: Catalog) -> Iterator[str]:
    """Expressions that depend on neither the device nor a tunable. Of two that split alike, the first is used."""
    manifest = catalog.package.manifest
    required = [name for name, port in {**manifest.outputs, **manifest.inputs}.items() if not port.optional]
    yield from (f"numel(shapes.{name})" for name in required if name in manifest.outputs)
    yield from _shape_derives(catalog)
    yield from (f"numel(shapes.{name})" for name in required)
    for text in expressions.strings(draft_of(catalog.package).json):
        yield from (call[0] for call in _SHAPE_CALL.finditer(text) if call[1] in required)
    for name in required:
        yield from (f"tensorDtypes.{name}", f"dim(shapes.{name}, -1)", f"rows(shapes.{name}, -1)")


def _shape_derives(catalog: Catalog) -> list[str]:
    return [name for name, node in catalog.planner.derives.items() if not (node.device or node.tunables)]


def _scope(catalog: Catalog, case: Case) -> dict[str, Any]:
    planner = catalog.planner
    for view in catalog.fleet.views:
        with suppress(PackageError):
            call = planner.evaluation(case, view.profile)
            return call.scope({name: call.value(planner.derives[name]) for name in _shape_derives(catalog)})
    return {}


def _evaluate(feature: str, scope: Any) -> Any:
    try:
        return compile_expression(feature).evaluate(scope)
    except DialectError:
        return None


def _splits(feature: str, values: Sequence[Any], counted: Flags) -> Iterator[Condition]:
    seen = [value for value, counts in zip(values, counted, strict=True) if counts]
    if all(isinstance(value, bool) for value in seen):
        yield from _family([feature], [[value is True for value in values]])
        yield from _family([f"not {feature}"], [[value is False for value in values]])
    elif all(isinstance(value, str) for value in seen):
        for word in sorted(set(seen)):
            yield from _family([f"{feature} == {expressions.literal(word)}"], [[v == word for v in values]])
    elif all(type(value) in (int, float) and math.isfinite(value) for value in seen):
        numbers = np.array([value if type(value) in (int, float) else math.nan for value in values])
        cuts = _thresholds(sorted(set(seen)))
        yield from _family([f"{feature} >= {cut}" for cut in cuts], [numbers >= cut for cut in cuts])
        yield from _family([f"{feature} < {cut}" for cut in cuts], [numbers < cut for cut in cuts])


def _family(texts: Sequence[str], holds: Sequence[Any]) -> Iterator[Condition]:
    masks = np.array(holds, dtype=bool)
    for index, text in enumerate(texts):
        yield Condition(text, masks[index], masks[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1])


def _thresholds(values: Sequence[float]) -> list[int]:
    gaps = [(low, high) for low, high in pairwise(values) if low >= 0 and math.floor(high) > low]
    step = math.ceil(len(gaps) / _MOST_THRESHOLDS) or 1
    return [_round_between(low, high) for low, high in gaps[step // 2 :: step]]


def _round_between(low: float, high: float) -> int:
    """A whole number in (low, high], near the geometric middle, with few binary digits."""
    middle = math.sqrt(max(low, 0.5) * high)
    unit = 1 << max(int(middle).bit_length() - 2, 0)
    while unit > 1 and not low < round(middle / unit) * unit < high:
        unit //= 2
    return min(max(round(middle / unit) * unit, math.floor(low) + 1), math.floor(high))
