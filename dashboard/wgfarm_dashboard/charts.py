"""What the Altair charts share. Field names are always ours; a package's text is only ever a value."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from wgfarm_dashboard import words

# Okabe and Ito's palette for colour-blind readers, less the two that one of the themes would swallow.
BLUE, AMBER, GREEN, GREY = "#2b86cc", "#e69f00", "#009e73", "#8792a2"
_COLOURS = [BLUE, AMBER, GREEN, "#cc79a7", "#56b4e9", "#d55e00", GREY]
_SHAPES = ["circle", "square", "triangle-up", "diamond", "cross", "triangle-down"]

_ROW_PIXELS = 26
# Where in a decade ticks may stand, from few to many.
_TICK_STEPS: list[list[float]] = [
    [1],
    [1, 2, 5],
    [1, 1.5, 2, 3, 5, 7],
    [1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 4, 5, 6, 7, 8, 9],
    *([n / k for n in range(k, 2 * k)] + [n / 2 for n in range(4, 20)] for k in (10, 50)),
]


def of(records: Iterable[Mapping[str, Any]]) -> alt.Chart:
    return alt.Chart(pd.DataFrame(list(records)))


def series(names: Sequence[str], colours: Sequence[str] = _COLOURS) -> dict[str, Any]:
    """Encodings that tell the values of the field `series` apart by colour and by shape."""
    legend = alt.Legend(orient="top", title=None, labelLimit=320, columns=5, symbolOpacity=1)
    return {
        "color": alt.Color("series:N", scale=alt.Scale(domain=names, range=colours), legend=legend),
        "shape": alt.Shape("series:N", scale=alt.Scale(domain=names, range=_SHAPES), legend=legend),
    }


def colour(names: Sequence[str]) -> Any:
    """The colours of `series`, for marks that have no shape."""
    return series(names)["color"]


def logarithmic(values: Iterable[float], title: str, form: str = ",~r", suffix: str = "") -> dict[str, Any]:
    """The arguments of an `alt.X` or `alt.Y`. Vega's own ticks are too many or too few on such a scale."""
    ordered = sorted(values)
    low, high = ordered[0] / 1.03, ordered[-1] * 1.03
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for steps in _TICK_STEPS:
        ticks = [tick for power in decades for step in steps if low <= (tick := step * 10.0**power) <= high]
        if len(ticks) >= 4:
            break
    return {
        "title": title,
        "scale": alt.Scale(type="log", domain=[low, high], nice=False, padding=10),
        "axis": alt.Axis(values=ticks, labelExpr=f"format(datum.value, '{form}') + '{suffix}'", grid=True),
    }


def ratios(values: Iterable[float], title: str) -> dict[str, Any]:
    return logarithmic([1, *values], title, suffix=words.TIMES)


def by_row(names: Sequence[str]) -> alt.Y:
    """The field `row` down the side, in this order."""
    axis = alt.Axis(labelLimit=520, title=None, grid=True, maxExtent=520)
    return alt.Y("row:N", scale=alt.Scale(domain=list(dict.fromkeys(names))), axis=axis)


def tips(*fields: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(field=field, type="nominal") for field in fields]


def show(chart: Any, description: str, rows: int = 0, height: int = 340) -> None:
    """A chart `by_row` gives the number of its rows, not a height."""
    sized = chart.properties(
        height=alt.Step(_ROW_PIXELS) if rows else height, padding={"right": 14, "top": 4, "bottom": 8}
    )
    st.altair_chart(
        sized.configure_axis(labelFontSize=12, labelFlush=False, titleFontSize=13),
        width="stretch",
        alt=description,
    )
