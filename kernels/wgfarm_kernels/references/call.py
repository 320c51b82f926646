"""What a reference is asked, and what it answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = Mapping[str, Array]

_MAX_PRODUCTS = 1 << 40


class NoReference(Exception):
    """Nothing trustworthy is known about this call's result; the message says why."""


@dataclass(frozen=True)
class TensorType:
    dtype: str
    shape: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Call:
    """A case without its data. Tensors go by the manifest's port names.

    `attrs` holds the manifest's defaults, the case's attributes and its args. `input_names` and
    `output_names` give the upstream name of every declared port, in order, whether the case has it or not.
    """

    domain: str
    name: str
    since_version: int | None
    attrs: Mapping[str, Any]
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    input_names: Mapping[str, str]
    output_names: Mapping[str, str]
    # Every output has a tolerance of the author's.
    declared: bool = False
    substitute_inputs: bool = False

    @property
    def strict(self) -> bool:
        """The author's own inputs and tolerance: a result on the edge of a jump is then meant to be there."""
        return self.declared and not self.substitute_inputs

    @property
    def op_id(self) -> str:
        return f"{self.domain}.{self.name}"

    @property
    def elements(self) -> int:
        return sum(tensor.count for tensor in (*self.inputs.values(), *self.outputs.values()))

    @property
    def half(self) -> bool:
        """Whether an honest kernel might compute in float16."""
        return any(tensor.dtype == "float16" for tensor in (*self.inputs.values(), *self.outputs.values()))


@dataclass(frozen=True)
class Output:
    """A result in high precision, and what decides how far honest arithmetic may stray from it.

    `spread` is the size of the values that are rounded on the way, which cancellation can make greater than
    the result. `terms` is the length of the longest sum, or 0 if nothing is computed at all, and `sum_norm`
    the root of the sum of its squared terms. `slack` is allowed as it is. All are in the result's units, and
    are numbers or arrays that broadcast to it.
    """

    values: Array
    terms: int = 1
    spread: Array | float = 0.0
    sum_norm: Array | float = 0.0
    slack: Array | float = 0.0


def largest(values: Array) -> float:
    """The greatest finite magnitude."""
    return float(np.abs(values).max(initial=0, where=np.isfinite(values)))


def check_products(count: int) -> None:
    if count > _MAX_PRODUCTS:
        raise NoReference(f"the reference would take {count} products; the limit is {_MAX_PRODUCTS}")


def positions(names: Mapping[str, str], formals: Sequence[str], variadic: bool = False) -> dict[str, int]:
    """Where each port stands among an op's formal parameters. Ports that have no place are left out.

    Names decide. Order decides for the others, provided that it agrees with the names that do match.
    """
    index = {formal: position for position, formal in enumerate(formals[:-1] if variadic else formals)}
    folded = {formal.casefold(): position for formal, position in index.items()}
    found = {port: index.get(name, folded.get(name.casefold())) for port, name in names.items()}
    named = {port: position for port, position in found.items() if position is not None}
    if len(set(named.values())) < len(named):
        return {}
    in_order = {port: position for position, port in enumerate(names) if variadic or position < len(formals)}
    return in_order if named.items() <= in_order.items() else named
