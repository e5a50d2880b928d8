"""Any filter or cursor gives a page or a refusal. The databases differ in what they choke on."""

import asyncio
from urllib.parse import urlencode

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ensue import Event
from ensue.web import dashboard
from support.inputs import as_bytes, effort, like, noise

CURSORS = ("[1]", "[1,2]", '["greet",2]', "[9223372036854775807,-9223372036854775807]")
TIMES = ("2h ago", "2027-03-01 14:30", "0001-01-01 00:00+14", "9999-12-31")
JOB_FILTERS = {
    "state": ("all", "ready", "scheduled", "succeeded", "dead", "overdue"),
    **dict.fromkeys(("search", "name", "queue", "group"), ("greet", "default")),
    "argument": ("who=ada", '"a=b"', "who.name = 'ada'"),
    **dict.fromkeys(("since", "until"), TIMES),
    **dict.fromkeys(("batch", "parent"), ("1", "999999999999999999")),
    "error": ("RuntimeError.0a1b2c3d",),
}
PAGES = {
    "/jobs": JOB_FILTERS,
    "/jobs?state=succeeded": {"sort": ("id", "-time", "name", "-took"), "after": CURSORS},
    "/jobs/all/cancel": JOB_FILTERS,
    "/jobs/1": {"skip": ("1,000", "999999999999999999")},
    "/events": {"name": ("Greeted",), "search": ("ada",), "stream": ("A:1",), "after": CURSORS},
    "/sagas": {"status": ("all", "stuck"), "name": ("A",), "key": ("1",), "after": CURSORS},
    "/batches": {"after": CURSORS},
    "/schedules": {"from": ("a",), "after": ("a",)},
    "/schedule": {"name": ("a",)},
    "/streams": {"prefix": ("A:1",), "after": ("A:1",)},
    "/stream": {"stream": ("A:1",), "version": ("1",)},
    "/map": {"event": ("Greeted",)},
    "/health": {"patience": ("5m",)},
}


@st.composite
def targets(draw):
    path = draw(st.sampled_from(list(PAGES)))
    query = {}
    for name in draw(st.lists(st.sampled_from(list(PAGES[path])), min_size=1, max_size=3)):
        samples = PAGES[path][name]
        query[name] = as_bytes(draw(st.sampled_from(samples) | like(*samples) | noise))
    return f"{path}{'&' if '?' in path else '?'}{urlencode(query)}"


class Greeted(Event):
    who: str


@pytest.fixture
def get(app):
    @app.task
    def greet(who: str) -> Greeted:
        return Greeted(who=who)

    greet.enqueue_many([("ada",), ("bob",)])
    greet.using(delay=900).enqueue("cy")
    app.drain()
    transport = httpx.ASGITransport(dashboard(app, authorize=lambda _: True))
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    with asyncio.Runner() as runner:
        yield lambda target: runner.run(client.get(target))


@effort(0.5)
@given(target=targets())
def test_any_query(get, target):
    response = get(target)
    unhealthy = target.startswith("/health") and response.status_code == 503
    assert response.status_code in (200, 400, 404) or unhealthy, response.text
