"""One case on one device: what tunables do, and the samples behind the medians."""

import altair as alt
import streamlit as st

from wgfarm.analysis.rows import label
from wgfarm_dashboard import charts, filters, markup, site, words
from wgfarm_dashboard.markup import Html, badge, cell, small, tag, url
from wgfarm_dashboard.pages.subject import Subject
from wgfarm_dashboard.site import Row

SAMPLED = 14


def effects(subject: Subject) -> None:
    case, device = subject.choose_case(), subject.choose_device()
    rows = [row for row in subject.read(site.farm().candidates, case=case, device=device) if row.tunables]
    if not rows:
        return subject.stop("No tunable was varied for this case on this device.")
    with subject.bar:
        variants = list(dict.fromkeys(row.variant for row in rows))
        variant = filters.choose(
            "Variant", "variant", variants, default=next((r.variant for r in rows if r.best), None)
        )
    rows = [row for row in rows if row.variant == variant]
    names = sorted({name for row in rows for name in row.tunables})
    names.sort(key=lambda name: -len({row.tunables.get(name) for row in rows}))

    def effect(*tunables: str) -> list[Row]:
        return subject.read(site.farm().effect, variant, tunables, case=case, device=device)

    left, right = st.columns(2, gap="large")
    with left:
        first = filters.choose("Tunable", "tunable", names)
        markup.heading("Its effect", "A dot for each candidate. The line joins the fastest at each value.")
        _effect_chart(rows, effect(first), first)
    if others := [name for name in names if name != first]:
        with right:
            second = filters.choose("Against", "against", others)
            markup.heading("Both together", "The fastest candidate at each pair of values.")
            _heat_map(effect(first, second), first, second)
    return subject.explain_method(rows)


def _ordered(values: set[object]) -> list[object]:
    return sorted(values, key=lambda value: (0, value) if isinstance(value, int | float) else (1, str(value)))


def _written(value: object) -> str:
    return "default" if value is None else str(value)


def _effect_chart(rows: list[Row], leaders: list[Row], name: str) -> None:
    def points(some: list[Row]) -> alt.Chart:
        return charts.of(
            {
                "x": _written(row.tunables.get(name)),
                "y": row.median_us,
                "low": row.low_us,
                "high": row.high_us,
            }
            | {"candidate": label(row.variant, row.tunables), "time": words.micros(row.median_us)}
            for row in some
            if row.median_us
        ).encode(x=x, tooltip=charts.tips("candidate", "time"))

    if not any(row.median_us for row in rows):
        return markup.notice("No candidate of this variant has a time here.")
    values = list(map(_written, _ordered({row.tunables.get(name) for row in rows})))
    x = alt.X("x:O", title=name, scale=alt.Scale(domain=values), axis=alt.Axis(labelAngle=0))
    y = alt.Y("y:Q", title="Time (µs)", scale=alt.Scale(zero=True))
    layers = [
        points(rows).mark_circle(color=charts.GREY, opacity=0.55, size=45).encode(y=y),
        points(leaders).mark_rule(color=charts.BLUE).encode(y=alt.Y("low:Q", title="Time (µs)"), y2="high:Q"),
        points(leaders)
        .mark_line(color=charts.BLUE, point=alt.OverlayMarkDef(color=charts.BLUE, size=80))
        .encode(y=y),
    ]
    return charts.show(alt.layer(*layers), "Time against a tunable's values")


def _heat_map(leaders: list[Row], first: str, second: str) -> None:
    found = {row.values: row for row in leaders}
    across, down = (_ordered({pair[side] for pair in found}) for side in (0, 1))
    markup.matrix(
        [markup.join(f"{first} →", tag("div", f"{second} ↓")), *map(_written, across)],
        [(_written(y), [_heat(found.get((x, y))) for x in across]) for y in down],
        css="heat",
    )
    markup.legend("fails", "not tried")


def _heat(row: Row | None) -> Html:
    if row is None:
        return cell("missing", words.NOTHING)
    marks = small(*[badge("★ best", strong=True)] * row.best, *[badge("● selected")] * bool(row.selected))
    if row.slowdown:
        faults = small(f"✕ {row.failures} of {row.tried} fail") if row.failures else None
        title = f"{label(row.variant, row.tunables)}: {words.factor(row.slowdown)} the best"
        return cell(markup.shade(1 / row.slowdown), words.micros(row.median_us), marks, faults, title=title)
    if row.failures:
        href = url("correctness", package=row.package, device=row.device)
        return cell("wrong", f"✕ {words.fault(row.status)}", marks, href=href)
    return cell("missing", "skipped" if row.status == "skipped" else "no time")


def samples(subject: Subject) -> None:
    case, device = subject.choose_case(), subject.choose_device()
    every = subject.read(site.farm().candidates, case=case, device=device, samples=True)
    timed = sorted((row for row in every if row.median_us), key=lambda row: row.median_us)
    if not timed:
        return subject.stop("Nothing was timed for this case on this device.")
    rows = [row for rank, row in enumerate(timed) if rank < SAMPLED or row.selected]
    names = ["★ " * row.best + "● " * row.selected + label(row.variant, row.tunables) for row in rows]
    shown = (
        f"The {len(rows)} fastest of {len(timed)} candidates" if len(rows) < len(timed) else "All candidates"
    )
    named = list(zip(names, rows, strict=True))
    markup.heading(
        shown,
        "Left, medians and 95% intervals. Right, each row's samples; clear losers get few. "
        "★ is the best, and ● the selected.",
    )
    left, right = st.columns([5, 2], gap="medium")
    with left:
        _interval_chart(named)
    with right:
        _sample_chart(named)
    return subject.explain_method(rows)


def _interval_chart(named: list[tuple[str, Row]]) -> None:
    title = "Time (µs)"
    base = charts.of(
        {"row": name, "x": row.median_us, "low": row.low_us, "high": row.high_us, "samples": len(row.samples)}
        | {
            "interval": f"{words.micros(row.low_us)} to {words.micros(row.high_us)}",
            "calls a sample": row.calls,
        }
        for name, row in named
    ).encode(
        y=charts.by_row([name for name, _ in named]),
        tooltip=charts.tips("interval", "samples", "calls a sample"),
    )
    x = alt.X("x:Q", title=title, scale=alt.Scale(zero=False, padding=12))
    chart = alt.layer(
        base.mark_circle(color=charts.BLUE, size=90, opacity=1).encode(x=x),
        base.mark_rule(color=charts.BLUE, strokeWidth=3).encode(x=alt.X("low:Q", title=title), x2="high:Q"),
    )
    charts.show(chart, "Medians and intervals of the fastest candidates", rows=len(named))


def _sample_chart(named: list[tuple[str, Row]]) -> None:
    ticks = charts.of(
        {"row": name, "x": time / row.median_us - 1, "time": words.micros(time)}
        for name, row in named
        for time in row.samples
    )
    x = alt.X("x:Q", title="Distance from the row's median", axis=alt.Axis(format="+~%", tickCount=5))
    y = charts.by_row([name for name, _ in named]).axis(labels=False, title=None, grid=True)
    chart = ticks.mark_tick(color=charts.BLUE, opacity=0.8, size=15, thickness=2)
    charts.show(
        chart.encode(x=x, y=y, tooltip=charts.tips("time")), "Each candidate's samples", rows=len(named)
    )
