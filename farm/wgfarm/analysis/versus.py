"""One device against another: their times, and what each offers a manifest."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

from wgfarm.analysis.candidates import Record, candidate_rows, estimate_of, grouped
from wgfarm.analysis.rows import Rows, label
from wgfarm.analysis.tables import Filter
from wgfarm.store.devices import load_devices
from wgfarm_agents.protocol import Device
from wgfarm_agents.statistics import compare

_COLUMNS = (
    *("package", "case", "pick", "first", "second", "first_us", "second_us"),
    *("ratio", "verdict", "borrowed_slowdown"),
)


def versus_rows(db: Connection, where: Filter, *, first: str, second: str) -> Rows:
    """Two rows for each bench case that both devices ran: `pick` is "selected" or "best".

    `ratio` and `verdict` are the second device's time against the first's. `borrowed_slowdown` is what the
    first device's pick would cost on the second, against the best there.
    """
    rows = []
    for records in grouped(
        candidate_rows(db, where).records(), lambda r: (r["package"], r["case"], r["method"])
    ):
        ours, theirs = ([r for r in records if r["device"] == name] for name in (first, second))
        for pick in ("selected", "best"):
            a, b = (next((r for r in side if r[pick]), None) for side in (ours, theirs))
            if a and b:
                borrowed = next((r["slowdown"] for r in theirs if _name(r) == _name(a)), None)
                times = a["median_us"], b["median_us"]
                rows.append(
                    (a["package"], a["case"], pick, _name(a), _name(b), *times, *_judge(a, b), borrowed)
                )
    return Rows(_COLUMNS, rows)


def _name(record: Record) -> str:
    return label(record["variant"], record["tunables"])


def _judge(a: Record, b: Record) -> tuple[float | None, str]:
    if not (a["median_us"] and b["median_us"]):
        return None, "not timed on both"
    if a["clock"] != b["clock"]:
        return None, "timed by different clocks"
    return b["median_us"] / a["median_us"], compare(estimate_of(b), estimate_of(a))


def capability_rows(db: Connection, names: Sequence[str]) -> Rows:
    """A row for each fact of these devices' profiles, with its `values` by device. None is not reported."""
    facts = {device.name: _facts(device) for device in load_devices(db) if device.name in names}
    rows = []
    for key in sorted({key for own in facts.values() for key in own}):
        absent = False if key[0].endswith("features") else None
        values = {name: own.get(key, absent) for name, own in facts.items()}
        rows.append((*key, values, len(set(map(repr, values.values()))) > 1))
    return Rows(("group", "name", "values", "differs"), rows)


def _facts(device: Device) -> dict[tuple[str, str], Any]:
    profile = device.profile
    groups: dict[str, Any] = {
        "adapter": profile.adapter_info,
        "features": dict.fromkeys(profile.features, True),
        "language features": dict.fromkeys(profile.wgsl_features, True),
        "limits": profile.limits,
    }
    return {(group, name): value for group, own in groups.items() for name, value in own.items()}
