"""Widgets whose value lives in the URL. A value that is not among the options is ignored."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import streamlit as st

T = TypeVar("T")

PAGE_ROWS = 50


def bound(key: str, value: object) -> dict[str, Any]:
    """The arguments that give a widget this value, and write the user's changes to the URL."""
    st.session_state[key] = value
    st.session_state["filters"].add(key)
    return {"key": key, "on_change": _write}


def begin_page() -> None:
    st.session_state["filters"] = set()


def _write() -> None:
    """All of the page's filters, since the default of one may depend on the value of another."""
    st.query_params.update(
        {key: st.session_state.get(key) or [] for key in sorted(st.session_state["filters"])}
    )


def _one(key: str, options: Sequence[str], default: str | None) -> dict[str, Any]:
    wanted = st.query_params.get(key)
    return bound(key, wanted if wanted in options else default)


def choose(
    label: str, key: str, options: Sequence[str], name: Callable[[str], str] = str, default: str | None = None
) -> str:
    """One of at least one option."""
    start = default if default in options else options[0]
    return str(st.selectbox(label, options, format_func=name, **_one(key, options, start)))


def maybe(
    label: str, key: str, options: Sequence[str], none: str, name: Callable[[str], str] = str
) -> str | None:
    chosen: str | None = st.selectbox(
        label, options, None, name, placeholder=none, **_one(key, options, None)
    )
    return chosen


def several(label: str, key: str, options: Sequence[str], name: Callable[[str], str] = str) -> list[str]:
    """Those chosen; all, if none are."""
    wanted = [value for value in dict.fromkeys(st.query_params.get_all(key)) if value in options]
    chosen = st.multiselect(
        label, options, format_func=name, placeholder="All", wrap=False, **bound(key, wanted)
    )
    return [option for option in options if option in chosen or not chosen]


def switch(label: str, key: str, options: Sequence[str], **look: Any) -> str:
    """The options are Markdown, so they must be our own words."""
    return str(st.segmented_control(label, options, required=True, **look, **_one(key, options, options[0])))


def package(names: Sequence[str], name: Callable[[str], str] = str) -> str:
    """The choice follows the user from page to page."""
    last = st.session_state.get("last package", "")
    if "package" not in st.query_params and last in names:
        st.query_params["package"] = last
    st.session_state["last package"] = chosen = choose("Package", "package", names, name)
    return chosen


def page_of(items: Sequence[T]) -> Sequence[T]:
    """A long list, `PAGE_ROWS` at a time."""
    if len(items) <= PAGE_ROWS:
        return items

    def span(first: str) -> str:
        return f"{first} to {min(int(first) + PAGE_ROWS - 1, len(items))} of {len(items):,}"

    first = int(choose("Rows", "from", [str(n) for n in range(1, len(items) + 1, PAGE_ROWS)], span))
    return items[first - 1 : first - 1 + PAGE_ROWS]
