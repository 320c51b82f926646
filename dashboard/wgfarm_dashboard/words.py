"""Numbers and names as the pages write them. None stands for no value."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from wgfarm_dashboard.markup import Html, badge, join, small, tag

NOTHING = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"

_FAULTS = {
    "wrong": "wrong values",
    "compile_error": "does not compile",
    "crash": "crashed",
    "timeout": "timed out",
    "unverified": "disagrees with the others",
    "skipped": "beyond the device's limits",
}
_DEVICE = re.compile(r"(.*) \((\w+)(, software)?\) (\w+)", re.DOTALL)
_ASIDES = re.compile(r"\((R|TM)\)| \(.*\)$")


def figure(value: float | None) -> str:
    """Three significant digits."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def duration(seconds: float | None) -> str:
    if not seconds:
        return NOTHING
    units = (("h", 3600), ("min", 60), ("s", 1), ("ms", 1e-3))
    unit, size = next((pair for pair in units if seconds >= pair[1]), ("µs", 1e-6))
    return f"{figure(seconds / size)} {unit}"


def roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def micros(time: float | None) -> str:
    return duration(time and time / 1e6)


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.0%}" if share >= 0.1 else f"{share:.1%}"


def gain(share: float) -> str:
    """A gain in speed: +4.2%, or from twice as fast, a factor."""
    return factor(1 + share) if share >= 1 else f"{share:+.0%}" if share >= 0.1 else f"{share:+.1%}"


def factor(ratio: float | None) -> str:
    return NOTHING if ratio is None else figure(ratio) + TIMES


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def fault(status: str) -> str:
    """What is the matter with a faulty candidate of this status."""
    return _FAULTS.get(status, status)


def op(package: str) -> str:
    return package.rpartition(".")[2]


class DeviceNames:
    """Short forms of devices' names, hardware first. The hash shows only where two would read alike."""

    def __init__(self, names: Iterable[str]) -> None:
        self._parts = {}
        for name in set(names):
            match = _DEVICE.fullmatch(name)
            adapter, runtime, software, key = match.groups() if match else (name, "", None, "")
            self._parts[name] = (bool(software), _ASIDES.sub("", adapter) or adapter, runtime, key)
        self._alike = Counter(parts[:3] for parts in self._parts.values())

    def ordered(self, names: Iterable[str]) -> list[str]:
        return sorted(set(names), key=self._parts.__getitem__)

    def text(self, name: str) -> str:
        software, adapter = self._parts[name][:2]
        return f"{adapter} · {self._runtime(name)}" + " · software" * software

    def shorten(self, sentence: str) -> str:
        for name in self._parts:
            sentence = sentence.replace(name, self.text(name))
        return sentence

    def inline(self, name: str) -> Html:
        software, adapter = self._parts[name][:2]
        runtime = tag("span", f" {self._runtime(name)}", css="faint")
        return tag("span", adapter, runtime, badge("software") if software else None, title=name)

    def header(self, name: str) -> Html:
        software, adapter = self._parts[name][:2]
        below = small(self._runtime(name), join(" ", badge("software")) if software else None)
        return tag("span", adapter, below, title=name)

    def _runtime(self, name: str) -> str:
        parts = self._parts[name]
        return " ".join(parts[2:]) if self._alike[parts[:3]] > 1 else parts[2]
