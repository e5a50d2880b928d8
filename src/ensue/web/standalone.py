"""Serving the dashboard by itself, to whoever has its token."""

import os
import re
import secrets
import socket
from contextlib import suppress

import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ensue.app import App
from ensue.errors import ConfigurationError
from ensue.web.guard import Authorize, matches
from ensue.web.site import dashboard

_VARIABLE = "ENSUE_DASHBOARD_TOKEN"
_TOKEN = re.compile(r"[\w.~+/=-]{16,}", re.ASCII)
"""What can be pasted into both a URL and a header."""


def serve(app: App, *, host: str = "127.0.0.1", port: int = 8321, read_only: bool = False) -> None:
    """Prints the URL, and serves until Ctrl-C. Port 0 takes a free one."""
    fixed = os.environ.get(_VARIABLE, "").strip()
    if fixed and not _TOKEN.fullmatch(fixed):
        raise ConfigurationError(
            f"${_VARIABLE} needs 16 characters or more, each a letter, a digit or one of -._~+/=."
        )
    token = fixed or secrets.token_urlsafe(24)
    app._database.prepare()  # so that a database which cannot be used is reported here
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        port = listener.getsockname()[1]
        site = dashboard(app, authorize=_bearer_of(token, f"ensue_{port}"), read_only=read_only)
        # An access log would have the token in it.
        config = uvicorn.Config(
            site, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=5
        )
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        url = f"{address} (add ?token= and ${_VARIABLE})" if fixed else f"{address}?token={token}"
        _Server(config, url).run([listener])


class _Server(uvicorn.Server):
    """Prints its URL only once Ctrl-C would stop it cleanly."""

    def __init__(self, config: uvicorn.Config, url: str) -> None:
        super().__init__(config)
        self._url = url

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(f"The dashboard is at {self._url}", flush=True)


def _listen(host: str, port: int) -> socket.socket:
    if not host.strip():
        raise ConfigurationError("The host is blank. To listen on every address, give 0.0.0.0.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        raise ConfigurationError(
            f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms
    return listener


def _bearer_of(token: str, cookie: str) -> Authorize:
    def authorize(request: Request) -> bool | Response:
        if matches(request.query_params.get("token", "").replace(" ", "+"), token):
            request.state.ensue_cookies[cookie] = token
            if "text/html" in request.headers.get("accept", ""):  # out of the address bar
                return RedirectResponse(request.url.remove_query_params("token"), 303)
            return True
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        if matches(sent if scheme.lower() == "bearer" else request.cookies.get(cookie, ""), token):
            return True
        raise HTTPException(403, "Open the URL that `ensue dashboard` printed, with its token.")

    return authorize
