"""Printing. Text from packages is shown as text: never as markup or terminal commands."""

import json
import re
import sys
from collections.abc import Iterable, Sequence

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_NUMBER = re.compile(r"[-+]?[\d.,]+\s?(%|x|µs|ms|s|min|h)?|-|")


def plain(text: object) -> str:
    return _CONTROL.sub("\ufffd", str(text))


def show(text: object = "") -> None:
    print(plain(text))


def say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def show_json(document: object) -> None:
    print(json.dumps(document, allow_nan=False))


def show_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is wrapped or cut, so that names can be copied and lines searched."""
    cells = [[" ".join(str(cell).split()) for cell in row] for row in (header, *rows)]
    columns = list(zip(*cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    pads = [str.rjust if all(map(_NUMBER.fullmatch, column[1:])) else str.ljust for column in columns]
    lines = (
        "  ".join(pad(c, w) for pad, c, w in zip(pads, row, widths, strict=True)).rstrip() for row in cells
    )
    show("\n".join(lines))


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, size in (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}" if seconds / size < 999 else f"{seconds / size:.0f} {unit}"
    return f"{seconds * 1e6:.4g} µs"


def micros(time: float | None) -> str:
    return duration(time and time / 1e6)
