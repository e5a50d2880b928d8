"""Showing the dashboard from a synchronous view, in a framework that has its own sign-in."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, NamedTuple

from ensue.app import App
from ensue.extras import extra

with extra("web"):
    from asgiref.sync import async_to_sync, sync_to_async

    from ensue.web.site import build

LARGEST_BODY = 2**18 + 1
"""Enough for the dashboard to see that a form is too large."""


class Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Hosted:
    """Pages run on the view's own thread, and so with its database connection."""

    def __init__(self, app: App, read_only: bool) -> None:
        self._site = build(app, lambda request: True, read_only, sync_to_async)

    def answer(
        self,
        environ: dict[str, Any],
        headers: Iterable[tuple[str, str]],
        *,
        scheme: str,
        path: str,
        page: str,
        body: bytes,
        user: str | None,
    ) -> Answer:
        """`page` is the end of `path` that lies under the dashboard's prefix."""
        sent: list[Any] = []
        scope = {
            "type": "http",
            "asgi": {"spec_version": "2.4"},
            "method": environ["REQUEST_METHOD"],
            "scheme": scheme,
            "path": path,
            "root_path": path.removesuffix(page).rstrip("/"),
            "query_string": environ.get("QUERY_STRING", "").encode("latin-1", "replace"),
            "headers": [(k.lower().encode(), v.encode("latin-1", "replace")) for k, v in headers],
            "client": (address, 0) if (address := environ.get("REMOTE_ADDR")) else None,
            "user": SimpleNamespace(display_name=user),
        }

        async def receive() -> Any:
            return {"type": "http.request", "body": body}

        async def send(message: Any) -> None:
            sent.append(message)

        async_to_sync(self._site.__call__)(scope, receive, send)
        start, *parts = sent
        pairs = [(key.decode(), value.decode("latin-1")) for key, value in start["headers"]]
        return Answer(start["status"], pairs, b"".join(part.get("body", b"") for part in parts))
