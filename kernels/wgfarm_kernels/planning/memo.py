"""Bounded memos. They are keyed by content and shared by the whole process, so edited copies reuse them."""

import hashlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

MISSING: Any = object()
T = TypeVar("T")


def compact(text: str) -> str:
    """A key's text, or its digest if it is long. A package could put one huge value into every key."""
    return text if len(text) <= 256 else hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


class Memo(dict[Hashable, Any]):
    """`memo[key]` is the value or `MISSING`. A hit is one dictionary look-up, with no LRU list to keep.

    When the entries weigh more than `capacity` they become the old generation. Those that are not asked
    for before the next turn are dropped.
    """

    def __init__(self, capacity: int, weigh: Callable[[Any], int] = lambda _: 1) -> None:
        self.capacity, self._weigh = capacity, weigh
        self._weight = 0
        self._old: dict[Hashable, Any] = {}

    def __missing__(self, key: Hashable) -> Any:
        value = self._old.get(key, MISSING)
        return value if value is MISSING else self.put(key, value)

    def put(self, key: Hashable, value: T) -> T:
        if self._weight >= self.capacity:
            self._old, self._weight = dict(self), 0
            self.clear()
        self._weight += self._weigh(value)
        self[key] = value
        return value

    def make(self, key: Hashable, factory: Callable[[], T]) -> T:
        value: T = self[key]
        return self.put(key, factory()) if value is MISSING else value
