"""A package across devices, runtimes, jobs and revisions."""

from collections import Counter
from itertools import permutations

import altair as alt

from wgfarm.analysis.compare import FINDINGS
from wgfarm_dashboard import charts, filters, markup, site, words
from wgfarm_dashboard.markup import Html, badge, join, small, tag
from wgfarm_dashboard.pages.subject import Subject
from wgfarm_dashboard.site import Row

_VERDICTS = {"faster": charts.BLUE, "slower": charts.AMBER, "same": charts.GREEN, "unsure": charts.GREY}
_SHARED_BY_RUNTIMES = ["host", "card", "adapter"]


def devices(subject: Subject) -> None:
    first = subject.choose_device()
    others = [device for device in subject.devices if device != first]
    if not others:
        return subject.stop("This package has been timed on one device only.")
    with subject.bar:
        second = filters.choose("Other device", "other", others, subject.names.text)
    return _versus(subject, first, second)


def runtimes(subject: Subject) -> None:
    seats = site.farm().devices(look=False)
    found = {
        (a.device, b.device)
        for _, card in seats[seats["device"].isin(subject.devices)].groupby(_SHARED_BY_RUNTIMES)
        for a, b in permutations(site.rows(card), 2)
        if a.runtime < b.runtime
    }
    ordered = sorted(found, key=lambda pair: [*map(subject.devices.index, pair)])
    pairs = {" and ".join(map(subject.names.text, pair)): pair for pair in ordered}
    if not pairs:
        return subject.stop("No adapter has timed this package through both runtimes.")
    with subject.bar:
        pair = filters.choose("Adapter", "pair", list(pairs))
    return _versus(subject, *pairs[pair])


def _versus(subject: Subject, first: str, second: str) -> None:
    with subject.bar:
        pick = filters.switch("Kernel", "kernel", ["Best", "Selected"]).lower()
    rows = [row for row in subject.read(site.farm().versus, first, second) if row.pick == pick]
    if not rows:
        return subject.stop("These devices have timed no case in common.")
    a, b = subject.names.text(first), subject.names.text(second)
    differing = sum(row.first != row.second for row in rows)
    markup.heading(
        f"{b} against {a}", f"The {pick} kernel differs in {differing} of {words.count(len(rows), 'case')}."
    )
    _ratios(rows, [row.case for row in rows], f"Time on {b}, as a multiple of that on {a}")
    markup.table(
        ["Case", *map(subject.names.inline, (first, second)), "Ratio", "First's kernel, run on second"],
        [
            (
                row.case,
                *(
                    join(words.micros(row.first_us), small(row.first)),
                    join(words.micros(row.second_us), small(row.second)),
                ),
                join(words.factor(row.ratio), small(row.verdict)),
                f"{words.factor(row.borrowed_slowdown)} the best" if row.borrowed_slowdown else "no time",
            )
            for row in rows
        ],
        numbers=(3, 4),
    )
    return None


def _ratios(rows: list[Row], names: list[str], title: str) -> None:
    points = [
        {"row": name, "x": row.ratio, "one": 1, "series": row.verdict, "ratio": words.factor(row.ratio)}
        for name, row in zip(names, rows, strict=True)
        if row.ratio
    ]
    if points:
        points.sort(key=lambda point: -point["x"])
        look = charts.ratios([point["x"] for point in points], title)
        look["axis"].orient = "top"
        x = alt.X("x:Q", **look)
        base = charts.of(points).encode(x=x, y=charts.by_row([point["row"] for point in points]))
        dots = base.mark_point(filled=True, size=110, opacity=1)
        chart = alt.layer(
            base.mark_rule(color=charts.GREY).encode(x2="one:Q"),
            dots.encode(
                tooltip=charts.tips("ratio"), **charts.series(list(_VERDICTS), list(_VERDICTS.values()))
            ),
        )
        charts.show(chart, "The ratio of two times, for each case", rows=len(points))


