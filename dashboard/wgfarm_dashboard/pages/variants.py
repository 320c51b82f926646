"""Variants against each other: by device, by case and by problem size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import altair as alt
import streamlit as st

from wgfarm.analysis.rows import label
from wgfarm_dashboard import charts, filters, markup, site, words
from wgfarm_dashboard.markup import Html, badge, cell, small, tag, url
from wgfarm_dashboard.pages.subject import QUANTITIES, Subject
from wgfarm_dashboard.site import Row

_SLOWDOWN = "Time, as a multiple of the best"
_SIZES = {
    "elements": "Elements in all inputs and outputs",
    "bytes": "Bytes moved",
    "flops": "Floating-point operations",
}


def amount(row: Row, quantity: str) -> str:
    column, unit = QUANTITIES[quantity]
    value = getattr(row, column)
    return words.micros(value) if quantity == "Time" or value is None else f"{words.figure(value)} {unit}"


def by_device(subject: Subject) -> None:
    case, quantity = subject.choose_case(), subject.choose_quantity()
    rows = subject.read(site.farm().variants, case=case)
    if not rows:
        return subject.stop("No variant ran this case on any device.")
    found = {(row.variant, row.device): row for row in rows}
    ran = set(subject.benches["device"][subject.benches["case"] == case])
    devices = [device for device in subject.devices if device in ran]
    variants = list(dict.fromkeys(row.variant for row in rows))
    absent = cell("missing", "not eligible")
    chosen = {row.device: _selected_cell(row) for row in rows if row.selected_status}
    lines: list[tuple[str, list[Html]]] = [
        ("What the manifest selects", [chosen.get(device, absent) for device in devices]),
        ("Each variant at its fastest", []),
    ]
    for name in variants:
        lines.append(
            (name, [_cell(found[name, d], quantity) if (name, d) in found else absent for d in devices])
        )
    markup.matrix([case, *map(subject.names.header, devices)], lines, css="variants")
    markup.legend("fails", "no result")
    if others := [subject.names.text(device) for device in subject.devices if device not in ran]:
        markup.remark(f"This case has not run on {', '.join(others)}.")
    if timed := [row for row in rows if row.slowdown]:
        _slowdowns(subject, timed, variants)
    return subject.explain_method(rows)


def _selected_cell(row: Row) -> Html:
    place = {"package": row.package, "device": row.device}
    mark, name = badge("● selected"), small(label(row.variant, row.selected_tunables))
    if row.selected_faulty:
        failure = tag("span", f"✕ {words.fault(row.selected_status)} ", mark)
        return cell("wrong", failure, name, href=url("correctness", **place))
    if not row.selected_slowdown:
        return cell("missing", tag("span", "no time ", mark), name)
    time = tag("b", words.micros(row.selected_us)), f" · {words.factor(row.selected_slowdown)} "
    href = url("compare", view="Samples", case=row.case, **place)
    return cell(markup.shade(1 / row.selected_slowdown), tag("span", *time, mark), name, href=href)


def _cell(row: Row, quantity: str) -> Html:
    place = {"package": row.package, "device": row.device}
    marks = [badge("★ best", strong=True)] * row.best + [badge("● selected")] * row.selected
    marks += [badge("demoted")] * row.demoted + [badge("superseded")] * row.superseded
    marks += [badge("unverified")] * (row.status == "unverified" and not row.faulty)
    faults = (
        small(f"✕ {row.failures} of {row.tried} settings fail") if row.failures and row.tried > 1 else None
    )
    if row.failures and not row.median_us:
        failure = tag("span", f"✕ {words.fault(row.status)} ", *marks)
        return cell("wrong", failure, faults, href=url("correctness", **place))
    if not row.slowdown:
        return cell("missing", tag("span", "skipped " if row.status == "skipped" else "no time ", *marks))
    ratio = " " if row.best else f" · {words.factor(row.slowdown)} "
    view = "Tunables" if row.tunables else "Samples"
    return cell(
        markup.shade(1 / row.slowdown),
        tag("span", tag("b", amount(row, quantity)), ratio, *marks),
        *(small(label("", row.tunables)), faults),
        href=url("compare", view=view, case=row.case, variant=row.variant, **place),
        title=f"95% interval: {words.micros(row.low_us)} to {words.micros(row.high_us)}",
    )


def _slowdowns(subject: Subject, rows: list[Row], variants: list[str]) -> None:
    def point(row: Row, slowdown: float, time: float, candidate: str) -> dict[str, Any]:
        device = subject.names.text(row.device)
        return {
            "row": device,
            "series": row.variant,
            "x": slowdown,
            "candidate": candidate,
            "time": words.micros(time),
        }

    every = [slowdown for row in rows for slowdown in (row.slowdown, row.selected_slowdown) if slowdown]
    x = alt.X("x:Q", **charts.ratios(every, _SLOWDOWN))
    devices = subject.names.ordered(row.device for row in rows)
    y = charts.by_row([subject.names.text(device) for device in devices])
    shared: dict[str, Any] = {"x": x, "y": y, "tooltip": charts.tips("candidate", "time")}
    points = charts.of(point(r, r.slowdown, r.median_us, label(r.variant, r.tunables)) for r in rows)
    layers = [
        points.mark_point(filled=True, size=130, opacity=0.9).encode(
            **shared, **charts.series(sorted(variants))
        )
    ]
    if chosen := [point(r, r.selected_slowdown, r.selected_us, "selected") for r in rows if r.selected_us]:
        layers.append(charts.of(chosen).mark_point(size=380, color=charts.GREY, opacity=1).encode(**shared))
    markup.heading("Distance from the best", "The ring is the selected kernel.")
    charts.show(alt.layer(*layers), "Each variant's slowdown on each device", rows=len(devices))


def cases(subject: Subject) -> None:
    found = {(row.case, row.device): row for row in site.rows(subject.benches)}
    names = list(dict.fromkeys(subject.benches.sort_values(["software", "efficiency"])["case"]))
    with subject.bar:
        shown = filters.page_of(names)
    markup.heading("Efficiency by case", "The selected kernel's speed as a share of the best, and its time.")
    markup.matrix(
        ["Least efficient first", *map(subject.names.header, subject.devices)],
        [(name, [_case_cell(found.get((name, device))) for device in subject.devices]) for name in shown],
    )
    markup.legend("the selected kernel fails", "no result")


def _case_cell(row: Row | None) -> Html:
    if row is None:
        return cell("missing", "not measured")
    if row.broken:
        href = url("correctness", package=row.package, device=row.device)
        return cell("wrong", f"✕ {words.fault(row.selected_status)}", href=href)
    href = url("compare", package=row.package, case=row.case, device=row.device)
    if not row.median_us:
        return cell("missing", "not timed" if row.selected else "skipped", href=href)
    time = small(words.micros(row.median_us), f" · ✕ {row.failures} failing" * bool(row.failures))
    if row.efficiency is None:
        return cell(
            "plain", "not rated", time, href=href, title="The case pins tunables, or outputs disagree."
        )
    title = (
        f"Selected: {row.selected}. Best: {label(row.best, row.best_tunables)}, {words.micros(row.best_us)}."
    )
    return cell(
        markup.shade(row.efficiency), tag("b", words.percent(row.efficiency)), time, href=href, title=title
    )


def by_size(subject: Subject) -> None:
    device = subject.choose_device()
    with subject.bar:
        sizes = [size for size in reversed(_SIZES) if subject.benches[size].any()] or ["elements"]
        sizes.sort(key=lambda size: -subject.benches[size].count())
        by = filters.choose("Size in", "size", sizes)
    rows = subject.read(site.farm().scaling, by, device=device)
    if not rows:
        return subject.stop("Nothing has been timed on this device.")
    kinds = [row.dtypes + " (host clock)" * (row.clock == "host") for row in rows]
    with subject.bar:
        kind = filters.choose("Input types", "dtypes", sorted(set(kinds), key=lambda k: (-kinds.count(k), k)))
    rows = [row for row, own in zip(rows, kinds, strict=True) if own == kind]
    quantity = subject.choose_quantity()
    column, unit = QUANTITIES[quantity]
    left, right = st.columns(2, gap="large")
    with left:
        markup.heading(f"{quantity} against size", "Each variant with its fastest tunables.")
        title = "Time (µs)" if quantity == "Time" else f"Throughput ({unit})"
        _lines(rows, by, column, partial(charts.logarithmic, title=title))
    with right:
        markup.heading(
            "Where variants cross", "A dashed line marks a size at which another takes a clear lead."
        )
        _lines(rows, by, "slowdown", partial(charts.ratios, title=_SLOWDOWN))
    if crossings := [row for row in rows if row.overtakes]:
        lines = [(r.variant, r.overtakes, r.case, f"{getattr(r, by):,.0f}") for r in crossings]
        markup.table(["Takes the lead", "From", "At the case", by.capitalize()], lines, numbers=(3,))
    return subject.explain_method(rows)


def _lines(rows: list[Row], by: str, column: str, axis: Callable[[list[float]], dict[str, Any]]) -> None:
    points: list[dict[str, Any]] = [
        {
            "x": getattr(row, by),
            "y": getattr(row, column),
            "series": row.variant,
            "crossing": bool(row.overtakes),
        }
        | {
            "case": row.case,
            "candidate": label(row.variant, row.tunables),
            "time": words.micros(row.median_us),
        }
        for row in rows
        if getattr(row, column)
    ]
    if not points:
        return markup.notice("These cases do not declare that quantity.")
    variants = sorted({row.variant for row in rows})
    x = alt.X("x:Q", **charts.logarithmic([point["x"] for point in points], _SIZES[by], "~s"))
    y = alt.Y("y:Q", **axis([point["y"] for point in points]))
    base = charts.of(points).encode(x=x)
    chart = alt.layer(
        base.mark_rule(strokeDash=[4, 4], color=charts.GREY).transform_filter("datum.crossing"),
        base.mark_line().encode(y=y, color=charts.colour(variants)),
        base.mark_point(filled=True, size=70, opacity=1).encode(
            y=y, tooltip=charts.tips("case", "candidate", "time"), **charts.series(variants)
        ),
    )
    return charts.show(chart, "Each variant against problem size", height=400)
