"""The form that launches a job. Nothing of it is in the URL, so that no link can load a package."""

import glob
from functools import cache
from typing import Any

import pandas as pd
import streamlit as st

from wgfarm.jobs.request import DEFAULT_PRESET
from wgfarm_dashboard import markup, site, words
from wgfarm_dashboard.pages.fleet import look_button
from wgfarm_kernels.package import Package
from wgfarm_kernels.sources import library_names, load_packages


@cache
def _library() -> dict[str, str]:
    """The library's names, by the source under which a store knows each."""
    return {load_packages(name)[0].source: name for name in library_names()}


@st.fragment
@markup.problems()
def draw() -> None:
    markup.heading("Launch a job", "Tests first, then benchmarks. Only what the store lacks is measured.")
    farm = site.farm()
    stored = site.rows(farm.packages())
    library = _library()
    known = {name: words.op(name) for name in library.values()}
    known |= {
        row.source: f"{words.op(row.package)} in {row.source}" for row in stored if row.source not in library
    }
    # A box that wraps shrinks when it loses the focus, which moves the Launch button from under the click.
    sources = st.multiselect(
        "Packages",
        list(known),
        default=[] if stored else list(library.values()),
        format_func=lambda source: known.get(source, source),
        accept_new_options=True,
        placeholder="Choose, or type a folder or a Hub id",
        wrap=False,
        key="sources",
    )
    packages = [package for source in sources for package in load_packages(source)]
    offered = sorted({case.preset for package in packages for case in package.benches.cases if case.preset})
    seats = farm.devices(look=False)
    names = words.DeviceNames(seats["device"])
    devices = st.multiselect(
        "Devices",
        names.ordered(seats["device"]),
        format_func=names.text,
        placeholder="All GPUs; software if none",
        wrap=False,
    )
    left, right = st.columns([3, 2])
    presets = left.multiselect(
        "Presets", offered, {DEFAULT_PRESET} & {*offered}, placeholder="All", wrap=False
    )
    minutes = right.number_input(
        "Budget (minutes)", 0.1, value=None, step=1.0, format="%g", placeholder="No limit"
    )
    with st.container(horizontal=True, gap="medium"):
        tests_only, fresh = st.checkbox("Tests only"), st.checkbox("Measure afresh")
        software = st.checkbox("Software too") or any(seats["software"][seats["device"].isin(devices)])
    options = {
        "presets": presets,
        "devices": [glob.escape(device) for device in devices],
        "software": software,
    }
    options |= {"tests_only": tests_only, "fresh": fresh, "budget": minutes and minutes * 60}
    with st.container(horizontal=True):
        if (
            site.action("Launch", type="primary", icon=":material/play_arrow:", disabled=not packages)
            and packages
        ):
            st.query_params["job"] = str(farm.run(*packages, detach=True, **options).number)
            st.rerun()
        look_button(software)
    if not packages:
        markup.remark("Choose packages to see an estimate.")
    elif seats.empty:
        markup.remark("Look for devices to see an estimate. A job finds them by itself.")
    else:
        if not (devices or software or seats["software"].all()):
            options["devices"] = [glob.escape(device) for device in seats["device"][~seats["software"]]]
        key = farm.stamp(), len(seats), [package.revision for package in packages]
        _show_estimate(_estimate(key, packages, options), names)


@st.cache_resource(max_entries=8, show_spinner="Estimating")
def _estimate(key: object, _packages: list[Package], options: dict[str, Any]) -> pd.DataFrame:
    return site.farm().estimate(*_packages, **options)


def _show_estimate(estimate: pd.DataFrame, names: words.DeviceNames) -> None:
    markup.table(
        ["Estimate", "Cases", "Plans to measure", "About"],
        [
            (
                *(names.inline(row.device), f"{row.cases:,}", f"{row.to_measure:,} of {row.plans:,}"),
                markup.join(
                    words.roughly(row.seconds), None if row.from_history else markup.small("a first guess")
                ),
            )
            for row in site.rows(estimate)
        ],
        numbers=(1, 2, 3),
        short=True,
    )
    markup.remark("Devices of one card take turns; others work side by side.")
