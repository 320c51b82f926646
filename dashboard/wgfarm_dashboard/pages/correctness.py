"""Each failure, with all that is needed to mend it."""

import glob

import streamlit as st

from wgfarm.analysis.rows import label
from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.markup import Html, alarm, badge, small, tag, url
from wgfarm_dashboard.site import Row
from wgfarm_kernels.hashing import content_hash


def draw() -> None:
    standings = site.read(site.farm().standings)
    if standings.empty:
        return site.explain_emptiness()
    totals = site.rows(standings.drop_duplicates("package"))
    totals.sort(key=lambda row: (-row.package_broken, -row.package_failures, row.package))
    counts = {row.package: words.count(row.package_failures, "failure") for row in totals}
    names = site.device_names()
    columns = st.columns([3, 2.4, 1.6, 1.6])
    with columns[0]:
        package = filters.package(list(counts), lambda name: f"{name} · {counts[name]}")
    own = standings[standings["package"] == package]
    with columns[1]:
        device = filters.maybe("Device", "device", names.ordered(own["device"]), "All", names.text)
    where = {"devices": [glob.escape(device)] if device else []}
    failures = site.rows(site.read(site.farm().failures, package, **where))
    with columns[2]:
        kind = filters.maybe("Kind", "kind", sorted(set(map(_kind, failures))), "All")
    failures = sorted(
        (row for row in failures if kind in (None, _kind(row))), key=lambda row: not row.selected
    )
    cases = site.rows(site.read(site.farm().cases, package, **where))
    if failures:
        with columns[3]:
            shown = filters.page_of(failures)
        chosen = next((row for row in failures if _id(row) == st.query_params.get("failure")), shown[0])
        markup.table(
            ["Failure", "Case", "Candidate", "Device"],
            [
                (
                    _link(row, row is chosen),
                    f"{row.kind}/{row.case}",
                    _candidate(row),
                    names.inline(row.device),
                )
                for row in shown
            ],
            short=True,
        )
        _detail(chosen, names)
    else:
        markup.notice(f"✓ No kernel of {package} has failed{' on this device' * bool(device)}.")
    _doubts(cases, names)
    return None


def _kind(row: Row) -> str:
    return words.fault(row.status) if row.variant else "faulty case"


def _id(row: Row) -> str:
    return content_hash([row.kind, row.case, row.device, row.variant, row.tunables, row.mask])[:10]


def _link(row: Row, current: bool) -> Html:
    href = url("correctness", **st.query_params.to_dict() | {"package": row.package, "failure": _id(row)})
    return tag("a", alarm(_kind(row)), href=href, css="current" * current)


def _candidate(row: Row) -> Html:
    marks = [
        badge("selected", strong=True) if row.selected else None,
        badge("demoted") if row.demoted else None,
    ]
    return markup.join(label(row.variant, row.tunables, row.mask) or words.NOTHING, " ", *marks)


def _detail(row: Row, names: words.DeviceNames) -> None:
    found = site.farm().reproduce(vars(row))
    place = (
        f"{row.kind}/{row.case} on {names.text(row.device)}, in job {row.job}, at revision {row.revision[:8]}"
    )
    markup.heading(_candidate(row) if row.variant else "The case itself", place)
    facts, source = st.columns(2, gap="medium")
    with facts:
        _caption("The compiler's message" if row.status == "compile_error" else "What happened")
        st.code(row.reason or _kind(row), language=None, wrap_lines=True)
        _caption("To reproduce it")
        st.code(found.command, language="bash", wrap_lines=True)
        if row.differences:
            _caption("First differing elements")
            lines = [(port, f"{index:,}", *map(_value, values)) for port, index, *values in row.differences]
            markup.table(
                ["Output", "Index", "Found", "The others" if row.status == "unverified" else "Expected"],
                lines,
                numbers=(1, 2, 3),
            )
    with source:
        for number, wgsl in enumerate(found.shaders, 1):
            if wgsl not in found.shaders[: number - 1]:
                _caption(
                    f"WGSL of pass {number} of {len(found.shaders)}" if len(found.shaders) > 1 else "WGSL"
                )
                tall = wgsl.count("\n") > 26
                # Streamlit drops a first empty line, which would put the compiler's line numbers off by one.
                st.code("\n" + wgsl, language="wgsl", line_numbers=True, height=520 if tall else "content")
        if not found.shaders:
            _caption("WGSL")
            markup.remark(
                "This wgfarm no longer makes the plan that ran." if row.plan else "None could be made."
            )


def _caption(text: str) -> None:
    markup.show(tag("b", text, css="caption"))


def _value(value: object) -> str:
    return f"{value:.9g}" if isinstance(value, float) and not value.is_integer() else str(value)


def _doubts(cases: list[Row], names: words.DeviceNames) -> None:
    """Cases that are not known to be right, though nothing failed."""
    reasons = {
        "unverified": "it ran, and nothing independent could check it",
        "skipped": "the selected kernel is beyond the device's limits",
    }
    doubtful = [row for row in cases if row.selected_status in reasons and not row.broken]
    if doubtful:
        markup.heading("Not known to be right")
        rows = [
            (
                markup.join(r.selected_status, small(reasons[r.selected_status])),
                f"{r.kind}/{r.case}",
                r.selected,
                names.inline(r.device),
            )
            for r in doubtful
        ]
        markup.table(["State", "Case", "Selected variant", "Device"], rows, short=True)
