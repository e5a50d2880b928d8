"""The dashboard's pages over a large database, and what an open one costs a drain."""

from benchmarks.big import pages, seeding, serving
from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import drain
from benchmarks.report import AtLeast, AtMost, Measurement, Row, figure
from tests.support.databases import BACKENDS


class Big:
    label = "2,500,000 jobs and 1,000,000 events"
    seed = staticmethod(seeding.seed)


class Unwatched(SyncTask):
    label = "no dashboard"
    backlog = 300_000  # Long enough for several refreshes.


class Watched(Unwatched):
    label = "with a dashboard open"
    beside = staticmethod(serving.overview_open)


@figure("{:,.0f} ms")
def slowest_page(contender, url, scale):
    with serving.served(url) as client:
        return pages.slowest(client, pages.paths(url, client)) * 1000


@figure("{:,.0f} ms")
def fruitless_search(contender, url, scale):
    """A request looks for at most a second."""
    with serving.served(url) as client:
        return pages.slowest(client, pages.SEARCHES) * 1000


ROWS = [
    *(
        Row(Measurement(method, Big, backend), target=AtMost(bound))
        for method, bound in [(slowest_page, 200), (fruitless_search, 1500)]
        for backend in BACKENDS
    ),
    *(
        Row(Measurement(drain, Watched, each), Measurement(drain, Unwatched, each), AtLeast(0.95))
        for each in BACKENDS
    ),
]
