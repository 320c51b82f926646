import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.dashboard import browser, serving
from tests.farm.commands import Shell

PATIENCE_MS = 90_000


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    return serving.fill(tmp_path_factory.mktemp("store") / "filled.db")


@pytest.fixture(scope="package")
def site(filled, tmp_path_factory):
    """The URL of a dashboard on `filled`, started in a folder whose Streamlit settings would break it."""
    folder = tmp_path_factory.mktemp("site")
    (folder / ".streamlit").mkdir()
    settings = '[server]\nbaseUrlPath = "elsewhere"\n[browser]\ngatherUsageStats = true\n'
    (folder / ".streamlit" / "config.toml").write_text(settings)
    with (
        Shell(folder, STREAMLIT_THEME_BASE="missing.toml") as shell,
        serving.dashboard(shell, "--db", filled) as process,
    ):
        yield process.url


@pytest.fixture(scope="module")
def tabs(filled):
    """After `filled`, which cannot start its event loop beside Playwright's."""
    if not (browser.chromium() or os.environ.get("CI")):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        context = browser.launch(playwright).new_context(viewport={"width": 1400, "height": 1200})
        context.set_default_timeout(PATIENCE_MS)
        yield context


@pytest.fixture
def page(tabs):
    """A tab that may ask nothing of other hosts, and may open no dialog."""
    tab, strays = tabs.new_page(), []
    local = ("http://127.0.0.1:", "data:", "blob:")
    tab.on("request", lambda request: request.url.startswith(local) or strays.append(request.url))
    tab.on("console", lambda line: "Content Security Policy" in line.text and strays.append(line.text))
    tab.on("dialog", lambda dialog: (strays.append(dialog.message), dialog.dismiss()))
    yield tab
    tab.close()
    assert strays == []
