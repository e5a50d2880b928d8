"""The lists of jobs and of batches."""

from starlette.responses import Response

from ensue.errors import ConfigurationError
from ensue.jobs import batches as stored_batches
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.web.job_query import FILTERS, TABS, JobQuery
from ensue.web.pages.repairs import offered
from ensue.web.visit import Visit
from ensue.web.walk import BROWSING, Source, Walk

_BATCHES = Select("ensue_batches", stored_batches.COLUMNS)


def listing(visit: Visit) -> Response:
    given, census = visit.expect(*FILTERS, "sort", "after"), visit.census
    tab, problem = visit.choice("state", TABS, "all"), None
    query = found = None
    try:
        query = visit.read(lambda tx: JobQuery(visit, tx))
        found = visit.read(lambda tx: query.walk().find(tx, given.get("after"), query.seconds))
    except ConfigurationError as error:  # shown beside the form, so that it can be put right
        problem = str(error)
    counts = {
        each: census.overdue() if each == "overdue" else census.size(each) for each in TABS[1:]
    }
    handlers = visit.core.handlers.values()
    return visit.render(
        "jobs",
        400 if problem else 200,
        problem=problem,
        tab=tab,
        counts=counts,
        query=query,
        found=found,
        filters={name: given[name] for name in FILTERS[1:] if name in given},
        actions=offered(tab),
        names=sorted({handler.name for handler in handlers}),
        queues=sorted({handler.queue for handler in handlers}),
    )


def batches(visit: Visit) -> Response:
    def load(tx: Transaction, ids: list[int]) -> dict[int, stored_batches.Batch]:
        return {row[0]: stored_batches.batch_of(row) for row in tx.select(_BATCHES, ids)}

    after, walk = visit.expect("after").get("after"), Walk([Source("ensue_batches")], load)
    return visit.render("batches", found=visit.read(lambda tx: walk.find(tx, after, BROWSING)))
