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

# A very short run never shows as running. Then the server's answer, and a silence after it, stand for that.
_WATCH = """() => {
  const watch = window.watch = { ran: false };
  const app = document.querySelector("[data-testid=stApp]");
  new MutationObserver(() => watch.ran = true).observe(app, { attributeFilter: ["data-test-script-state"] });
  const send = window.plainSend ??= WebSocket.prototype.send;
  WebSocket.prototype.send = function (data) {
    this.addEventListener("message", () => {
      clearTimeout(watch.silence);
      watch.silence = setTimeout(() => watch.ran = true, 500);
    });
    send.call(this, data);
  };
}"""


def chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=_QUIET)


def drawn(page):
    """Waits until the script has ended and all that it made is on the screen."""
    page.wait_for_function(_DRAWN, polling=20)


def after(page, action):
    """Does something that makes the script run again, and waits until that is drawn."""
    page.evaluate(_WATCH)
    action()
    page.wait_for_function("() => window.watch.ran", polling=20)
    drawn(page)


def pick(page, label, option):
    """Types into a select box, and takes the first match."""
    box = page.get_by_role("combobox", name=label)
    box.hover()
    box.fill(str(option))
    after(page, page.get_by_role("option").filter(has_text=str(option)).first.click)
    page.keyboard.press("Escape")
