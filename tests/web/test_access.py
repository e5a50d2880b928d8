"""Who may look, which changes are accepted, and that users' text stays text."""

import sqlite3
from contextlib import closing
from html.parser import HTMLParser
from urllib.parse import urlencode

import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import RedirectResponse
from starlette.routing import Mount, compile_path

from ensue import ConfigurationError
from ensue.web import dashboard
from ensue.web.site import CHANGES, PAGES
from support.browser import MARKUP, Shop

pytestmark = pytest.mark.only("sqlite")


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.fixture
def stored(url):
    """Gives all that is in the database."""

    def dump():
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            return list(connection.iterdump())

    return dump


def changes(shop):
    """In this order, each would change something."""
    return [
        "/queues/pause?name=mail",
        f"/jobs/{shop.dead}/retry",
        "/jobs/chosen/cancel",
        "/schedule/pause?name=nightly",
        "/projections/resume?name=Revenue",
        "/sagas/1/resume",
        "/jobs/all/delete?state=succeeded",
    ]


def form(client, shop, prefix=""):
    client.get(f"{prefix}/")
    return {
        "csrf": client.cookies["ensue_csrf"],
        "id": shop.scheduled,
        "after": "[99]",
        "changed": 0,
    }


def routes_of(paths, routes):
    patterns = {route: compile_path(route)[0] for route in routes}
    return {
        next(route for route, pattern in patterns.items() if pattern.match(path.split("?")[0]))
        for path in paths
    }


def test_these_tests_reach_every_route(shop):
    assert routes_of(shop.pages(), PAGES) == set(PAGES)
    assert routes_of(changes(shop), CHANGES) == set(CHANGES)


@pytest.mark.parametrize("options", [{}, {"authorize": None}, {"authorize": True}])
def test_it_does_not_start_without_authorize(app, options):
    with pytest.raises(ConfigurationError, match="needs authorize="):
        dashboard(app, **options)


def is_staff(request):
    return "x-staff" in request.headers


async def is_staff_async(request):
    return is_staff(request)


async def forgets_to_await(request):
    return is_staff_async(request)


def or_else(refuse):
    return lambda request: is_staff(request) or refuse()


def raising(error):
    def refuse():
        raise error

    return or_else(refuse)


@pytest.mark.pitfall("ui-access")
@pytest.mark.parametrize(
    ("authorize", "status"),
    [
        pytest.param(is_staff, 403, id="sync"),
        pytest.param(is_staff_async, 403, id="async"),
        pytest.param(forgets_to_await, 403, id="unawaited"),
        pytest.param(or_else(lambda: None), 403, id="none"),
        pytest.param(or_else(lambda: HTTPException(401)), 403, id="truthy"),
        pytest.param(or_else(lambda: RedirectResponse("/login", 302)), 302, id="response"),
        pytest.param(raising(HTTPException(401, {"why": "expired"})), 401, id="http-error"),
        pytest.param(raising(KeyError("session")), 500, id="crash"),
    ],
)
def test_authorize_guards_every_route(shop, connect, stored, authorize, status):
    client = connect(dashboard(shop.app, authorize=authorize))
    client.headers.update({"x-staff": "yes", "connection": "close"})  # as uvicorn does on a crash
    data, before = form(client, shop), stored()

    del client.headers["x-staff"]
    refused = [*map(client.get, shop.pages()), *(client.post(p, data=data) for p in changes(shop))]
    assert {response.status_code for response in refused} == {status}
    assert not any("fragile" in each.text or "charge" in each.text for each in refused)
    assert stored() == before

    client.headers["x-staff"] = "yes"
    for path in changes(shop):
        before = stored()
        assert client.post(path, data=data).status_code == 303, path
        assert stored() != before, path


def test_a_refusal_keeps_its_own_headers(app, connect):
    challenge = HTTPException(401, headers={"WWW-Authenticate": "Basic"})
    response = connect(dashboard(app, authorize=raising(challenge))).get("/")
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Basic")


def test_get_changes_nothing(shop, client, stored):
    query, before = form(client, shop), stored()
    for path in shop.pages():
        assert client.get(path).status_code == (503 if path == "/health" else 200), path
    for path in changes(shop):
        for method in ("GET", "HEAD", "PUT", "DELETE"):
            response = client.request(method, path, data=query if method == "PUT" else None)
            is_confirmation = path.startswith("/jobs/all") and method in ("GET", "HEAD")
            assert response.status_code == (200 if is_confirmation else 405), (method, path)
    assert stored() == before


def test_a_change_needs_the_token_of_its_own_browser(shop, client, stored):
    data, before = form(client, shop), stored()
    for path in changes(shop):
        for token in ("", "wrong", "é\x00", data["csrf"][:-1]):
            response = client.post(path, data=data | {"csrf": token})
            assert (response.status_code, "Reload it" in response.text) == (403, True), path
    client.cookies.clear()
    for path in changes(shop):
        assert client.post(path, data=data).status_code == 403
        assert client.post(path, headers={"cookie": "ensue_csrf="}).status_code == 403
    assert stored() == before


def test_a_change_from_another_origin_is_refused_even_with_the_token(shop, client, stored):
    data, before = form(client, shop), stored()
    for headers in (
        {"origin": "https://elsewhere.example"},
        {"origin": "http://127.0.0.1:1"},
        {"origin": "null"},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site"},
    ):
        for path in changes(shop):
            assert client.post(path, data=data, headers=headers).status_code == 403, headers
    assert stored() == before


