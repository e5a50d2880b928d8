"""The dashboard as an ASGI app: its routes, and what every request passes through."""

from collections.abc import Awaitable, Callable

from anyio import CapacityLimiter, move_on_after, to_thread
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from ensue.app import App
from ensue.errors import ConfigurationError, DatabaseUnavailable, EnsueError
from ensue.web import guard
from ensue.web.background import Background
from ensue.web.guard import Authorize
from ensue.web.pages import (
    dead,
    events,
    flow,
    job,
    jobs,
    overview,
    probes,
    readers,
    repairs,
    sagas,
    schedules,
    streams,
)
from ensue.web.visit import Visit

View = Callable[[Visit], Response]
ToThread = Callable[[View], Callable[[Visit], Awaitable[Response]]]

_PAGE_TIMEOUT = 15
"""Seconds. A change has none, since it would go on unseen."""

PAGES: dict[str, View] = {
    "/": overview.page,
    "/jobs": jobs.listing,
    "/jobs/all/{action}": repairs.confirmation,
    "/jobs/{id}": job.page,
    "/dead": dead.groups,
    "/batches": jobs.batches,
    "/schedules": schedules.listing,
    "/schedule": schedules.page,
    "/subscriptions": readers.subscriptions,
    "/projections": readers.projections,
    "/events": events.listing,
    "/events/{id}": events.page,
    "/streams": streams.listing,
    "/stream": streams.page,
    "/sagas": sagas.listing,
    "/sagas/{id}": sagas.page,
    "/map": flow.page,
    "/health": probes.health,
    "/metrics": probes.metrics,
}
CHANGES: dict[str, View] = {
    "/queues/{action}": overview.change_queue,
    "/jobs/all/{action}": repairs.change_all,
    "/jobs/chosen/{action}": repairs.change_chosen,
    "/jobs/{id}/{action}": repairs.change_one,
    "/schedule/{action}": schedules.change,
    "/projections/resume": readers.resume_projection,
    "/sagas/{id}/{action}": sagas.change,
}


def dashboard(
    app: App, *, authorize: Authorize | None = None, read_only: bool = False
) -> Starlette:
    """An ASGI app to mount under any prefix.

    `authorize(request)` may be async. It says whether to let a request in, or returns a response
    of its own, such as a redirect to a login page.
    """
    if not isinstance(app, App):
        raise ConfigurationError(f"dashboard() takes an ensue.App, not a {type(app).__name__}.")
    if not callable(authorize):
        raise ConfigurationError(
            "The dashboard shows and changes every job, so it needs authorize=, a function that "
            "takes the request and returns whether to let it in."
        )
    return build(app, authorize, read_only)


def build(
    app: App, authorize: Authorize, read_only: bool, to_own_thread: ToThread | None = None
) -> Starlette:
    """A host framework passes `to_own_thread` to run each view on its request's own thread."""
    background, threads = Background(), CapacityLimiter(8)  # not those that the host app shares

    def visit_of(request: Request) -> Visit:
        return Visit(app, request, background, read_only)

    async def answer(view: View, visit: Visit) -> Response:
        if to_own_thread:
            return await to_own_thread(view)(visit)
        if visit.request.method == "POST":
            return await to_thread.run_sync(view, visit, limiter=threads)
        with move_on_after(_PAGE_TIMEOUT):
            return await to_thread.run_sync(view, visit, abandon_on_cancel=True, limiter=threads)
        raise DatabaseUnavailable(f"The database gave no answer in {_PAGE_TIMEOUT} s. Check on it.")

    def route(path: str, view: View, method: str) -> Route:
        async def endpoint(request: Request) -> Response:
            visit = visit_of(request)
            try:
                response = await guard.admit(visit, authorize)
                return visit.finish(response or await answer(view, visit))
            except (EnsueError, HTTPException) as error:
                return visit.finish(visit.problem(error))

        return Route(path, endpoint, methods=[method])

    def no_such_route(request: Request, error: Exception) -> Response:
        visit = visit_of(request)
        return visit.finish(visit.problem(error))

    routes = [
        *(route(path, view, "GET") for path, view in PAGES.items()),
        *(route(path, view, "POST") for path, view in CHANGES.items()),
        Mount("/static", StaticFiles(packages=[("ensue.web", "static")])),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: no_such_route})
