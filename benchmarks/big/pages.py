"""Time every page over a seeded database: `python -m benchmarks.big.pages URL [TEXT_IN_PATH]`."""

import html
import re
import sys
from datetime import UTC, datetime, timedelta
from itertools import chain
from statistics import median
from urllib.parse import urlencode, urljoin

from sqlalchemy import text

from ensue.storage.schema.jobs import STATES
from tests.support.databases import autocommit_engine

from . import shop
from .seeding import LONG_STREAM
from .serving import served

REPEATS = 5
SEARCHES = (
    *("/jobs?search=nowhere", "/jobs?state=succeeded&search=nowhere"),
    *("/jobs?argument=order=99999999", "/jobs?state=ready&argument=order=99999999"),
    "/events?search=nowhere",
)
EVENTS = ("OrderPlaced", "Requested", "ShopOpened")
SORTS = ("id", "-id", "time", "-time", "name")
PAGED = ("/jobs", "/jobs?state=succeeded", "/jobs?state=ready", "/events", "/sagas", "/schedules")


def paths(url, client):
    with autocommit_engine(url).connect() as database:

        def value(sql):
            return database.scalar(text(f"SELECT {sql}"))

        jobs = [value(f"max(id) FROM ensue_jobs WHERE state = '{s}'") for s in ("dead", "blocked")]
        jobs += [value(f"{end}(id) FROM ensue_history") for end in ("min", "max")]
        events = [value(f"min(id) FROM ensue_events WHERE name = '{n}'") for n in EVENTS]
        sagas = [value(f"{end}(id) FROM ensue_sagas") for end in ("min", "max")]
        head = value(f"max(version) FROM ensue_events WHERE stream = '{LONG_STREAM}'")
    yield from [
        *("/", "/dead", "/schedules", "/batches", "/subscriptions", "/projections"),
        *("/streams", "/map", "/health", "/metrics", "/schedule?name=digest"),
        *(_path("/jobs", state=state) for state in (None, *STATES, "overdue")),
        *(
            _path("/jobs", state=state, **chosen)
            for state in (None, "succeeded", "ready")
            for chosen in _job_filters()
        ),
        *("/jobs?batch=2", f"/jobs?parent={jobs[-1]}", "/jobs/all/cancel?state=ready"),
        *(f"/jobs/{each}" for each in jobs),
        *(_path("/events", name=name) for name in (None, *EVENTS)),
        *(_path("/events", stream=stream) for stream in (LONG_STREAM, "Account:1")),
        *(f"/events/{each}" for each in events),
        _path("/stream", stream="Account:1"),
        *(_path("/stream", stream=LONG_STREAM, version=v) for v in (None, 1, head // 2, head - 1)),
        *(_path("/sagas", status=status) for status in (None, "running", "finished", "stuck")),
        _path("/sagas", name="Flow"),
        *(f"/sagas/{each}" for each in sagas),
    ]
    # Last, since finding these links loads pages whose first time is measured.
    yield from (_next_page(client, path) for path in PAGED)


def _job_filters():
    then = (datetime.now(UTC) - timedelta(days=3)).strftime("%Y-%m-%dT%H:%M")
    return [
        *({"name": name} for name in (shop.TASKS[0], shop.TASKS[-1], shop.RARE)),
        {"queue": shop.QUEUES[-1]},
        {"group": "tenant-42"},
        {"since": then},
        {"until": then},
        {"search": "blue door"},
        *({"sort": sort} for sort in SORTS),
    ]


def _path(page, **query):
    given = urlencode({key: value for key, value in query.items() if value is not None})
    return f"{page}?{given}" if given else page


def _next_page(client, path):
    if not (link := re.search(r'<a [^>]*rel="next"[^>]*>', client.get(path)[0])):
        raise RuntimeError(f"{path} has no link to a next page")
    return urljoin(path, html.unescape(re.search(r'href="([^"]*)"', link[0])[1]))


def slowest(client, paths):
    """The highest median, in seconds. Every page's figures go to stderr."""
    medians = []
    for path in paths:
        first, *later = (client.get(path)[1] for _ in range(1 + REPEATS))
        medians.append(median(later))
        print(
            f"{medians[-1] * 1000:7.0f} ms, at first {first * 1000:5.0f}  {path}", file=sys.stderr
        )
    return max(medians)


if __name__ == "__main__":
    url, wanted = sys.argv[1], "".join(sys.argv[2:3])
    with served(url) as client:
        slowest(client, (path for path in chain(paths(url, client), SEARCHES) if wanted in path))
