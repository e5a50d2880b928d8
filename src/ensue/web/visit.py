"""One request: what it asks for, and the ways to answer it."""

import logging
import secrets
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlencode

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from ensue.app import App
from ensue.errors import (
    ConfigurationError,
    DatabaseUnavailable,
    InvalidState,
    NotFound,
    SchemaMismatch,
)
from ensue.jobs.filters import check_id
from ensue.jobs.run import storable
from ensue.storage.transaction import Transaction
from ensue.times import instant
from ensue.web.background import Background
from ensue.web.census import Census
from ensue.web.rendering import TEMPLATES

T = TypeVar("T")

log = logging.getLogger("ensue.web")

CSRF_COOKIE, _NOTICE_COOKIE = "ensue_csrf", "ensue_notice"
_LONGEST_PARAM = 500
_STATUSES: dict[type, int] = {
    NotFound: 404,
    InvalidState: 409,
    DatabaseUnavailable: 503,
    SchemaMismatch: 503,
}
_ROUTING_ERRORS = {
    "Not Found": "The dashboard has no such page. Choose one from the menu.",
    "Method Not Allowed": "Pages are read with GET, and changes are made with POST.",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def spelled(given: str | None, known: Collection[str]) -> str | None:
    """A name that was typed in the wrong letter case, if it can mean only one."""
    alike = {each for each in known if given and each.lower() == given.lower()}
    return alike.pop() if len(alike) == 1 else given


class Visit:
    def __init__(self, app: App, request: Request, background: Background, read_only: bool) -> None:
        self.app, self.request, self.read_only = app, request, read_only
        self.core, self.background = app._core, background
        self.form: Mapping[str, list[str]] = {}
        self.params: dict[str, str] = {}
        """The query's values that are not blank, once `expect` has checked them."""
        self._prefix = quote(request.scope.get("root_path", "").rstrip("/"))
        self._cookies: dict[str, str] = {}
        request.state.ensue_cookies = self._cookies

    # The question

    def expect(self, *names: str) -> dict[str, str]:
        """Refuses any other parameter, since a mistyped filter must not match everything."""
        for name, given in self.request.query_params.multi_items():
            if name == "token":  # the standalone server's
                continue
            if name not in names:
                known = f"It takes: {', '.join(names)}." if names else "Leave it out."
                raise ConfigurationError(f"This page takes no {name!r:.40}. {known}")
            if name in self.params or len(given) > _LONGEST_PARAM:
                raise ConfigurationError(
                    f"Give {name} once, in at most {_LONGEST_PARAM} characters."
                )
            if given.strip():
                # A key may really end in a space, so those that hold one are left as they are.
                self.params[name] = storable(
                    given if name in ("stream", "after") else given.strip()
                )
        return self.params

    def choice(self, name: str, choices: Collection[str], default: str) -> str:
        given = self.params.get(name, default).lower().replace("canceled", "cancelled")
        if given not in choices and given != default:
            raise ConfigurationError(
                f"{name} cannot be {given!r:.40}. Use one of: {', '.join(choices)}."
            )
        return given

    def number(self, name: str, default: int) -> int:
        given = self.params.get(name, str(default)).replace(",", "")
        if not (given.isascii() and given.isdigit() and len(given) < 19):
            raise ConfigurationError(f"{name} takes a whole number from 0, not {given!r:.40}.")
        return int(given)

    def id(self, what: str) -> int:
        return check_id(self.request.path_params["id"].removeprefix("#"), what)

    def action(self, known: Collection[str]) -> str:
        if (action := self.request.path_params["action"]) not in known:
            raise NotFound(f"There is no action {action!r:.40}. Use one of: {', '.join(known)}.")
        return str(action)

    def field(self, name: str) -> str:
        return storable(self.form.get(name, [""])[0])

    @property
    def by(self) -> str:
        """Who is asking, for the line that a change leaves in a log."""
        scope, client = self.request.scope, self.request.client
        user = None
        with suppress(NotImplementedError):
            user = getattr(scope.get("user"), "display_name", None)
        return f"from the dashboard{f' by {user}' if user else ''}" + (
            f" ({client.host})" if client else ""
        )

    # The database

    def read(self, work: Callable[[Transaction], T]) -> T:
        # Unlike the database's own `read`, this keeps PostgreSQL from scanning a whole table.
        return self.core.database.run(work)

    @cached_property
    def census(self) -> Census:
        return Census(self.core.database, self.background)

    @cached_property
    def now(self) -> datetime:
        return instant(self.census.now)

    # The answer

    def url(self, path: str, /, **query: object) -> str:
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{self._prefix}{path}{'?' * bool(given)}{urlencode(given)}"

    def here(self, **changes: object) -> str:
        return self.url(self.path, **self.params | changes)

    @property
    def path(self) -> str:
        return quote(self.request.scope["path"]).removeprefix(self._prefix) or "/"

    @cached_property
    def csrf(self) -> str:
        kept = self.request.cookies.get(CSRF_COOKIE)
        return kept or self._cookies.setdefault(CSRF_COOKIE, secrets.token_urlsafe(24))

    def render(self, template: str, /, status: int = 200, **context: Any) -> Response:
        # A page that is refreshing in another tab must not use up the notice.
        refreshing = self.request.headers.get("x-refresh")
        if notice := not refreshing and self.request.cookies.get(_NOTICE_COOKIE):
            self._cookies[_NOTICE_COOKIE] = ""
        page = TEMPLATES.get_template(f"{template}.html").render(
            visit=self, url=self.url, here=self.here, notice=unquote(notice or ""), **context
        )
        return Response(page.encode(errors="backslashreplace"), status, media_type="text/html")

    def done(self, notice: str, path: str = "") -> Response:
        """After a change: goes to `path`, or back to the page that the form was on."""
        log.info("%a, %s", notice.rstrip("."), self.by)
        self._cookies[_NOTICE_COOKIE] = quote(notice[:300], safe="")
        back = self.field("back").removeprefix(self._prefix).lstrip("/\\")
        if ".." in unquote(back.partition("?")[0]):  # which would climb out of the prefix
            back = ""
        return RedirectResponse(path or f"{self._prefix}/{back}", 303)

    def problem(self, error: Exception) -> Response:
        """It needs no database, and shows nothing but the error."""
        status, message = _STATUSES.get(type(error), 400), str(error)
        if isinstance(error, HTTPException):
            status, message = (
                error.status_code,
                _ROUTING_ERRORS.get(str(error.detail), error.detail),
            )
        response = self.render("problem", status, title=HTTPStatus(status).phrase, message=message)
        response.headers.update(getattr(error, "headers", None) or {})
        return response

    def finish(self, response: Response) -> Response:
        response.headers.update(_HEADERS)
        for name, value in self._cookies.items():
            response.set_cookie(
                name,
                value,
                max_age=None if value else 0,
                path=self._prefix or "/",
                secure=self.request.scope["scheme"] == "https",
                httponly=True,
            )
        return response
