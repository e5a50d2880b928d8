"""Running, retrying, cancelling and deleting: one job, a chosen few, or all that match."""

import re
from functools import partial
from time import perf_counter
from typing import NamedTuple

from starlette.responses import Response

from ensue.errors import ConfigurationError, InvalidState
from ensue.jobs.filters import check_id
from ensue.jobs.repairs import REPAIRS, Action
from ensue.jobs.transitions import BATCH
from ensue.storage.statements import to_json
from ensue.web import summaries
from ensue.web.census import FEW
from ensue.web.job_query import FILTERS, JobQuery
from ensue.web.visit import Visit
from ensue.web.walk import BROWSING
from ensue.wording import counted

_NEWEST = "SELECT (SELECT MAX(id) FROM ensue_jobs), (SELECT MAX(id) FROM ensue_history)"
_SLICE = 3.0
"""Seconds of work for one request. The page asks for more, so that no proxy times out."""


class Offer(NamedTuple):
    label: str
    done: str
    repair: Action
    states: tuple[str, ...]


def _states(action: Action) -> tuple[str, ...]:
    return REPAIRS[action].usual_states + REPAIRS[action].other_states


OFFERS = {
    "run": Offer("Run now", "Brought forward", "retry", ("scheduled",)),
    "retry": Offer("Retry", "Retried", "retry", ("dead", "cancelled")),
    "cancel": Offer("Cancel", "Cancelled", "cancel", _states("cancel")),
    "delete": Offer("Delete", "Deleted", "delete", _states("delete")),
}


def offered(tab: str) -> dict[str, Offer]:
    state = "ready" if tab == "overdue" else tab
    return {name: each for name, each in OFFERS.items() if state in (*each.states, "all")}


def change_one(visit: Visit) -> Response:
    visit.expect()
    offer, job_id, jobs = OFFERS[visit.action(OFFERS)], visit.id("job"), visit.app.jobs
    states = visit.read(lambda tx: summaries.states(tx, [job_id]))
    state = states.get(job_id) or jobs.get(job_id).state  # which says why there is none
    if state not in offer.states:
        raise InvalidState(f"Job {job_id} is {state} now, so “{offer.label}” does not apply.")
    if not jobs.change(offer.repair, [job_id], by=visit.by):
        twin = "another job has its unique key, or " * bool(jobs.get(job_id).unique)
        raise InvalidState(f"Job {job_id} was left alone: {twin}it has just moved on. Look again.")
    if offer.repair == "delete":
        return visit.done(f"Deleted job {job_id}.", visit.url("/jobs", state=state))
    running = state == "running"
    return visit.done(f"Asked job {job_id} to stop." if running else f"{offer.done} job {job_id}.")


def change_chosen(visit: Visit) -> Response:
    visit.expect()
    offer = OFFERS[visit.action(OFFERS)]
    if not (ids := {check_id(each, "job") for each in visit.form.get("id", ())}):
        raise ConfigurationError("No job was chosen. Tick some first.")
    states = visit.read(lambda tx: summaries.states(tx, list(ids)))
    fit = sorted(job_id for job_id, state in states.items() if state in offer.states)
    changed = visit.app.jobs.change(offer.repair, fit, by=visit.by)
    rest = f" It did not apply to {len(ids) - changed:,}." * (changed < len(ids))
    return visit.done(f"{offer.done} {counted(changed, 'job')}.{rest}")


def confirmation(visit: Visit) -> Response:
    """Says how many match, and fixes the newest, so that later jobs are not swept up."""
    visit.expect(*FILTERS)
    offer, query = _offer_and_query(visit)
    found = visit.read(lambda tx: query.walk_ids().find(tx, None, query.seconds, FEW))
    newest = visit.read(lambda tx: tx.rows(_NEWEST)[0])
    after = to_json([max(each or 0 for each in newest) + 1])
    return visit.render(
        "confirm", offer=offer, states=query.states, found=found, after=after, changed=None
    )


def change_all(visit: Visit) -> Response:
    visit.expect(*FILTERS)
    offer, query = _offer_and_query(visit)
    walk, deadline = query.walk_ids(), perf_counter() + _SLICE
    after: str | None = visit.field("after")
    if not (after and re.fullmatch("[0-9]{1,18}", visit.field("changed"))):
        raise ConfigurationError("Confirm this on its page first. Reload it, and try again.")
    changed = int(visit.field("changed"))
    while True:
        found = visit.read(partial(walk.find, after=after, seconds=BROWSING, most=BATCH))
        changed += visit.app.jobs.change(offer.repair, sorted(found.rows), by=visit.by)
        if (after := found.after) is None:
            back = visit.url("/jobs", **visit.params)
            return visit.done(f"{offer.done} {counted(changed, 'job')}.", back)
        if perf_counter() > deadline:
            return visit.render(
                "confirm",
                offer=offer,
                states=query.states,
                found=None,
                after=after,
                changed=changed,
            )


def _offer_and_query(visit: Visit) -> tuple[Offer, JobQuery]:
    offer = OFFERS[visit.action(OFFERS)]
    return offer, visit.read(lambda tx: JobQuery(visit, tx, only=offer.states))
