"""The whole job in Chromium, on a real device, and browsing beside a job."""

import shutil
import sqlite3
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

from playwright.sync_api import expect

from tests.dashboard import serving
from tests.dashboard.browser import after, drawn, pick
from tests.dashboard.serving import MARKUP
from tests.farm import planted, replay
from tests.farm.commands import Shell, eventually
from wgfarm import Farm
from wgfarm.store import database

PAGES = ("Overview", "Fleet", "Jobs", "Compare", "Correctness", "Tune")


def go(page, name):
    after(page, page.get_by_test_id("stHeader").get_by_role("link", name=name).click)
    assert page.get_by_test_id("stException").count() == 0


def test_a_maintainer_goes_from_an_empty_store_to_a_tuned_package(page, tmp_path):
    variants = [planted.variant("slow", 20), planted.variant("fast", 10), planted.variant("lazy")]
    benches = [planted.case(MARKUP, 20_000)]
    folder = planted.write(tmp_path / "né g", variants=variants, benches=benches, template=serving.TEMPLATE)
    with Shell(tmp_path) as shell, serving.dashboard(shell) as server:
        page.goto(server.url)
        after(page, page.get_by_role("link", name="Launch a job").click)
        after(page, page.get_by_role("button", name="Clear all").first.click)
        pick(page, "Packages", folder)
        page.get_by_role("button", name="Launch").click()
        page.get_by_role("button", name="Cancel").click()
        page.get_by_role("button", name="Resume").click()
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        # The job must outlive the tab that launched it.
        page.goto("about:blank")
        page.goto(f"{server.url}jobs")
        expect(page.get_by_role("heading", name="Job 1 done")).to_be_visible()
        drawn(page)
        pick(page, "Packages", "Neg in")
        expect(page.get_by_text("Plans to measure")).to_be_visible()

        go(page, "Compare")
        expect(page.locator(".matrix thead")).to_contain_text(MARKUP)
        expect(page.locator(".matrix tr", has_text="★ best").locator("th")).to_have_text("fast")
        go(page, "Correctness")
        expect(page.get_by_role("cell", name="1,024", exact=True)).to_be_visible()
        expect(page.get_by_text("1024u")).to_be_visible()

        go(page, "Tune")
        now, then = (page.locator(".prediction td").nth(column) for column in (0, 1))
        tick = page.get_by_test_id("stCheckbox").first.locator("label")
        after(page, tick.click)
        assert now.inner_text() == then.inner_text()
        after(page, tick.click)
        assert now.inner_text() != then.inner_text()
        saved = {}
        for label in ("Package", "Patch", "Report"):
            with page.expect_download() as download:
                page.get_by_test_id("stDownloadButton").get_by_role("button", name=label).click()
            saved[label] = download.value.path()
        with zipfile.ZipFile(saved["Package"]) as archive:
            archive.extractall(tmp_path / "tuned")
            assert saved["Patch"].read_bytes() == archive.read("tuning.patch") != b""
            assert saved["Report"].read_bytes() == archive.read("report.md")
        assert shell.json("check", "tuned")[0]["problems"] == []
        with Farm(tmp_path / "wgfarm.db") as farm:
            assert farm.study(tmp_path / "tuned").advise().prediction.fleet_before.mean > 0.5


def test_the_buttons_find_devices_and_measure_what_an_edit_lacks(page, tmp_path):
    benches = [planted.case("timed", 100_000), planted.case("left out", 50_000)]
    planted.write(tmp_path / "neg", benches=benches)
    with Shell(tmp_path) as shell, serving.dashboard(shell) as server:
        page.goto(f"{server.url}fleet")
        page.get_by_role("button", name="Look for devices").click()
        expect(page.get_by_role("heading", name="Features and limits")).to_be_visible()

        shell.run("run", "neg", "--case", "timed")
        go(page, "Tune")
        download = page.get_by_test_id("stDownloadButton").get_by_role("button", name="Package")
        expect(download).to_be_disabled()
        page.get_by_role("button", name="Measure what is missing").click()
        expect(download).to_be_enabled()
        assert {row["case"] for row in shell.json("results") if row["median_us"]} == {"timed", "left out"}


def test_browsing_never_makes_a_job_wait(page, filled, tmp_path, monkeypatch):
    path = shutil.copy(filled, tmp_path / "wgfarm.db")
    # The job's first wait for a lock, however short, fails it.
    monkeypatch.setattr(database, "LOCK_WAIT_S", 0)
    browsed = Event()

    def keep_running(store):
        states = []
        while not browsed.is_set():
            states.append(replay.run(store, serving.package(), *serving.posts(seconds=0.1), fresh=True).state)
        return states

    with Shell(tmp_path) as shell, serving.dashboard(shell) as server, closing(database.Store(path)) as store:
        page.goto(f"{server.url}fleet")
        drawn(page)
        with ThreadPoolExecutor() as pool:
            jobs = pool.submit(keep_running, store)
            try:
                for name in PAGES:
                    go(page, name)
            finally:
                browsed.set()
        assert set(jobs.result()) == {"done"}
        with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
            # No page needs the write lock.
            writer.execute("BEGIN IMMEDIATE")
            for name in PAGES:
                go(page, name)
                assert page.locator(".problem").count() == 0
            writer.execute("ROLLBACK")
            # An open tab holds no snapshot, which would make the log grow for as long as a job runs.
            eventually(lambda: writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone() == (0, 0, 0), 10)
