"""Those who read the events: subscriptions and projections."""

from starlette.responses import Response

from ensue.errors import InvalidState, NotFound
from ensue.jobs import tallies
from ensue.projections.projection import HEAD
from ensue.projections.records import ProjectionRecord, read
from ensue.web.visit import Visit


def subscriptions(visit: Visit) -> Response:
    visit.expect()
    return visit.render(
        "subscriptions",
        subscriptions=sorted(visit.app.subscriptions.list(), key=lambda each: each.name),
        tallies=visit.read(tallies.by_name),
    )


def projections(visit: Visit) -> Response:
    visit.expect()
    return visit.render(
        "projections",
        projections=positions(visit),
        head=visit.read(lambda tx: tx.value(HEAD)),
        unrouted=visit.census.size("unrouted"),
    )


def positions(visit: Visit) -> list[ProjectionRecord]:
    unrouted = visit.census.size("unrouted").number
    return visit.read(lambda tx: read(tx, unrouted=unrouted))


def resume_projection(visit: Visit) -> Response:
    name = visit.expect("name").get("name")
    found = next((each for each in positions(visit) if each.name == name), None)
    if found is None:
        raise NotFound(f"There is no projection {name!r}. Choose one from the list.")
    if not (found.job_id and visit.app.jobs.change("retry", [found.job_id], by=visit.by)):
        raise InvalidState(f"{name} is {found.status}, so it needs no resuming.")
    return visit.done(f"Resumed the projection {name}.")
