"""The functions that only templates have."""

from typing import Any

from .doubles import NUMBERS, SAFE, tag_by_value
from .limits import DialectError, spend, spend_on
from .text import coerced, to_number
from .values import LISTS, OBJECTS, UNDEFINED, Function, Namespace, expect, is_nothing, split_keywords


def _range(args: list[Any], _: Any) -> list[float]:
    padded: list[Any] = [*args, None, None, None]
    start, stop, step = padded[:3]
    if is_nothing(stop):
        start, stop = 0, start
    step = 1 if is_nothing(step) else step
    if not expect(step, NUMBERS, "the step of range"):
        raise DialectError("the step of range cannot be 0")
    if type(start) is type(stop) is type(step) is int and max(abs(start), abs(stop)) < SAFE:
        spend(max(0, (stop - start) // step))
        return list(range(start, stop, step))
    if is_nothing(start):
        return []
    at, end, numbers = float(expect(start, NUMBERS, "the start of range")), to_number(stop), []
    while at < end if step > 0 else at > end:
        spend(2)
        numbers.append(tag_by_value(at))
        at += step
    return numbers


def _namespace(args: list[Any], _: Any) -> Namespace:
    given, keywords = split_keywords(args)
    if len(given) > 1:
        raise DialectError("namespace takes at most one object")
    entries = expect(given[0], LISTS | OBJECTS, "the argument of namespace") if given else {}
    spend_on(entries, keywords)
    for pair in entries if type(entries) in LISTS else ():
        if type(pair) not in (list, tuple, str) or len(pair) != 2 or type(pair[0]) is not str:
            raise DialectError("namespace needs [key, value] pairs")
        spend_on(pair[0])
    namespace = Namespace(entries)
    namespace.update(keywords)
    return namespace


def _raise_exception(args: list[Any], _: Any) -> None:
    raise DialectError(f"the template raised {coerced(args[0] if args else UNDEFINED)[:500]!r}")


TEMPLATE_GLOBALS = {
    "range": Function(_range),
    "namespace": Function(_namespace),
    "raise_exception": Function(_raise_exception),
}
