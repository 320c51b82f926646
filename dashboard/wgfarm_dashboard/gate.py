"""Who may reach the pages. Streamlit sees no request that fails here.

That matters for a foreign `Origin`: to judge one, Streamlit would look up this host's public address.
"""

import asyncio
import ipaddress
import secrets
import socket
from urllib.parse import parse_qs, quote

from starlette.datastructures import URL, MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from wgfarm_dashboard.markup import ASSETS

_POLICY = (
    "default-src 'self' data: blob:; script-src 'self' 'unsafe-inline' 'wasm-unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'"
)
_COOKIE = "wgfarm"
_LONGEST_FORM = 4096
_PAUSE_AFTER_WRONG_S = 1.0


class Gate:
    def __init__(self, app: ASGIApp, loopback: bool, password: str) -> None:
        self._app, self._loopback, self._password = app, loopback, password
        self._ticket = secrets.token_urlsafe()
        self._guessing = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        answer = self._app if scope["type"] == "lifespan" else await self._route(scope, receive)
        await answer(scope, receive, send_with_policy)

    async def _route(self, scope: Scope, receive: Receive) -> ASGIApp:
        connection = HTTPConnection(scope)
        refusal = self._refusal(connection)
        if not refusal and (not self._password or _same(connection.cookies.get(_COOKIE, ""), self._ticket)):
            return self._app
        if scope["type"] == "websocket":
            return WebSocketClose(1008)
        return PlainTextResponse(refusal, 403) if refusal else await self._sign_in(Request(scope, receive))

    def _refusal(self, connection: HTTPConnection) -> str:
        host = connection.headers.get("host", "").lower()
        if connection.headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return "Other sites may not use this dashboard."
        # Any site can point a name of its own at this host. Only a password's cookie tells that apart.
        if not (self._password or self._is_ours(host)):
            return "Open this dashboard by its IP address, or set WGFARM_PASSWORD to use any name."
        return ""

    def _is_ours(self, host: str) -> bool:
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            return ipaddress.ip_address(name).is_loopback or not self._loopback
        except ValueError:
            return name == "localhost" or (not self._loopback and name == socket.gethostname().lower())

    async def _sign_in(self, request: Request) -> Response:
        form = (ASSETS / "sign-in.html").read_text(encoding="utf-8")
        if request.method != "POST":
            return HTMLResponse(form, 401)
        body = b""
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LONGEST_FORM:
                return PlainTextResponse("The form is too long.", 413)
        async with self._guessing:
            if not _same(parse_qs(body.decode("latin-1")).get("password", [""])[0], self._password):
                await asyncio.sleep(_PAUSE_AFTER_WRONG_S)
                return HTMLResponse(form.replace(" hidden>", ">"), 401)
        page = URL(f"/{quote(request.scope['path'].lstrip('/'))}").replace(query=request.url.query)
        response = RedirectResponse(page, 303)
        response.set_cookie(_COOKIE, self._ticket, httponly=True, samesite="lax")
        return response


def _same(given: str, wanted: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), wanted.encode(errors="replace"))
