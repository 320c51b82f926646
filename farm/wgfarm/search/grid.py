"""A product of value lists. A point is handled as a row: the position of its value in each list."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from wgfarm_kernels.errors import WgfarmError

MOST_VALUES = 1024  # An axis has tables that grow with the square of its length.

Value = int | float | str | bool
Point = Mapping[str, Value]
Space = Mapping[str, Sequence[Value]]
Row = tuple[int, ...]
Rows = NDArray[np.intp]
Floats = NDArray[np.float64]


def identity(value: Value) -> tuple[bool, Value]:
    """A key under which True and 1 differ."""
    return isinstance(value, bool), value


def distinct(values: Iterable[Value]) -> list[Value]:
    return list({identity(value): value for value in values}.values())


def _scales(values: Sequence[Value]) -> list[Floats]:
    """Ways to lay a list of numbers out from -0.5 to 0.5: by size, and by being a power of two."""
    numbers = [value for value in values if not isinstance(value, str | bool)]
    if len(values) == 2:
        return [np.array([-0.5, 0.5])]
    if not numbers or len(numbers) < len(values):
        return []
    sizes = np.array(numbers, float)
    scales = [np.log(sizes) if sizes.min() > 0 else sizes.argsort().argsort()]
    if all(isinstance(number, int) for number in numbers):
        scales.append(np.array([int(number).bit_count() <= 1 for number in numbers], float))
    return [(scale - scale.min()) / np.ptp(scale) - 0.5 for scale in scales if np.ptp(scale)]


class Grid:
    """`traits` are the ways in which values can differ: an axis, and a table of distances between its values.

    Any two values differ by being other values. Numbers also differ along each of their scales.
    """

    def __init__(self, space: Space) -> None:
        self._axes = {name: distinct(values) for name, values in space.items()}
        for name, values in self._axes.items():
            if len(values) > MOST_VALUES:
                raise WgfarmError(
                    f"{name} has {len(values):,} values; a search takes at most {MOST_VALUES:,}"
                )
        self._positions = {
            name: {identity(value): i for i, value in enumerate(values)}
            for name, values in self._axes.items()
        }
        self.shape = tuple(map(len, self._axes.values()))
        self.size = math.prod(self.shape)
        self._scales = [(axis, s) for axis, values in enumerate(self._axes.values()) for s in _scales(values)]
        self.traits = [(axis, 1 - np.eye(length)) for axis, length in enumerate(self.shape) if length > 1]
        self.traits += [(axis, 2 * (s[:, None] - s) ** 2) for axis, s in self._scales if len(s) > 2]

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

    def coordinates(self, rows: Rows) -> Floats:
        """Where the rows lie on each scale, as scales by rows."""
        return np.array([s[rows[:, axis]] for axis, s in self._scales]).reshape(len(self._scales), len(rows))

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
