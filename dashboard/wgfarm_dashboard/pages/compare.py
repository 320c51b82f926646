"""One package's times, in several views."""

import streamlit as st

from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.pages import across, tunables, variants
from wgfarm_dashboard.pages.subject import Subject

_VIEWS = {
    "Variants": variants.by_device,
    "Cases": variants.cases,
    "Sizes": variants.by_size,
    "Tunables": tunables.effects,
    "Samples": tunables.samples,
    "Devices": across.devices,
    "Runtimes": across.runtimes,
    "Jobs": across.jobs,
    "History": across.history,
}


def draw() -> None:
    packages = site.farm().packages()
    if packages.empty:
        return site.explain_emptiness()
    top = st.container(horizontal=True, vertical_alignment="center")
    with top:
        view = filters.switch("View", "view", list(_VIEWS), label_visibility="collapsed")
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with bar:
        package = filters.package(list(packages["package"]))
    with top:
        _point_to_failures(package)
    return _VIEWS[view](Subject(package, bar))


def _point_to_failures(package: str) -> None:
    """A fast kernel here may be wrong on a case that this view does not show."""
    for row in site.rows(site.read(site.farm().standings, package).head(1)):
        if row.package_failures:
            text = markup.alarm(f"{words.count(row.package_failures, 'failure')} in this package")
            markup.show(markup.tag("a", text, href=markup.url("correctness", package=package)))
