"""Deciding who may look, and whether a change really comes from one of our own pages."""

import inspect
from collections.abc import Awaitable, Callable
from secrets import compare_digest
from urllib.parse import parse_qs

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from ensue.web.visit import CSRF_COOKIE, Visit

Authorize = Callable[[Request], bool | Response | Awaitable[bool | Response]]

_LARGEST_FORM = 2**18


async def admit(visit: Visit, authorize: Authorize) -> Response | None:
    """Raises a refusal, or returns `authorize`'s own response, or lets the visit go on."""
    request = visit.request
    verdict = await run_in_threadpool(authorize, request)  # it may well ask a database
    while inspect.isawaitable(verdict):
        verdict = await verdict
    if isinstance(verdict, Response):
        return verdict
    if verdict is not True:
        raise HTTPException(403, refusal(verdict))
    if request.method == "POST":
        if visit.read_only:
            raise HTTPException(403, "This dashboard is read-only, so nothing was changed.")
        visit.form = await _read_form(request)
        sent, kept = visit.field("csrf"), request.cookies.get(CSRF_COOKIE, "")
        if _is_cross_site(request) or not (kept and matches(sent, kept)):
            raise HTTPException(
                403, "This did not come from the dashboard's own page. Reload it, and try again."
            )
    return None


def refusal(verdict: object) -> str:
    """Only True lets in, since a login page, an error and an uncalled method are all truthy."""
    if verdict:
        kind = type(verdict).__name__
        return f"authorize returned a {kind}. Have it return True, False or a response."
    return "You are not allowed to see this dashboard. Sign in first."


def matches(given: str, secret: str) -> bool:
    return compare_digest(*(each.encode(errors="replace") for each in (given, secret)))


def _is_cross_site(request: Request) -> bool:
    """A sibling domain, or another port, can plant a cookie. It cannot forge these headers."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site != "same-origin"
    ours = (headers.get("host"), headers.get("x-forwarded-host"))
    return "origin" in headers and headers["origin"].partition("://")[2] not in ours


async def _read_form(request: Request) -> dict[str, list[str]]:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _LARGEST_FORM:
            raise HTTPException(413, f"A form is at most {_LARGEST_FORM:,} bytes. Choose fewer.")
    return parse_qs(body.decode(errors="replace"))
