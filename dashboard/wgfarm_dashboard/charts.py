"""What the Altair charts share. Field names are always ours; a package's text is only ever a value."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

# Okabe and Ito's palette for colour-blind readers, less the two that one of the themes would swallow.
BLUE, AMBER, GREY = "#2b86cc", "#e69f00", "#8792a2"
_COLOURS = [BLUE, AMBER, "#009e73", "#cc79a7", "#56b4e9", "#d55e00", GREY]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]

_ROW_PIXELS = 26


def of(records: Iterable[Mapping[str, Any]]) -> alt.Chart:
    return alt.Chart(pd.DataFrame(list(records)))


def series(names: Sequence[str], title: str | None = None) -> dict[str, Any]:
    """Encodings that tell the values of the field `series` apart by colour and by shape."""
    legend = alt.Legend(
        orient="top", title=title, titleOrient="left", labelLimit=320, columns=5, symbolOpacity=1
    )
    return {
        "color": alt.Color("series:N", scale=alt.Scale(domain=names, range=_COLOURS), legend=legend),
        "shape": alt.Shape("series:N", scale=alt.Scale(domain=names, range=_SHAPES), legend=legend),
    }


def colour(names: Sequence[str]) -> Any:
    """The colours of `series`, for marks that have no shape."""
    return series(names)["color"]


def log_scale() -> alt.Scale:
    return alt.Scale(type="log", nice=False, padding=16)


def ratio_axis() -> alt.Axis:
    return alt.Axis(
        labelExpr="format(datum.value, '.3~r') + '\N{MULTIPLICATION SIGN}'", tickCount=8, grid=True
    )


def by_row(names: Sequence[str]) -> alt.Y:
    """The field `row` down the side, in this order."""
    axis = alt.Axis(labelLimit=520, title=None, grid=True, maxExtent=520)
    return alt.Y("row:N", scale=alt.Scale(domain=list(dict.fromkeys(names))), axis=axis)


def tips(*fields: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(field=field, type="nominal") for field in fields]


def show(chart: Any, description: str, rows: int = 0, height: int = 340) -> None:
    """A chart `by_row` gives the number of its rows, not a height."""
    sized = chart.properties(height=alt.Step(_ROW_PIXELS) if rows else height)
    st.altair_chart(
        sized.configure_axis(labelFontSize=12, titleFontSize=13), width="stretch", alt=description
    )
