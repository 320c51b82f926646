"""HTML in which every plain string is escaped.

Text from a package or a store is shown only through this module, `st.code`, the options of a select box
and a chart's data. Every other Streamlit label is Markdown.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

from wgfarm import WgfarmError

ASSETS = Path(__file__).with_name("assets")

# Below each efficiency, the next shade.
_SHADES = ((0.5, "slow-4"), (0.7, "slow-3"), (0.85, "slow-2"), (0.95, "slow-1"))


class Html(str):
    """A string that is markup already."""


def join(*parts: object) -> Html:
    return Html("".join(p if isinstance(p, Html) else escape(str(p)) for p in parts if p is not None))


def tag(name: str, *children: object, css: str = "", **attributes: str) -> Html:
    pairs = (attributes | {"class": css}).items()
    written = "".join(f' {key}="{escape(value)}"' for key, value in pairs if value)
    return Html(f"<{name}{written}>{join(*children)}</{name}>")


def url(page: str, **filters: object) -> str:
    query = urlencode({name: value for name, value in filters.items() if value}, doseq=True)
    return f"/{page}?{query}".rstrip("?")


def small(*text: object) -> Html:
    return tag("small", *text)


def badge(text: str, strong: bool = False) -> Html:
    return tag("span", text, css="badge strong" if strong else "badge")


def alarm(text: str) -> Html:
    return tag("span", f"✕ {text}", css="alarm")


def bar(share: float) -> Html:
    return tag("span", tag("i", style=f"width: {share:.1%}"), css="bar")


def shade(efficiency: float) -> str:
    return next((css for limit, css in _SHADES if efficiency < limit), "good")


def cell(css: str, *content: object, href: str = "", title: str = "") -> Html:
    """A cell of a `matrix`."""
    return tag("td", tag("a" if href else "div", *content, href=href), css=css, title=title)


def show(*parts: object) -> None:
    # Streamlit strips the indentation of lines, so there must be only one.
    st.html(tag("div", *parts, css="wg").replace("\n", "&#10;"))


def heading(title: object, explanation: object = "") -> None:
    show(tag("h3", title), tag("p", explanation, css="faint"))


def remark(*text: object) -> None:
    show(tag("p", *text, css="faint"))


def notice(*texts: object, problem: bool = False) -> None:
    if texts:
        show(*(tag("div", text, css="notice problem" if problem else "notice") for text in texts))


@contextmanager
def problems() -> Iterator[None]:
    """Shows a `WgfarmError` in place of the rest. Each fragment needs its own, since it runs by itself."""
    try:
        yield
    except WgfarmError as error:
        notice(error, problem=True)


def table(
    header: Sequence[object],
    rows: Iterable[Sequence[object]],
    numbers: Collection[int] = (),
    short: bool = False,
) -> None:
    """`numbers` are the positions of the columns to align right. A `short` table scrolls sooner."""

    def line(name: str, values: Sequence[object]) -> Html:
        return tag("tr", *(tag(name, v, css="number" * (i in numbers)) for i, v in enumerate(values)))

    body = tag("tbody", *(line("td", row) for row in rows))
    whole = tag("table", tag("thead", line("th", header)), body, css="list")
    show(tag("div", whole, css="scroll short" if short else "scroll"))


def matrix(header: Sequence[object], rows: Iterable[tuple[object, Iterable[Html]]], css: str = "") -> None:
    """Each row is its name and its `cell`s."""
    head = tag("thead", tag("tr", *(tag("th", name, scope="col") for name in header)))
    body = tag(
        "tbody",
        *(tag("tr", tag("th", name, scope="row", title=_whole(name)), *cells) for name, cells in rows),
    )
    show(tag("div", tag("table", head, body, css=f"matrix {css}"), css="scroll"))


def _whole(name: object) -> str:
    """A long name is cut short in its cell."""
    return "" if isinstance(name, Html) else str(name)


def legend(wrong: str, missing: str) -> None:
    keys = [("good", "95% of the best speed or more")]
    keys += [(css, f"under {limit:.0%}") for limit, css in reversed(_SHADES)]
    keys += [("wrong", f"✕ {wrong}"), ("missing", missing)]
    show(tag("div", *(tag("span", tag("i", css=css), text) for css, text in keys), css="legend"))
