"""Where is a kernel wrong, where is it slow, and what should change?"""

import glob
from collections import defaultdict
from collections.abc import Sequence

import streamlit as st

from wgfarm_dashboard import filters, markup, site, words
from wgfarm_dashboard.markup import Html, cell, small, tag, url
from wgfarm_dashboard.site import Row

LISTED = 3
# A smaller gain is not worth a place on the first screen.
NOTABLE = 0.01


def draw() -> None:
    standings = site.read(site.farm().standings)
    if standings.empty:
        return site.explain_emptiness()
    names = site.device_names()
    answers = st.container()
    title, search, choice = st.columns([3, 1.3, 1.7], vertical_alignment="bottom")
    with title:
        markup.heading(
            "Efficiency", "The speed of the selected kernel, as a share of the best correct one's."
        )
    with search:
        text = st.text_input(
            "Package", placeholder="Any", **filters.bound("find", st.query_params.get("find", ""))
        )
    with choice:
        devices = filters.several("Devices", "devices", names.ordered(standings["device"]), names.text)
    if len(devices) < standings["device"].nunique():
        standings = site.read(site.farm().standings, devices=[glob.escape(device) for device in devices])
    packages: dict[str, list[Row]] = defaultdict(list)
    for row in site.rows(standings):
        if (text or "").lower() in row.package.lower():
            packages[row.package].append(row)
    if not packages:
        return markup.notice("No package has that in its name.")
    listed = list(packages.values())
    with answers:
        markup.show(tag("div", _wrong(listed), _slow(listed, names), _change(listed), css="cards"))
    grid, key, pager = st.container(), *st.columns([4, 1])
    with pager:
        shown = filters.page_of(listed)
    with key:
        markup.legend("a selected kernel fails", "not measured")
    with grid:
        markup.matrix(
            ["Largest gain first", *map(names.header, devices)],
            [(_name(own[0]), _cells(own, devices)) for own in shown],
        )
    return None


def _card(question: str, answer: object, entries: Sequence[Html]) -> Html:
    return tag("div", tag("h3", question), tag("p", answer, css="faint"), *entries, css="card")


def _entry(href: str, name: str, detail: str, figure: object) -> Html:
    return tag("a", tag("span", name, small(detail)), tag("b", figure), href=href, title=detail)


def _wrong(packages: Sequence[Sequence[Row]]) -> Html:
    faulty = [own for own in packages if own[0].package_failures or own[0].package_broken]
    faulty.sort(key=lambda own: (-own[0].package_broken, -own[0].package_failures))
    entries = []
    for own in faulty[:LISTED]:
        row, where = (
            own[0],
            f"on {sum(bool(r.failures or r.broken) for r in own)} of {words.count(len(own), 'device')}",
        )
        detail = (
            f"selected in {words.count(row.package_broken, 'case')}"
            if row.package_broken
            else "none is selected"
        )
        figure = markup.alarm(words.count(row.package_failures, "failure"))
        href = url("correctness", package=row.package)
        entries.append(_entry(href, words.op(row.package), f"{where}; {detail}", figure))
    answer = f"Kernels fail in {len(faulty)} of {words.count(len(packages), 'package')}."
    if not faulty:
        unverified = sum(any(row.unverified for row in own) for own in packages)
        answer = "✓ No kernel has failed."
        answer += f" Some cases of {words.count(unverified, 'package')} could not be checked." * bool(
            unverified
        )
    return _card("Where is it wrong?", answer, entries)


def _slow(packages: Sequence[Sequence[Row]], names: words.DeviceNames) -> Html:
    def rank(row: Row) -> tuple[bool, float]:
        return row.software, row.worst

    slow = [[row for row in own if row.worst and row.worst < 1 - NOTABLE] for own in packages]
    entries = []
    for row in sorted((min(own, key=rank) for own in slow if own), key=rank)[:LISTED]:
        cases = site.read(site.farm().cases, row.package, devices=glob.escape(row.device))
        for worst in site.rows(cases.dropna(subset="efficiency").sort_values("efficiency").head(1)):
            href = url("compare", package=row.package, case=worst.case, device=row.device)
            detail = f"{words.micros(worst.median_us)}, could be {words.micros(worst.best_us)}"
            name = f"{words.op(row.package)} · {worst.case}"
            entries.append(
                _entry(href, name, f"{detail} on {names.text(row.device)}", words.percent(worst.efficiency))
            )
    answer = "The least efficient case of each package." if entries else "No timed case has a faster kernel."
    return _card("Where is it slow?", answer, entries)


def _change(packages: Sequence[Sequence[Row]]) -> Html:
    worth = [own[0] for own in packages if own[0].package_broken or (own[0].package_gain or 0) >= NOTABLE]
    worth.sort(key=lambda row: not row.package_broken)
    entries = []
    for row in worth[:LISTED]:
        kind = "software" if row.package_on_software else "hardware"
        detail = (
            "stop selecting a failing kernel" if row.package_broken else f"select faster kernels on {kind}"
        )
        figure = "repair" if row.package_broken else f"up to {words.gain(row.package_gain)}"
        entries.append(
            _entry(url("tune", package=row.package), f"Tune {words.op(row.package)}", detail, figure)
        )
    answer = (
        "Repairs first, then the largest gains in speed."
        if worth
        else "Nothing, as far as has been measured."
    )
    return _card("What do I change?", answer, entries)


def _name(row: Row) -> Html:
    link = tag("a", words.op(row.package), href=url("compare", package=row.package, view="Cases"))
    gain = "" if (row.package_gain or 0) < NOTABLE else f" · up to {words.gain(row.package_gain)}"
    return markup.join(
        link, small(row.package.rpartition(".")[0], gain, " on software" * row.package_on_software)
    )


def _cells(own: Sequence[Row], devices: Sequence[str]) -> list[Html]:
    measured = {row.device: _cell(row) for row in own}
    absent = cell("missing", words.NOTHING, href=url("jobs"), title="Not measured. Launch a job.")
    return [measured.get(device, absent) for device in devices]


def _cell(row: Row) -> Html:
    page = "correctness" if row.broken or (row.failures and not row.timed) else "compare"
    href = url(page, package=row.package, device=row.device)
    title = (
        f"{row.timed} of {words.count(row.cases, 'case')} timed, {row.skipped} skipped, {row.unverified} unverified; "
        f"{words.count(row.failures, 'failing candidate')}"
    )
    if row.broken:
        others = small(f"others {words.percent(row.efficiency)}") if row.timed else None
        return cell("wrong", f"✕ {row.broken} broken", others, href=href, title=title)
    faults = markup.alarm(f"{row.failures} failing") if row.failures else "unverified" * bool(row.unverified)
    if not row.timed:
        text = "skipped" if row.skipped == row.cases else "not timed"
        return cell("missing", text, small(faults), href=href, title=title)
    detail = small(faults or f"worst {words.percent(row.worst)}")
    return cell(
        markup.shade(row.efficiency), tag("b", words.percent(row.efficiency)), detail, href=href, title=title
    )
