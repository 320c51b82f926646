"""Who gets in, and what the server reaches for."""

import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

from tests.dashboard import serving
from tests.farm import network
from tests.farm.commands import Shell

PASSWORD = "sésame & co"
ALONE = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


def ask(url, path="/", body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("POST" if body else "GET", path, body, headers)
        return connection.getresponse()


def connect(url, **headers):
    """The status of a WebSocket handshake; 101 is a session."""
    handshake = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    return ask(
        url, "/_stcore/stream", **handshake, **{"Sec-WebSocket-Key": "a" * 22 + "=="}, **headers
    ).status


def test_only_the_dashboards_own_pages_get_a_session(site):
    assert connect(site, Origin=site.rstrip("/")) == 101
    for origin in ("https://example.invalid", "http://127.0.0.1:1", "http://localhost", "null"):
        assert connect(site, Origin=origin) == ask(site, Origin=origin).status == 403


def test_a_foreign_name_for_loopback_is_refused_and_a_tunnel_is_not(site):
    for host, status in {
        "example.invalid": 403,
        "localhost.invalid:1": 403,
        "localhost:9": 101,
        "[::1]:9": 101,
    }.items():
        assert connect(site, Host=host, Origin=f"http://{host}") == status


def test_no_other_site_can_frame_the_pages(site):
    assert "frame-ancestors 'none'" in ask(site).headers["Content-Security-Policy"]


def test_a_busy_port_and_a_bad_address_are_one_line_each(tmp_path):
    with Shell(tmp_path) as shell, socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        busy = shell.run("dashboard", "--port", port, status=2)
        assert busy.stderr == f"error: port {port} is in use; choose another with --port\n"
        assert "write an IP address" in shell.run("dashboard", "--listen", "here", status=2).stderr


def test_a_password_guards_every_path(tmp_path):
    with Shell(tmp_path, WGFARM_PASSWORD=PASSWORD) as shell, serving.dashboard(shell) as server:
        url = server.url
        assert [ask(url, path).status for path in ("/", "/media/x", "/_stcore/metrics")] == [401] * 3
        assert connect(url) == connect(url, Cookie="wgfarm=guess") == 403
        assert ask(url, body="password=wrong").status == 401
        assert ask(url, body="x" * 5000).status == 413
        signed_in = ask(url, "//elsewhere?a=b", urlencode({"password": PASSWORD}))
        assert signed_in.headers["Location"] == "/elsewhere?a=b"
        cookie = signed_in.headers["Set-Cookie"].partition(";")[0]
        assert connect(url, Cookie=cookie) == 101
        assert connect(url, Cookie=cookie, Origin="https://example.invalid") == 403


VISITOR = """
import sys
from playwright.sync_api import sync_playwright
from tests.dashboard import browser, test_access

url, password = sys.argv[1:]
assert test_access.connect(url, Origin="https://example.invalid") == 403
with sync_playwright() as playwright:
    page = browser.launch(playwright).new_page()
    page.goto(url + "jobs")
    if password:
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
    browser.drawn(page)
    print(page.get_by_test_id("stButton").all_inner_texts(), "read-only" in page.inner_text("body"))
"""


@pytest.mark.parametrize("password", ["", PASSWORD], ids=["open", "password"])
def test_beyond_loopback_only_a_password_allows_changes(filled, tmp_path, pytestconfig, password):
    network.require("unshare", "nsenter", "ip", "chromium")
    with (
        Shell(tmp_path, ALONE, WGFARM_PASSWORD=password) as shell,
        serving.dashboard(shell, "--db", filled, "--listen", "0.0.0.0") as server,
    ):
        url = server.url.replace("localhost", "127.0.0.1")
        visit = ["nsenter", "-n", "-t", str(server.pid), sys.executable, "-c", VISITOR, url, password]
        seen = subprocess.check_output(visit, cwd=pytestconfig.rootpath, text=True)
        # Anything sent towards another host counts as a failure to find a route.
        with open(f"/proc/{server.pid}/net/snmp") as counters:  # noqa: PTH123
            names, values = (line.split() for line in counters.readlines()[:2])
    assert "Launch" in seen if password else seen.strip() == "[] True"
    assert dict(zip(names, values, strict=True))["OutNoRoutes"] == "0"
