"""Threads for calls that may never return."""

from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.pool import ThreadPool
from typing import TypeVar

T = TypeVar("T")


class Workers:
    """First come, first served. Unlike a `ThreadPoolExecutor`, a stuck one lets its process exit."""

    def __init__(self, threads: int) -> None:
        self._pool = ThreadPool(threads)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._pool.apply_async(work, callback=future.set_result, error_callback=future.set_exception)
        return future
