"""JavaScript's numbers, each tagged as an integer or a float.

The Python type is the tag. An `int` always holds a value that a double can; the three doubles
that it cannot hold (-0, Infinity and NaN, as from `5 % 0`) have types of their own.
"""

import math
import re
from decimal import Decimal

SAFE = 2**53
WHITESPACE = "\t\n\v\f\r \xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_DECIMAL = re.compile(r"[+-]?(?:Infinity|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?)")
_DIGITS = re.compile(r"[+-]?[0-9]+")
_RADIX = re.compile(r"0(?:[xX][0-9a-fA-F]++|[oO][0-7]++|[bB][01]++)")


class NegativeZero(int):
    """-0 with the integer tag: 0 to Python, until it is turned into a float."""

    def __float__(self) -> float:
        return -0.0

    def __repr__(self) -> str:
        return "-0"

    def __str__(self) -> str:
        return "0"


class NonFiniteInteger(float):
    """Infinity or NaN with the integer tag."""


NEGATIVE_ZERO = NegativeZero()
INTEGERS = frozenset({int, NegativeZero, NonFiniteInteger})
NUMBERS = INTEGERS | {float}


def as_integer(x: float) -> float:
    """A whole or non-finite double, with the integer tag."""
    if not math.isfinite(x):
        return NonFiniteInteger(x)
    return NEGATIVE_ZERO if x == 0 and math.copysign(1, x) < 0 else int(x)


def tag_by_value(x: float) -> float:
    return as_integer(x) if x.is_integer() else x


def to_double(x: float) -> float:
    try:
        return float(x)
    except OverflowError:
        return math.inf if x > 0 else -math.inf


def divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def remainder(a: float, b: float) -> float:
    return math.fmod(a, b) if b and math.isfinite(a) else math.nan


def floor(x: float) -> float:
    return math.copysign(math.floor(x), x) if math.isfinite(x) else x


def ceil(x: float) -> float:
    return -floor(-x)


def power(a: float, b: float) -> float:
    if math.isnan(b) or (abs(a) == 1 and math.isinf(b)):
        return math.nan
    try:
        return math.pow(a, b)
    except (ValueError, OverflowError):
        if a < 0 and not b.is_integer():
            return math.nan
        return math.copysign(math.inf, a) if b % 2 == 1 else math.inf


def show(number: float) -> str:
    """The shortest digits that round-trip, laid out as JavaScript does. The tag is ignored."""
    if isinstance(number, int) and -SAFE <= number <= SAFE:
        return str(number)
    x = float(number)
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "Infinity" if x > 0 else "-Infinity"
    if x == 0:
        return "0"
    if 1e-6 <= abs(x) < 1e21:
        return format(Decimal(repr(x)), "f").removesuffix(".0")
    digits, exponent = repr(x).split("e")
    return f"{digits}e{int(exponent):+}"


def show_float(x: float) -> str:
    """A number with the float tag, which keeps `.0` when it is whole."""
    return f"{x:.1f}" if x.is_integer() and abs(x) < 1e21 else show(x)


def parse(text: str) -> float:
    """JavaScript's `Number(text)`."""
    text = text.strip(WHITESPACE) or "0"
    if _RADIX.fullmatch(text):
        return to_double(int(text, 0))
    return float(text) if _DECIMAL.fullmatch(text) else math.nan


def parse_prefix(text: str, whole: bool) -> float | None:
    """JavaScript's `parseInt` or `parseFloat`, tagged to match; None if no number starts the text."""
    match = (_DIGITS if whole else _DECIMAL).match(text.lstrip(WHITESPACE))
    if not match:
        return None
    return as_integer(float(match[0])) if whole else float(match[0])
