"""WSGI and ASGI middleware that runs jobs once a response has gone, or when a pinger asks."""

import os
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sized
from functools import partial
from http import HTTPStatus
from typing import Any, Generic, TypeVar, Unpack, cast
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ensue.app import App
from ensue.errors import ConfigurationError
from ensue.integrations.runs import DEFAULTS, Runs
from ensue.integrations.tokens import Token
from ensue.times import Duration, seconds
from ensue.worker.settings import Settings, WorkerOptions

Site = TypeVar("Site")
ASGIApplication = Callable[[Any, Any, Any], Awaitable[None]]

_HEADERS = (("content-length", "0"), ("cache-control", "no-store"))
_CHALLENGE = ("www-authenticate", 'Basic realm="ensue"')


class _Middleware(Generic[Site]):
    def __init__(
        self,
        site: Site,
        /,
        app: App,
        *,
        token: str | None = None,
        path: str = "/ensue/run",
        every: Duration = 60,
        after_responses: bool = True,
        **options: Unpack[WorkerOptions],
    ) -> None:
        """A run begins at most once in `every`, across all processes. With a `token`, a request
        to `path` that bears it asks for one. The other options are a worker's.
        """
        if not isinstance(app, App) or not callable(site):
            raise ConfigurationError(f"Write {type(self).__name__}(your web app, your ensue.App).")
        if token is None and not after_responses:
            raise ConfigurationError("With after_responses=False, give a token= for the pinger.")
        if not isinstance(path, str) or not path.startswith("/") or not path.strip("/"):
            raise ConfigurationError(f"path= takes a path such as /ensue/run, not {path!r}.")
        self._site, self._path, self._after_responses = site, path.rstrip("/"), after_responses
        self._token = None if token is None else Token(token)
        settings = Settings.of(**DEFAULTS | options)
        interval = seconds(every, "every", positive=True)
        self._new_runs = partial(Runs, app._core, settings, interval)
        self._by_process: dict[int, Runs] = {}

    def close(self) -> None:
        """Ends this process's runs for good. It is also done when Python exits."""
        self._runs.close()

    @property
    def _runs(self) -> Runs:
        # A forked child must not take its parent's run, or its locks, for its own.
        pid = os.getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, self._new_runs())

    def _is_ping(self, path: str) -> bool:
        return self._token is not None and path.rstrip("/") == self._path

    def _answer(
        self, header: Callable[[str], bytes]
    ) -> tuple[HTTPStatus, list[tuple[str, str]], Callable[[], None]]:
        """A ping's status and headers, and what to do once they have gone."""
        if self._token and self._token.admits(header("authorization"), header("x-ensue-token")):
            return HTTPStatus.ACCEPTED, [*_HEADERS], partial(self._runs.nudge, pinged=True)
        return HTTPStatus.UNAUTHORIZED, [*_HEADERS, _CHALLENGE], lambda: None


class WSGIMiddleware(_Middleware[WSGIApplication]):
    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if self._is_ping(environ.get("PATH_INFO", "")):
            status, headers, then = self._answer(partial(_wsgi_header, environ))
            start_response(f"{status.value} {status.phrase}", headers)
            return _Followed([b""], then)
        body = self._site(environ, start_response)
        if not (self._after_responses and self._runs.due):
            return body
        return (_SizedFollowed if isinstance(body, Sized) else _Followed)(body, self._runs.nudge)


def _wsgi_header(environ: WSGIEnvironment, name: str) -> bytes:
    return str(environ.get(f"HTTP_{name.upper().replace('-', '_')}", "")).encode(errors="replace")


class _Followed:
    """A response's body. Servers close it once it has been sent."""

    def __init__(self, body: Iterable[bytes], then: Callable[[], None]) -> None:
        self._body, self._then = body, then

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._body)

    def close(self) -> None:
        try:
            if hasattr(self._body, "close"):
                self._body.close()
        finally:
            self._then()


class _SizedFollowed(_Followed):
    """Servers work out Content-Length for a body of one piece."""

    def __len__(self) -> int:
        return len(cast(Sized, self._body))


class ASGIMiddleware(_Middleware[ASGIApplication]):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            await self._site(scope, receive, send)
        elif self._is_ping(scope["path"].removeprefix(scope.get("root_path", ""))):
            given = dict(scope["headers"])
            status, headers, then = self._answer(lambda name: given.get(name.encode(), b""))
            encoded = [(name.encode(), value.encode()) for name, value in headers]
            await send({"type": "http.response.start", "status": status.value, "headers": encoded})
            await send({"type": "http.response.body"})
            then()
        else:
            await self._site(scope, receive, send)
            if self._after_responses:
                self._runs.nudge()
