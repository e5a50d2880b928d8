"""A real server for the dashboard, and a client for it."""

import socket
from contextlib import ExitStack, contextmanager
from threading import Thread

import httpx
import pytest
import uvicorn

from ensue.web import dashboard
from support.waiting import wait_until


@contextmanager
def _serving(site):
    config = uvicorn.Config(site, log_config=None, ws="none", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """`serve(asgi_app)` runs it until the test ends, and gives its URL with no trailing slash."""
    with ExitStack() as servers:
        yield lambda site: servers.enter_context(_serving(site))


@pytest.fixture
def connect(serve):
    """`connect(asgi_app)` serves it, and gives an httpx client whose base URL is that server."""
    with ExitStack() as clients:
        yield lambda site: clients.enter_context(
            httpx.Client(base_url=serve(site), trust_env=False, timeout=60)
        )


@pytest.fixture
def client(app, connect):
    """For a dashboard of `app` that lets everybody in."""
    return connect(dashboard(app, authorize=lambda _: True))
