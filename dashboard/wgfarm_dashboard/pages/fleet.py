"""Hosts, their devices, and how the devices differ."""

from collections.abc import Sequence

import streamlit as st

from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.markup import Html, badge, cell, small, tag, url
from wgfarm_dashboard.site import Row

REFRESH_S = 3

_GROUPS = {
    "features": "Features",
    "limits": "Limits",
    "adapter": "Adapter",
    "language features": "WGSL features",
}
_BYTES = ("BufferSize", "BindingSize", "StorageSize")


def draw() -> None:
    title, button = st.columns([3, 1], vertical_alignment="bottom")
    with title:
        markup.heading(
            "Hosts and devices", "A device is one adapter through one runtime, so a GPU can be two."
        )
    with button, st.container(horizontal_alignment="right"):
        look_button(software=False)
    known = site.farm().devices(look=False)
    if known.empty:
        return markup.notice("This store has seen no device yet. Look for devices, or run `wgfarm devices`.")
    _seats()
    names = words.DeviceNames(known["device"])
    title, choice, which = st.columns([2.4, 2, 1.1], vertical_alignment="bottom")
    with title:
        markup.heading(
            "Features and limits", "What a manifest can ask. Blue is the most on offer, and amber is less."
        )
    with choice:
        devices = filters.several("Devices", "devices", names.ordered(known["device"]), names.text)
    with which:
        everything = filters.switch("Show", "show", ["Differences", "All"]) == "All" or len(devices) == 1
    facts = [fact for fact in site.rows(site.farm().capabilities(devices)) if everything or fact.differs]
    if not facts:
        return markup.notice("These devices have the same features and limits.")
    rows: list[tuple[str, list[Html]]] = []
    for group, caption in _GROUPS.items():
        own = [(fact.name, _cells(fact, devices)) for fact in facts if fact.group == group]
        rows += [(caption, []), *own] if own else []
    return markup.matrix(["", *map(names.header, devices)], rows, css="tight")


def look_button(software: bool) -> None:
    if site.action("Look for devices", icon=":material/search:"):
        with st.spinner("Looking"):
            site.farm().devices(software=software)
        st.rerun()


@st.fragment(run_every=REFRESH_S)
@markup.problems()
def _seats() -> None:
    seats = site.rows(site.farm().devices(look=False))
    names = words.DeviceNames(seat.device for seat in seats)
    order = names.ordered(seat.device for seat in seats)
    seats.sort(key=lambda seat: (seat.host, order.index(seat.device)))
    markup.table(
        ["Host", "Card", "Device", "State", "Backend", "Driver", "Runtime", "Last seen"],
        [
            (
                *(seat.host, small(seat.card)),
                *(names.inline(seat.device), _state(seat), seat.backend, seat.driver),
                *(f"{seat.runtime} {seat.runtime_version}", words.moment(seat.seen)),
            )
            for seat in seats
        ],
        short=True,
    )


def _state(seat: Row) -> Html:
    if seat.job is None:
        return markup.join(seat.state, small(seat.reason))
    return tag("a", badge(f"busy with job {int(seat.job)}", strong=True), href=url("jobs", job=int(seat.job)))


def _cells(fact: Row, devices: Sequence[str]) -> list[Html]:
    values = [fact.values[device] for device in devices]
    most = max((value for value in values if isinstance(value, int)), default=None)
    ranked = fact.group != "adapter" and not fact.name.startswith("min")

    def one(value: object) -> Html:
        if value is None or value == "":
            return cell("missing", "not reported")
        css = "plain" if not (fact.differs and ranked) else "good" if value == most else "slow-2"
        text = _written(fact.name, value)
        return cell(css, tag("b", text) if fact.differs and not ranked else text, title=str(value))

    return list(map(one, values))


def _written(name: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return words.count(len(value), "kind")
    if isinstance(value, int) and name.endswith(_BYTES):
        unit, shift = next(
            (pair for pair in (("TiB", 40), ("GiB", 30), ("MiB", 20)) if value >> pair[1]), ("KiB", 10)
        )
        return f"{value / (1 << shift):.4g} {unit}"
    return f"{value:,}" if isinstance(value, int) else str(value)
