"""Streamlit in this process, on a socket of our own and with no settings but these."""

import ipaddress
import os
import socket
from contextlib import suppress
from pathlib import Path

import streamlit as st
import uvicorn
from streamlit import config

from wgfarm import Farm
from wgfarm_dashboard import app, site
from wgfarm_dashboard.gate import Gate

_SETTINGS = {
    "browser.gatherUsageStats": False,
    "client.allowedOrigins": [],
    "client.showErrorDetails": "type",
    "client.showErrorLinks": False,
    "client.toolbarMode": "viewer",
    "global.developmentMode": False,
    "logger.enableRich": False,
    "logger.level": "warning",
    "runner.postScriptGC": False,
    "server.enableAgentApi": False,
    "server.fileWatcherType": "none",
    "server.headless": True,
    "theme.baseFontSize": 15,
    "theme.baseRadius": "6px",
    "theme.headingFontSizes": ["1.7rem", "1.25rem", "1.1rem"],
    "theme.light.primaryColor": "#0a66b0",
    "theme.light.backgroundColor": "#ffffff",
    "theme.light.secondaryBackgroundColor": "#f3f5f8",
    "theme.light.textColor": "#1c2430",
    "theme.dark.primaryColor": "#2b7fc7",
    "theme.dark.backgroundColor": "#12161c",
    "theme.dark.secondaryBackgroundColor": "#1d232c",
    "theme.dark.textColor": "#e6eaf0",
}


def serve(store: Path, listener: socket.socket, password: str) -> None:
    """Returns on Ctrl-C."""
    address, port = listener.getsockname()[:2]
    ip = ipaddress.ip_address(address)
    _configure()
    with Farm(store) as farm, suppress(KeyboardInterrupt):
        site.open_site(farm, writable=ip.is_loopback or bool(password))
        gate = Gate(st.App(app.main), ip.is_loopback, password)
        server = uvicorn.Server(
            uvicorn.Config(gate, log_level="warning", proxy_headers=False, timeout_graceful_shutdown=2)
        )
        host = "localhost" if ip.is_unspecified else f"[{ip}]" if ip.version == 6 else ip
        print(f"The dashboard is at http://{host}:{port}/ until you press Ctrl-C.", flush=True)
        if not ip.is_loopback:
            access = "asks for the password" if password else "is read-only, since WGFARM_PASSWORD is not set"
            print(f"It listens on {ip}, without encryption, and {access}.", flush=True)
        server.run([listener])


def _configure() -> None:
    # The working folder may be an untrusted package. A `.streamlit/config.toml` there could make Streamlit
    # fetch a theme from anywhere, and a `secrets.toml` would set environment variables for our jobs.
    config.get_config_files = lambda file_name: []
    for name in [name for name in os.environ if name.startswith("STREAMLIT_")]:
        del os.environ[name]
    config.get_config_options(force_reparse=True, options_from_flags=_SETTINGS)