def test_a_change_from_its_own_origin_is_accepted_even_behind_a_proxy(shop, client):
    for headers in (
        {"origin": str(client.base_url).rstrip("/")},
        {"origin": "https://ops.example", "x-forwarded-host": "ops.example"},
        {"origin": "https://ops.example", "sec-fetch-site": "same-origin"},
    ):
        response = client.post(changes(shop)[0], data=form(client, shop), headers=headers)
        assert response.status_code == 303, headers


@pytest.mark.pitfall("ui-access")
def test_read_only_is_enforced_on_the_server(shop, connect, stored):
    client = connect(dashboard(shop.app, authorize=lambda _: True, read_only=True))
    before, data = stored(), {"csrf": "kept", "id": shop.scheduled}
    for path in changes(shop):
        response = client.post(path, data=data, headers={"cookie": "ensue_csrf=kept"})
        assert (response.status_code, "read-only" in response.text) == (403, True), path
    assert stored() == before


def test_a_huge_form_is_refused(shop, client):
    response = client.post(changes(shop)[0], data=form(client, shop) | {"back": "x" * 2**18})
    assert response.status_code == 413
    assert shop.app.queues.paused() == []


@pytest.mark.parametrize("prefix", ["", "/ops/ensue"])
def test_redirects_stay_inside_the_dashboard(shop, connect, prefix):
    site = dashboard(shop.app, authorize=lambda _: True)
    client = connect(Starlette(routes=[Mount(prefix, site)]))
    data = form(client, shop, prefix)

    def lands(back):
        response = client.post(f"{prefix}/queues/pause?name=mail", data=data | {"back": back})
        assert response.status_code == 303
        return response.headers["location"]

    assert lands(f"{prefix}/jobs?search=a..b") == f"{prefix}/jobs?search=a..b"
    for back in (
        *("", "https://elsewhere.example", "//elsewhere.example", "/\\elsewhere.example"),
        *("/\t/elsewhere.example", "javascript:alert(1)", "/\r\nSet-Cookie: a=b"),
        *(f"{prefix}//elsewhere.example", f"{prefix}/../../admin", "%2e%2E/admin"),
    ):
        location = lands(back)
        assert location.startswith(f"{prefix}/") and not location.startswith("//"), back
        assert not any(each in location.lower() for each in ("..", "%2e", "\\", "\t", "\n")), back


def test_every_answer_has_a_strict_content_security_policy(shop, client):
    responses = [
        *map(client.get, [*shop.pages(), "/nowhere", "/jobs/x", "/jobs/999", "/queues/pause"]),
        client.post(changes(shop)[0]),
        client.post(changes(shop)[0], data=form(client, shop)),
    ]
    for response in responses:
        rules = response.headers["content-security-policy"].split("; ")
        policy = dict(rule.split(" ", 1) for rule in rules)
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert policy["form-action"] == "'self'" and set(policy.values()) == {"'none'", "'self'"}
        assert response.headers["x-content-type-options"] == "nosniff"
        assert response.headers["cache-control"] == "no-store"


class Parsed(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.text, self.live = "", []
        self.feed(page)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        source = dict(attributes).get("src", "")
        if tag in ("script", "img") and not source.startswith("/static/"):
            self.live.append(tag)
        self.live += [name for name, _ in attributes if name.startswith("on")]


def test_markup_and_control_characters_stay_text(app, client):
    shop = Shop(app, label=MARKUP, note=f"{MARKUP}\x00\x1b[2J\r\n\u202e")
    asked = [
        *(f"/jobs?{urlencode({name: MARKUP})}" for name in ("search", "name", "state", "since")),
        f"/jobs/all/delete?{urlencode({'queue': MARKUP})}",
        f"/events?{urlencode({MARKUP: 1})}",
    ]
    showing = set()
    for path in [*shop.pages(), *asked]:
        response = client.get(path)
        if path not in ("/health", "/metrics"):
            assert response.status_code in ((200, 400) if path in asked else (200,)), path
            page = Parsed(response.text)
            assert page.live == [], path
            if "<script>alert(1)</script>" in page.text:
                showing.add(path.partition("?")[0])
    assert showing >= {
        *("/", "/jobs", f"/jobs/{shop.dead}", f"/jobs/{shop.succeeded}", "/dead", "/batches"),
        *("/schedules", "/schedule", "/subscriptions", "/projections", "/events", "/stream"),
        *(f"/events/{shop.event}", "/sagas", "/sagas/1", "/map", "/jobs/all/delete"),
    }
    pause = f"/queues/pause?{urlencode({'name': shop.queue})}"
    page = Parsed(client.post(pause, data=form(client, shop), follow_redirects=True).text)
    assert f"Paused the queue {shop.queue}." in page.text and page.live == []


def test_metrics_labels_stay_text(app, client):
    shop = Shop(app, label='"}1\\n#<b>\\')
    response = client.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain")
    families = text_string_to_metric_families(response.text)
    labels = {value for f in families for sample in f.samples for value in sample.labels.values()}
    assert {shop.queue, f"charge{shop.label}", f"Revenue{shop.label}"} <= labels
