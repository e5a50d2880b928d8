"""Flask: handlers in its app context, a worker in each of its processes, and the dashboard."""

import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Unpack
from urllib.parse import urlencode

from flask import Blueprint, Flask, Response, abort, current_app, request
from werkzeug import Response as WerkzeugResponse

from ensue.app import App
from ensue.errors import ConfigurationError, DatabaseUnavailable
from ensue.integrations.exiting import before_exit
from ensue.worker.background import BackgroundWorker
from ensue.worker.settings import WorkerOptions

log = logging.getLogger("ensue")


class Ensue:
    """Gives every handler Flask's app context, also under `ensue worker`."""

    def __init__(self, app: App, site: Flask | None = None) -> None:
        self._app, self._site = app, site
        self._worker: BackgroundWorker | None = None
        self._starting, self._started_in = threading.Lock(), 0
        app._core.wrappers.append(lambda job: self._bound_site().app_context())
        if site:
            self.init_app(site)

    def init_app(self, site: Flask) -> None:
        self._site = site
        site.extensions["ensue"] = self
        site.before_request(self.start)

    def embed_worker(self, **options: Unpack[WorkerOptions]) -> None:
        """Each process starts one at its first request: after any fork, and never for a command."""
        self._worker = self._app.worker(**options)

    def start(self) -> None:
        """Starts this process's worker without waiting for a request, as from a server's hook."""
        worker = self._worker
        if not worker or self._bound_site().testing or not self._starting.acquire(blocking=False):
            return
        try:
            if self._started_in != os.getpid():
                worker.stop()  # forgets a parent process's
                worker.start()
                before_exit(worker.stop)
                self._started_in = os.getpid()
        except DatabaseUnavailable as error:  # the page may not need it
            log.warning("%s The next request will start the worker.", error)
        finally:
            self._starting.release()

    def dashboard(self, *, authorize: Callable[[], Any], read_only: bool = False) -> Blueprint:
        """To register with a `url_prefix`. `authorize()` runs in the request's context, and
        returns True to let it in, False, or a response such as a redirect.
        """
        from ensue.integrations.hosting import LARGEST_BODY, Hosted
        from ensue.web.guard import refusal

        if not callable(authorize):
            raise ConfigurationError("authorize= is a function that says whom to let in.")
        hosted, blueprint = Hosted(self._app, read_only), Blueprint("ensue", __name__)

        @blueprint.route("/", methods=["GET", "POST"], defaults={"page": ""})
        @blueprint.route("/<path:page>", methods=["GET", "POST"])
        def show(page: str) -> Any:
            verdict = authorize()
            while inspect.isawaitable(verdict):
                verdict = current_app.ensure_sync(_awaited)(verdict)
            if isinstance(verdict, WerkzeugResponse):
                return verdict
            if verdict is not True:
                abort(403, refusal(verdict))
            status, headers, body = hosted.answer(
                request.environ,
                request.headers.items(),
                scheme=request.scheme,
                path=request.script_root + request.path,
                page=page,
                body=request.stream.read(LARGEST_BODY) or _body_read_earlier(),
                user=request.remote_user,
            )
            return Response(body, status, headers)

        return blueprint

    def _bound_site(self) -> Flask:
        if self._site is None:
            raise ConfigurationError("Ensue(app) has no Flask app yet. Call init_app() with it.")
        return self._site


async def _awaited(verdict: Awaitable[Any]) -> Any:
    return await verdict


def _body_read_earlier() -> bytes:
    """By `authorize`, or by one of the site's hooks."""
    return urlencode(list(request.form.items(multi=True))).encode()
