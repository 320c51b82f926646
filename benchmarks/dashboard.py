"""How soon each page is drawn, in Chromium: `python -m benchmarks.dashboard STORE`.

A STORE that does not exist is made first: 2 million simulated results of 221 packages on 20 devices.
A time runs from the click until the script has ended and every table and chart is on the screen. Each round
starts a new server and a new browser, and each view gets a package that none has read before.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright

from tests.dashboard.browser import after, drawn, launch
from tests.dashboard.serving import dashboard
from tests.farm import planted, replay
from tests.farm.commands import Shell
from wgfarm import Farm
from wgfarm.store.database import Store
from wgfarm.store.packages import save_package
from wgfarm.store.schema import metadata
from wgfarm_agents.protocol import Verdict
from wgfarm_dashboard.markup import url
from wgfarm_kernels.workload import Workload

PACKAGES, DEVICES, CASES = 221, 20, 19
VENDORS = ("nvidia", "amd", "intel", "apple", "qualcomm")
_COPIED = ("batches", "measurements", "units", "results")

VIEWS = ("Variants", "Cases", "Sizes", "Tunables", "Samples", "Devices", "Runtimes", "Jobs", "History")
FOLLOW = "url => { history.pushState({}, '', url); dispatchEvent(new PopStateEvent('popstate')); }"


def package(number):
    """Packages differ in name and inputs, and have the same plans."""
    cases = [planted.case(f"n{i}", 300 * 3**i // 2**i) for i in range(CASES)]
    for case in cases:
        case["inputs"]["x"]["data"]["end"] += number
        case["outputs"]["y"]["data"] = {"kind": "constant", "value": 0}
    variants = [planted.variant(kind, -rank) for rank, kind in enumerate(("slow", "fast", "lazy"))]
    space = {"WORKGROUP_SIZE": [32, 64, 128, 256]}
    return planted.package(
        name=f"Op{number}", variants=variants, tests=cases[:4], benches=cases[4:], space=space
    )


def post(number):
    vendor = VENDORS[number // 2 % len(VENDORS)]

    def rule(plan):
        wgsl, size = plan.passes[0].wgsl, plan.buffers[0].size
        if "1024u" in wgsl and size > 4096:
            return Verdict("wrong", "skips work")
        taste = random.Random(vendor + wgsl).uniform(1, 1.5)
        return taste * (size**0.6 if "waste" in wgsl else 3 * size**0.5)

    runtime = ("dawn", "wgpu")[number % 2]
    device = replay.device(
        f"{vendor} {number // 2}", vendor, runtime=runtime, features=frozenset({"subgroups"})
    )
    return replay.ReplayPost(device, host=f"host{number // 2}", rule=rule)


def make_store(path):
    """Replays two jobs of one package, and copies their rows for the others, which is far quicker."""
    first = package(0)
    with closing(Store(path)) as store:
        for _ in range(2):
            replay.run(store, first, *map(post, range(DEVICES)), fresh=True)
        with store.write() as db:
            sql = db.exec_driver_sql
            for table in _COPIED:
                sql(f"CREATE TEMP TABLE first_{table} AS SELECT * FROM {table}")
            for number in range(1, PACKAGES):
                other = package(number)
                save_package(db, other)
                renamed = {first.revision: other.revision}
                for ours, theirs in zip(first.cases, other.cases, strict=True):
                    old, new = Workload(first.manifest, ours), Workload(other.manifest, theirs)
                    renamed |= {old.data_key: new.data_key, old.check_key: new.check_key}
                db.connection.create_function("renamed", 1, renamed.get)
                for table in _COPIED:
                    columns = (_copy(f'"{column.name}"', number) for column in metadata.tables[table].c)
                    sql(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM first_{table}")
            sql(
                "UPDATE revisions SET (last_job, method) = (SELECT max(last_job), max(method) FROM revisions)"
            )
            sql(
                "UPDATE jobs SET spec = json_set(spec, '$.revisions', (SELECT json_group_array(id) FROM revisions))"
            )


def _copy(column, number):
    if column.strip('"') in ("id", "unit", "batch", "selected_batch"):
        return f"'1{number:03}' || {column}"
    return f"renamed({column})" if column.strip('"') in ("revision", "data_key", "check_key") else column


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
    store = arguments.store.resolve()
    if not store.exists():
        make_store(store)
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
