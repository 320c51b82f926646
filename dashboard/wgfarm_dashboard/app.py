"""What Streamlit runs for each view and each click."""

import streamlit as st

from wgfarm_dashboard import filters, markup
from wgfarm_dashboard.pages import compare, correctness, fleet, jobs, overview, tune

_PAGES = {
    "Overview": overview.draw,
    "Fleet": fleet.draw,
    "Jobs": jobs.draw,
    "Compare": compare.draw,
    "Correctness": correctness.draw,
    "Tune": tune.draw,
}


def main() -> None:
    pages = [st.Page(draw, title=title, url_path=title.lower()) for title, draw in _PAGES.items()]
    page = st.navigation(pages, position="top")
    icon = markup.ASSETS / "icon.svg"
    st.set_page_config(f"{page.title} · wgfarm", str(icon), layout="wide")
    st.logo(str(markup.ASSETS / "logo.svg"))
    st.html(markup.ASSETS / "style.css")
    script = (markup.ASSETS / "links.js").read_text(encoding="utf-8")
    st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
    filters.begin_page()
    with markup.problems():
        page.run()
