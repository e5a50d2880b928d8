"""Flask: handlers in its app context, a worker in each of its processes, and the dashboard."""

import atexit
import logging
import os
from collections.abc import Callable
from threading import Lock
from typing import Any, Unpack

from flask import Blueprint, Flask, Response, abort, request
from werkzeug import Response as WerkzeugResponse

from ensue.app import App
from ensue.errors import ConfigurationError, DatabaseUnavailable
from ensue.worker.settings import Settings, WorkerOptions

log = logging.getLogger("ensue")


class Ensue:
    """Gives every handler Flask's app context, also under `ensue worker`."""

    def __init__(self, app: App, site: Flask | None = None) -> None:
        self._app, self._site = app, site
        self._options: WorkerOptions | None = None
        self._starting, self._started_in = Lock(), 0
        app._core.wrappers.append(lambda job: self._bound_site().app_context())
        if site:
            self.init_app(site)

    def init_app(self, site: Flask) -> None:
        self._site = site
        site.extensions["ensue"] = self
        site.before_request(self.start)

    def embed_worker(self, **options: Unpack[WorkerOptions]) -> None:
        """Each process starts one at its first request: after any fork, and never for a command."""
        Settings.of(**options)
        self._options = options

    def start(self) -> None:
        """Starts this process's worker without waiting for a request, as from a server's hook."""
        if self._options is None or self._started_in == os.getpid() or self._bound_site().testing:
            return
        if self._starting.acquire(blocking=False):
            try:
                worker = self._app.worker(**self._options)
                worker.start()
                atexit.register(worker.stop)
                self._started_in = os.getpid()
            except DatabaseUnavailable as error:  # the page may not need it
                log.warning("%s The next request will start the worker.", error)
            finally:
                self._starting.release()

    def dashboard(self, *, authorize: Callable[[], Any], read_only: bool = False) -> Blueprint:
        """To register with a `url_prefix`. `authorize()` runs in the request's context, and
        returns whether to let it in, or a response such as a redirect.
        """
        from ensue.integrations.hosting import LARGEST_BODY, Hosted

        if not callable(authorize):
            raise ConfigurationError("authorize= is a function that says whom to let in.")
        hosted, blueprint = Hosted(self._app, read_only), Blueprint("ensue", __name__)

        @blueprint.route("/", methods=["GET", "POST"], defaults={"page": ""})
        @blueprint.route("/<path:page>", methods=["GET", "POST"])
        def show(page: str) -> Any:
            verdict = self._bound_site().ensure_sync(authorize)()
            if isinstance(verdict, WerkzeugResponse):
                return verdict
            if not verdict or isinstance(verdict, tuple):  # as a view returns ("No", 403)
                abort(403)
            status, headers, body = hosted.answer(
                request.environ,
                request.headers.items(),
                scheme=request.scheme,
                path=request.script_root + request.path,
                page=page,
                body=request.stream.read(LARGEST_BODY),
                user=request.remote_user,
            )
            return Response(body, status, headers)

        return blueprint

    def _bound_site(self) -> Flask:
        if self._site is None:
            raise ConfigurationError("Ensue(app) has no Flask app yet. Call init_app() with it.")
        return self._site
