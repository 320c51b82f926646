"""How soon each page is drawn, in Chromium: `python -m benchmarks.dashboard STORE`.

`python -m benchmarks.scale growth --keep STORE` makes the store. A time runs from the click until the script
has ended and every table and chart is on the screen. Each round starts a new server and a new browser, and
each view has a package that no view has read before, so the server's caches help only where pages share a table.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from tests.dashboard.browser import after, drawn, launch
from tests.dashboard.serving import dashboard
from tests.farm.commands import Shell
from wgfarm import Farm
from wgfarm_dashboard.markup import url

VIEWS = ("Variants", "Cases", "Sizes", "Tunables", "Samples", "Devices", "Runtimes", "Jobs", "History")
FOLLOW = "url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')); }"


def cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:2])
    return total


def one_round(playwright, server, packages):
    """Yields each step's name, its seconds, and the CPU seconds of the server and of the browser."""
    browser = launch(playwright)
    page = browser.new_page(viewport={"width": 1600, "height": 1000})
    page.set_default_timeout(300_000)
    serving = [psutil.Process(server.pid)]

    def timed(name, action):
        def now():
            browsers = [p for p in psutil.Process().children(recursive=True) if p not in serving]
            return time.perf_counter(), cpu_seconds(serving), cpu_seconds(browsers)

        before = now()
        action()
        spent = [b - a for a, b in zip(before, now(), strict=True)]
        assert page.locator("[data-testid=stException], .problem").count() == 0, page.inner_text("body")
        return name, *spent

    def follow(path, **filters):
        return lambda: after(page, lambda: page.evaluate(FOLLOW, url(path, **filters)))

    yield timed(
        "Starting Streamlit in a new browser, with Fleet",
        lambda: (page.goto(f"{server.url}fleet"), drawn(page)),
    )
    for name, path in (("Overview", ""), ("Fleet", "fleet"), ("Jobs", "jobs")):
        yield timed(name, follow(path))
    for view in VIEWS:
        yield timed(f"Compare: {view}", follow("compare", view=view, package=next(packages)))
    yield timed("Correctness", follow("correctness", package=next(packages)))
    yield timed("Tune", follow("tune", package=next(packages)))
    for tick in page.get_by_test_id("stCheckbox").locator("label").all()[:3]:
        yield timed("A tick", lambda tick=tick: after(page, tick.click))
    browser.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    store = arguments.store.resolve(strict=True)
    with Farm(store) as farm:
        names, results = list(farm.packages()["package"]), sum(job.measured for job in farm.jobs())
        print(
            f"{results:,} results, {len(names)} packages, {farm.devices(look=False)['device'].nunique()} devices"
        )
    packages, steps = iter(names * 100), defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as folder,
        Shell(Path(folder)) as shell,
        sync_playwright() as playwright,
    ):
        for _ in range(arguments.rounds):
            with dashboard(shell, "--db", store) as server:
                for name, *seconds in one_round(playwright, server, packages):
                    steps[name].append(seconds)
    print(f"{'seconds':50}{'median':>8}{'worst':>8}{'server CPU':>12}{'browser CPU':>13}")
    for name, rounds in steps.items():
        wall, server, browser = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:50}{wall:8.2f}{max(rounds)[0]:8.2f}{server:12.2f}{browser:13.2f}")
    print(f"load average {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")


if __name__ == "__main__":
    main()
