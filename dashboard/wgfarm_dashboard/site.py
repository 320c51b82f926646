"""What all pages share: the farm, and its tables for as long as the store has not changed."""

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import pandas as pd
import streamlit as st

from wgfarm import Farm
from wgfarm_dashboard import markup
from wgfarm_dashboard.words import DeviceNames

Row = SimpleNamespace


@dataclass
class _Site:
    farm: Farm
    writable: bool


_site: _Site


def open_site(farm: Farm, writable: bool) -> None:
    global _site
    _site = _Site(farm, writable)


def farm() -> Farm:
    return _site.farm


def writable() -> bool:
    return _site.writable


def action(label: str, **options: Any) -> bool:
    """A button that changes the store or starts work. Only this decides; a browser can press a disabled one."""
    return st.button(label, **options) if writable() else False


def read(table: Callable[..., pd.DataFrame], *arguments: Any, **options: Any) -> pd.DataFrame:
    """One of the `Farm`'s tables of results. All sessions share the frame, so it must not be changed."""
    return _read(farm().stamp(), table.__name__, arguments, options)


@st.cache_resource(max_entries=48, show_spinner=False)
def _read(stamp: str, table: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> pd.DataFrame:
    frame: pd.DataFrame = getattr(farm(), table)(*arguments, **options)
    return frame


def rows(frame: pd.DataFrame) -> list[Row]:
    """With None for every missing value."""
    columns = list(frame.columns)
    values = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    return [Row(**dict(zip(columns, row, strict=True))) for row in values]


def device_names() -> DeviceNames:
    """Ask after reading a table: a running job may add devices."""
    return DeviceNames(farm().devices(look=False)["device"])


def explain_emptiness() -> None:
    markup.heading("No results yet", "This store has none. A first run of the library takes a few minutes.")
    if writable():
        markup.show(markup.tag("a", "Launch a job", href=markup.url("jobs")), ", or run this in a terminal:")
    st.code("wgfarm run", language=None, width="content")
