"""A product of value lists. A point is handled as a row: the position of its value in each list."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Value = int | float | str | bool
Point = Mapping[str, Value]
Row = tuple[int, ...]
Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


def identity(value: Value) -> tuple[bool, Value]:
    """A key under which True and 1 differ."""
    return isinstance(value, bool), value


def distinct(values: Sequence[Value]) -> list[Value]:
    return list({identity(value): value for value in values}.values())


def _traits(values: Sequence[Value]) -> list[Floats]:
    """The ways in which two values of a list can differ, each as a table of distances from 0 to 1."""
    if len(values) < 2:
        return []
    tables = [1 - np.eye(len(values))]
    numbers = [value for value in values if not isinstance(value, str | bool)]
    if len(numbers) == len(values) > 2:
        ranks = np.argsort(np.argsort(numbers))
        scales = [np.log(np.array(numbers, float)) if min(numbers) > 0 else ranks]
        if all(isinstance(number, int) for number in numbers):
            scales.append(np.array([int(number).bit_count() <= 1 for number in numbers], float))
        tables += [abs(scale[:, None] - scale) / np.ptp(scale) for scale in scales if np.ptp(scale)]
    return tables


class Grid:
    """`traits` pairs an axis with a table of distances between its values; an axis may have several."""

    def __init__(self, space: Mapping[str, Sequence[Value]]) -> None:
        self._axes = {name: distinct(values) for name, values in space.items()}
        self._positions = {
            name: {identity(value): i for i, value in enumerate(values)}
            for name, values in self._axes.items()
        }
        self.shape = tuple(map(len, self._axes.values()))
        self.size = math.prod(self.shape)
        self.traits = [
            (axis, table) for axis, values in enumerate(self._axes.values()) for table in _traits(values)
        ]

    def point(self, row: Row) -> dict[str, Value]:
        return {name: values[i] for (name, values), i in zip(self._axes.items(), row, strict=True)}

    def row(self, point: Point) -> Row | None:
        """None if the point lies outside the grid. Names that are no axis are ignored."""
        try:
            return tuple(positions[identity(point[name])] for name, positions in self._positions.items())
        except KeyError:
            return None

    def stack(self, rows: Sequence[Row]) -> Rows:
        return np.array(rows, np.intp).reshape(len(rows), len(self.shape))

    def sample(self, rng: np.random.Generator, count: int) -> Rows:
        return rng.integers(self.shape, size=(count, len(self.shape)), dtype=np.intp)

    def mutations(self, rng: np.random.Generator, rows: Rows, count: int) -> Rows:
        """Copies of random `rows`, each with about three values drawn again."""
        parents = rows[rng.integers(len(rows), size=count)]
        return np.where(rng.random(parents.shape) * len(self.shape) < 3, self.sample(rng, count), parents)

    def neighbours(self, rows: Rows) -> Rows:
        """Every row that differs from one of `rows` on at most one axis."""
        blocks = [rows]
        for axis, length in enumerate(self.shape):
            blocks.append(rows.repeat(length, axis=0))
            blocks[-1][:, axis] = np.tile(np.arange(length), len(rows))
        return np.concatenate(blocks)
