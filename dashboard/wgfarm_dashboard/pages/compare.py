"""One package's times, in several views."""

import streamlit as st

from wgfarm_dashboard import filters, site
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
    view = filters.switch("View", "view", list(_VIEWS), label_visibility="collapsed")
    bar = st.container(horizontal=True, vertical_alignment="bottom")
    with bar:
        package = filters.package(list(packages["package"]))
    return _VIEWS[view](Subject(package, bar))