def jobs(subject: Subject) -> None:
    ran = {str(job.number): job for job in site.farm().jobs() if subject.package in job.packages}
    if len(ran) < 2:
        return subject.stop("Only one job has run this package. Run it again after a change.")

    def name(number: str) -> str:
        return f"Job {number} · {words.moment(ran[number].created)}"

    with subject.bar:
        first = filters.choose("Before", "before", list(ran), name, default=list(ran)[-2])
        second = filters.choose(
            "After", "after", [number for number in reversed(ran) if number != first], name
        )
    rows = site.rows(site.read(site.farm().compare, int(first), int(second), subject.package))
    for row in rows:
        # A note says why the times cannot be compared, such as that their methods differ.
        row.ratio = row.ratio if row.verdict in _VERDICTS and not row.note else None
    rows.sort(key=lambda row: (row.verdict not in FINDINGS, row.verdict != "faster", -(row.ratio or 0)))
    counts = ", ".join(f"{n} {verdict}" for verdict, n in Counter(row.verdict for row in rows).most_common())
    markup.heading(f"Job {second} against job {first}", f"For the selected kernels: {counts or 'no change'}.")
    with subject.bar:
        shown = list(filters.page_of(rows))
    places = [f"{row.case} · {subject.names.text(row.device)}" for row in shown]
    _ratios(shown, places, "Time after, as a multiple of the time before")
    markup.table(
        ["Case", "Device", "Verdict", "Before", "After", "Ratio"],
        [
            (
                *(
                    f"{row.kind}/{row.case}",
                    subject.names.inline(row.device),
                    join(_verdict(row.verdict), small(row.note)),
                ),
                *(
                    join(words.micros(row.before_us), small(row.before)),
                    join(words.micros(row.after_us), small(row.after)),
                ),
                words.factor(row.ratio),
            )
            for row in shown
        ],
        numbers=(3, 4, 5),
    )
    return None


def _verdict(verdict: str) -> Html:
    if verdict in FINDINGS:
        return markup.alarm(verdict)
    return badge(verdict, strong=True) if verdict in ("faster", "fixed") else tag("span", verdict)


def history(subject: Subject) -> None:
    case, device = subject.choose_case(), subject.choose_device()
    rows = subject.read(site.farm().history, case=case, device=device)
    if not rows:
        return subject.stop("This case has not run on this device.")
    ways = {
        (row.method, row.clock): f"{row.method}, {row.clock} clock" for row in reversed(rows) if row.clock
    }
    if len(ways) > 1:
        with subject.bar:
            way = filters.choose("Method", "method", list(ways.values()))
        rows = [row for row in rows if ways.get((row.method, row.clock), way) == way]
    markup.heading("Over jobs and revisions", "The selected kernel with its 95% interval, and the best one.")
    if timed := [row for row in rows if row.median_us]:
        _timeline(timed)
    markup.table(
        ["Job", "Finished", "Revision", "Selected", "Best", "Efficiency"],
        [
            (
                *(row.job, words.moment(row.finished), row.revision[:8]),
                join(_selected_time(row), small(row.selected)),
                join(words.micros(row.best_us), small(row.best)),
                words.percent(row.efficiency),
            )
            for row in reversed(rows)
        ],
        numbers=(3, 4, 5),
    )
    return None


def _selected_time(row: Row) -> str:
    return markup.alarm(words.fault(row.selected_status)) if row.broken else words.micros(row.median_us)


def _timeline(rows: list[Row]) -> None:
    steps = [f"job {row.job} · {row.revision[:6]}" for row in rows]
    points = [
        {"x": step, "series": series, "y": time, "low": low, "high": high, "time": words.micros(time)}
        for step, row in zip(steps, rows, strict=True)
        for series, time, low, high in (
            ("best", row.best_us, None, None),
            ("selected", row.median_us, row.low_us, row.high_us),
        )
    ]
    kinds, title = ["best", "selected"], "Time (µs)"
    axis = alt.Axis(labelAngle=0, labelOverlap=True)
    base = charts.of(points).encode(
        x=alt.X("x:O", title="Job and revision", scale=alt.Scale(domain=steps), axis=axis)
    )
    y = alt.Y("y:Q", title=title, scale=alt.Scale(zero=True))
    chart = alt.layer(
        base.mark_line().encode(y=y, color=charts.colour(kinds)),
        base.mark_rule(color=charts.AMBER).encode(y=alt.Y("low:Q", title=title), y2="high:Q"),
        base.mark_point(filled=True, size=90, opacity=1).encode(
            y=y, tooltip=charts.tips("time"), **charts.series(kinds)
        ),
    )
    charts.show(chart, "The selected and the best time in each job")
