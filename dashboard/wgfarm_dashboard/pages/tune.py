"""Choosing edits, seeing what they would do, and taking the package away."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import streamlit as st

from wgfarm.analysis.workbench import Workbench
from wgfarm.export import PATCH, REPORT, Export
from wgfarm.recommend import Advice, Efficiency, Missing, Prediction
from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.markup import Html, cell, small, tag, url
from wgfarm_dashboard.pages import edits
from wgfarm_kernels.edits import Edit

SHOWN = 5

_OBJECTIVES = {"mean": "Geometric mean", "worst": "Worst case", "arithmetic": "Arithmetic mean"}
_REACH = ("Guarded by device", "Portable")


def draw() -> None:
    revisions = {row.package: row.revision for row in site.rows(site.farm().packages())}
    if not revisions:
        return site.explain_emptiness()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        package = filters.package(list(revisions))
        objective = filters.choose("Objective", "objective", list(_OBJECTIVES), _OBJECTIVES.__getitem__)
        portable = filters.switch("Edits", "reach", _REACH) == "Portable"
        allow_unverified = filters.switch("Unverified results", "unverified", ["Ignore", "Trust"]) == "Trust"
    options = {"objective": objective, "portable": portable, "allow_unverified": allow_unverified}
    stamp, behind = _stamp(package)
    bench = _workbench(revisions[package], stamp, options)
    left, right = st.columns([3, 2], gap="large")
    with right:
        markup.heading(
            "Predicted efficiency", "From planning the edited manifest and looking up what it selects."
        )
        figures = st.empty()
    with left:
        markup.heading(
            "Recommendations", "In the order in which they apply. Each gain is on top of those above it."
        )
        if not bench.advised:
            with figures:
                _figures(bench.predict([]))
        with st.spinner("Trying edits against every device"):
            advice = bench.advise()
        ticked = edits.recommended(advice)
        # Edits by hand come first, so that their guarded copies outrank recommended ones.
        chosen = [*edits.by_hand(bench), *ticked]
        markup.notice(*map(site.device_names().shorten, advice.notes))
    with right:
        prediction = bench.predict(chosen)
        with figures:
            _figures(prediction)
        if chosen != ticked and prediction.changes == bench.predict(ticked).changes:
            markup.notice("The changes by hand alter no selection. The variant may be demoted or outranked.")
        _objections(bench, advice, prediction)
        if behind:
            markup.notice("A running job is adding results. Downloads are checked against the newest ones.")
        # A new stamp means new evidence, which may show that a chosen kernel is wrong.
        _downloads(
            package,
            chosen,
            prediction,
            lambda: _workbench(revisions[package], site.farm().stamp(package), options),
        )
        if chosen:
            with st.expander("All changes to manifest.json"):
                edits.show_diff(bench.diff(chosen))
    return None


def _stamp(package: str) -> tuple[str, bool]:
    """The stamp to work with, and whether it is behind. While a job runs, the list must not shift under a tick."""
    now, key = site.farm().stamp(package), f"stamp {package}"
    held = st.session_state.setdefault(key, now)
    if held != now and not any(job.active and package in job.packages for job in site.farm().jobs()):
        held = st.session_state[key] = now
    return held, held != now


@st.cache_resource(max_entries=4, show_spinner="Reading the evidence")
def _workbench(revision: str, stamp: str, options: dict[str, Any]) -> Workbench:
    farm = site.farm()
    return Workbench(farm.study(farm.revision(revision), **options))


def _figures(prediction: Prediction) -> None:
    names = site.device_names()
    rows: list[tuple[object, list[Html]]] = [
        (names.inline(device), [_cell(prediction.before[device]), _cell(prediction.after[device])])
        for device in names.ordered(prediction.before)
    ]
    whole = tag(
        "span", "Overall", title="Over hardware devices, or over software ones if there are no others"
    )
    rows.insert(0, (whole, [_cell(prediction.fleet_before), _cell(prediction.fleet_after)]))
    markup.matrix(["", "Now", "With these edits"], rows, css="prediction")


def _cell(figures: Efficiency) -> Html:
    unknown = small(f"{words.count(figures.unknown, 'case')} unknown") if figures.unknown else None
    if figures.broken:
        others = small(f"others {figures.mean:.1%}") if figures.mean else None
        return cell("wrong", f"✕ {figures.broken} broken", others, unknown)
    if figures.mean is None:
        return cell("missing", "not timed", unknown)
    worst = small(f"worst {figures.worst:.1%}")
    return cell(markup.shade(figures.mean), tag("b", f"{figures.mean:.1%}"), worst, unknown)


def _objections(bench: Workbench, advice: Advice, prediction: Prediction) -> None:
    names = site.device_names()
    if messages := list(dict.fromkeys(names.shorten(found.message) for found in prediction.violations)):
        more = [f"and {len(messages) - SHOWN} more"] * (len(messages) > SHOWN)
        markup.notice(
            "\n• ".join(["These edits are not safe to export.", *messages[:SHOWN], *more]), problem=True
        )
    if prediction.missing:
        lacking = words.count(len(prediction.missing), "candidate")
        markup.notice(
            f"These edits select {lacking} with no result. Measure before you export.", problem=True
        )
    elif advice.missing:
        markup.remark(f"Other edits may gain more, but lack {words.count(len(advice.missing), 'result')}.")
    _offer_to_measure(bench, [*prediction.missing, *advice.missing])


def _offer_to_measure(bench: Workbench, missing: Sequence[Missing]) -> None:
    key = f"measuring {bench.study.package.revision}"
    if key in st.session_state:
        st.fragment(_await_job, run_every=1)(key)
    elif missing and site.action("Measure what is missing", icon=":material/speed:"):
        st.session_state[key] = site.farm().measure(bench.study, missing, detach=True).number
        st.rerun()
    if shortfall := st.session_state.pop("shortfall", ""):
        markup.notice(shortfall, problem=True)


@markup.problems()
def _await_job(key: str) -> None:
    job = site.farm().job(st.session_state[key])
    if not job.active:
        del st.session_state[key]
        st.session_state["shortfall"] = job.shortfall
        st.rerun()
    markup.notice(
        markup.join(tag("a", f"Job {job.number}", href=url("jobs", job=job.number)), " is measuring.")
    )


def _downloads(
    package: str, chosen: list[Edit], prediction: Prediction, newest: Callable[[], Workbench]
) -> None:
    @cache
    def export() -> Export:
        return newest().export(chosen)

    stem = "".join(filter(str.isalnum, words.op(package))) or "package"
    files: dict[str, tuple[str, Callable[[], bytes]]] = {
        "Package": (f"{stem}-tuned.zip", lambda: export().zip()),
        "Patch": (PATCH, lambda: export().files[PATCH]),
        "Report": (REPORT, lambda: export().files[REPORT]),
    }
    with st.container(horizontal=True):
        for label, (name, data) in files.items():
            st.download_button(
                label,
                data,
                name,
                on_click="ignore",
                type="primary" if label == "Package" else "secondary",
                icon=":material/download:",
                disabled=not (chosen and prediction.safe),
            )
