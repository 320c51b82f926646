"""The system's Chromium, and waiting for Streamlit in it."""

import shutil

_QUIET = [
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--disable-quic", "--disable-gpu", "--no-first-run"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

_DRAWN = """() => {
  const app = document.querySelector("[data-testid=stApp]");
  const waiting = "[data-stale=true], [data-testid=stSkeleton], [data-testid=stSpinner]";
  const charts = [...document.querySelectorAll("[data-testid=stVegaLiteChart]")];
  return app?.dataset.testScriptState === "notRunning" && document.querySelector(".wg")
    && !document.querySelector(waiting) && charts.every((chart) => chart.querySelector("svg, canvas"));
}"""


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=_QUIET)


def drawn(page):
    """Waits until the script has ended and all that it made is on the screen."""
    page.wait_for_function(_DRAWN, polling=20)
