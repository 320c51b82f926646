"""The pages in Chromium, on a store with known times."""

import re
from urllib.parse import parse_qs, urlencode, urlsplit

from playwright.sync_api import expect

from tests.dashboard.browser import after, drawn, pick
from tests.dashboard.serving import DAWN, MARKUP, SOFTWARE, WGPU
from wgfarm_dashboard.words import TIMES


def visit(page, site, path="", **filters):
    page.goto(f"{site}{path}?{urlencode(filters)}")
    drawn(page)


def text(page):
    assert page.get_by_test_id("stException").count() == 0
    return page.get_by_test_id("stMain").inner_text()


def filters(page):
    return {name: values[0] for name, values in parse_qs(urlsplit(page.url).query).items()}


def assert_shown_as_text(page):
    assert MARKUP in text(page)
    assert page.get_by_test_id("stMain").locator("img, .katex, strong, a[href^='//']").count() == 0


def test_markup_shows_as_text_on_every_page(page, site):
    visit(page, site, "compare", case=MARKUP, device=SOFTWARE.name, other=DAWN.name)
    for view in (
        "Cases",
        "Samples",
        "Tunables",
        "Sizes",
        "Devices",
        "Runtimes",
        "Jobs",
        "History",
        "Variants",
    ):
        after(page, page.get_by_role("radio", name=view).click)
        assert page.locator(".notice").count() == 0, text(page)
        if view in ("Cases", "Devices", "Runtimes", "Jobs", "Variants"):
            assert_shown_as_text(page)
    for name in ("Overview", "Fleet", "Jobs", "Correctness", "Tune"):
        after(page, page.get_by_test_id("stHeader").get_by_role("link", name=name).click)
        assert_shown_as_text(page)


def test_a_cell_leads_to_its_worst_case_and_back(page, site):
    visit(page, site)
    assert "Deploy" not in page.inner_text("body")
    page.evaluate("window.sameLoad = true")
    after(page, page.locator(".matrix td a").nth(1).click)
    assert filters(page) == {"package": "ai.onnx.Neg", "device": WGPU.name}
    assert re.search(r"1\.54 ms · 25\.6", text(page)) and "demoted" in text(page)
    after(page, page.go_back)
    assert "Where is it wrong?" in text(page) and page.evaluate("window.sameLoad")


def test_filters_come_back_from_the_url(page, site):
    visit(page, site, "compare")
    pick(page, "Case", "medium")
    after(page, page.get_by_role("radio", name="GB/s").click)
    before = page.locator(".matrix").inner_text()
    assert "26.2 GB/s" in before and filters(page)["case"] == "medium"
    page.reload()
    drawn(page)
    assert page.locator(".matrix").inner_text() == before


def test_a_link_cannot_name_a_package_that_the_store_lacks(page, site):
    visit(page, site, "tune", package="/no/such/folder", objective="x", skip="y")
    assert "Predicted efficiency" in text(page) and "such" not in text(page)


def test_history_keeps_methods_apart(page, site):
    visit(page, site, "compare", view="History", case="large", device=DAWN.name)
    assert "256 µs" in text(page) and "1.79 ms" not in text(page)
    pick(page, "Method", "cold")
    assert "1.79 ms" in text(page) and "256 µs" not in text(page)


def test_jobs_of_different_methods_get_no_ratio(page, site):
    visit(page, site, "compare", view="Jobs", before=2, after=3)
    assert "different methods" in text(page) and TIMES not in text(page)


def test_a_change_by_hand_moves_the_prediction_and_an_unsafe_one_cannot_be_downloaded(page, site):
    visit(page, site, "tune")
    prediction, download = page.locator(".prediction"), page.get_by_role("button", name="Package").last
    recommended = prediction.inner_text()
    expect(download).to_be_enabled()
    pick(page, "Variant", "lazy")
    page.get_by_label("Priority").fill("99")
    after(page, lambda: page.keyboard.press("Enter"))
    assert "broken" in prediction.inner_text() and "not safe to export" in text(page)
    expect(download).to_be_disabled()
    after(page, page.get_by_role("button", name="Undo").click)
    assert prediction.inner_text() == recommended
    pick(page, "Variant", "slow")
    pick(page, "WORKGROUP_SIZE", 32)
    assert "with no result" in text(page)
    expect(download).to_be_disabled()
    expect(page.get_by_role("button", name="Measure what is missing")).to_be_visible()
