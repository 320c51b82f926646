"""The dialect's one error, and the limits that keep a hostile source from holding the process."""

import threading
from typing import Any

from wgfarm_kernels.errors import WgfarmError

MAX_SOURCE = 500_000  # characters
MAX_TOKENS = 100_000
MAX_NESTING = 40  # brackets and blocks in a source; lists and objects in a value; macro calls
MAX_TREE_DEPTH = 200  # each operator of a chain adds a level
MAX_OUTPUT = 4_000_000  # characters

# A step is one operation, one list entry, or CHARS_PER_STEP characters that are read or made.
CHARS_PER_STEP = 8
TEMPLATE_STEPS = 4_000_000
EXPRESSION_STEPS = 100_000
RESULT_STEPS = 16_384  # the size of an expression's value, with shared parts counted each time


class DialectError(WgfarmError):
    """An expression or template is faulty. `line` is set for templates."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line = cause, line

    def __str__(self) -> str:
        return self.cause if self.line is None else f"line {self.line}: {self.cause}"


class _Run(threading.local):
    """The state of the evaluation that this thread is in."""

    steps_left = 0
    calls = 0
    scope_is_private = False


run = _Run()


def spend(steps: int) -> None:
    """Pay for work before doing it, so that the budget bounds memory as well as time."""
    run.steps_left = left = run.steps_left - steps
    if left < 0:
        raise DialectError("past the limit on work and size")


def spend_on(*values: Any) -> None:
    """Pay for one pass over each value, without what is nested in it."""
    steps = 1
    for value in values:
        if type(value) is str:
            steps += len(value) // CHARS_PER_STEP
        elif isinstance(value, (list, tuple, dict)):
            steps += len(value)
    spend(steps)


def excerpt(text: str) -> str:
    """Package text, quoted and cut short for a message."""
    return repr(text if len(text) <= 80 else text[:80] + "...")
