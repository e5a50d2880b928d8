"""A real server for the dashboard, clients for it, and an app that fills every page."""

import socket
import sys
from contextlib import ExitStack, contextmanager
from html.parser import HTMLParser
from threading import Thread
from types import SimpleNamespace
from typing import NamedTuple, Self

import httpx
import pytest
import uvicorn
from sqlalchemy import Connection

import ensue
from ensue import Aggregate, Command, Event, Permanent, Projection, Retry, Saga
from ensue.web import dashboard
from support.waiting import wait_until


@contextmanager
def _serving(site):
    config = uvicorn.Config(site, log_config=None, ws="none", timeout_graceful_shutdown=5)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            wait_until(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture
def serve():
    """`serve(asgi_app)` runs it until the test ends, and gives its URL with no trailing slash."""
    with ExitStack() as servers:
        yield lambda site: servers.enter_context(_serving(site))


@pytest.fixture
def connect(serve):
    """`connect(asgi_app)` serves it, and gives an httpx client whose base URL is that server."""
    with ExitStack() as clients:  # there is no TLS, and loading certificates is slow
        yield lambda site: clients.enter_context(
            httpx.Client(base_url=serve(site), trust_env=False, verify=False, timeout=60)
        )


@pytest.fixture
def client(app, connect):
    """For a dashboard of `app` that lets everybody in."""
    return connect(dashboard(app, authorize=lambda _: True))


class Control(NamedTuple):
    """A link, or a button with the fields that its form would post."""

    label: str
    target: str
    fields: dict | None = None


class Page(HTMLParser):
    """What a reader would see in the main part of a page."""

    def __init__(self, response):
        super().__init__()
        self.status, self.url = response.status_code, response.url
        self.links, self.buttons, self.rows = [], [], []
        self._words, self._open, self._form, self._fields = [], [], {}, {}
        self.feed(response.text[max(response.text.find("<main"), 0) :])
        self.text = self._since(0)
        self.ids = [int(key) if key.isdigit() else key for key, _ in self.rows]

    def row(self, key):
        return dict(self.rows)[str(key)]

    def link(self, label):
        return next((each.target for each in self.links if each.label == label), None)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self._words.append("" if tag in ("strong", "a") else " ")
        if tag == "form":
            self._form, self._fields = attrs, {}
        elif tag == "input" and attrs.get("type") == "hidden":
            self._fields[attrs["name"]] = attrs["value"]
        elif tag in ("a", "button", "tr"):
            self._open.append((attrs, len(self._words)))

    def handle_endtag(self, tag):
        if tag in ("a", "button", "tr"):
            attrs, start = self._open.pop()
            label = self._since(start)
            if "href" in attrs:
                self.links.append(Control(label, attrs["href"]))
            elif "data-id" in attrs:
                self.rows.append((attrs["data-id"], label))
            elif tag == "button" and self._form.get("method") == "post":
                target = attrs.get("formaction") or self._form["action"]
                self.buttons.append(Control(label, target, self._fields))
        elif tag == "form":
            self._form = {}
        self._words.append("" if tag in ("strong", "a") else " ")

    def handle_data(self, data):
        self._words.append(data)

    def _since(self, start):
        return " ".join("".join(self._words[start:]).split())


class Reader:
    """Somebody whose browser runs no scripts."""

    def __init__(self, client):
        self.client = client

    def open(self, target, /, expect=200, **query):
        return self._read(self.client.get(target, params=query or None), expect)

    def pages(self, target, /, **query):
        pages = [self.open(target, **query)]
        while onwards := pages[-1].link("Next page") or pages[-1].link("Keep looking"):
            assert len(pages) < 100, "it is going round in circles"
            pages.append(self.open(onwards))
        return pages

    def ids(self, target, /, **query):
        return [each for page in self.pages(target, **query) for each in page.ids]

    def press(self, page, label, /, on="", expect=200, **fields):
        """`on` is part of the button's target, to choose among several."""
        (button,) = (each for each in page.buttons if each.label == label and on in each.target)
        return self._send(button.target, button.fields | fields, expect)

    def post(self, target, /, expect=200, **fields):
        """What no page offers, with a genuine page's proof."""
        if "ensue_csrf" not in self.client.cookies:
            self.open("/jobs/all/retry")
        return self._send(target, {"csrf": self.client.cookies["ensue_csrf"], **fields}, expect)

    def _send(self, target, fields, expect):
        return self._read(self.client.post(target, data=fields, follow_redirects=True), expect)

    def _read(self, response, expect):
        page = Page(response)
        assert expect in (None, page.status), f"{page.url} gave {page.status}: {page.text[:500]}"
        return page


@pytest.fixture
def reader(client):
    return Reader(client)


@pytest.fixture
def reader_of(connect):
    return lambda site: Reader(connect(site))


@pytest.fixture
def tune(monkeypatch):
    """`tune(FEW=20)` sets a limit in every module of the dashboard that has it."""

    def tune(**limits):
        modules = [each for name, each in list(sys.modules.items()) if "ensue.web." in name]
        for name, value in limits.items():
            holders = [module for module in modules if hasattr(module, name)]
            assert holders, f"the dashboard has no {name}"
            for module in holders:
                monkeypatch.setattr(module, name, value)

    return tune


@pytest.fixture
def charge(app):
    @app.task
    def charge(error: str = "") -> None:
        if error:
            raise Permanent(error)

    return charge


@pytest.fixture
def shop(app):
    """One of each kind of handler. Those whose names are in `shop.broken` fail."""
    broken, once = set(), Retry(times=0)

    def work(name):
        if name in broken:
            raise RuntimeError(f"{name} is broken")

    class Ordered(Event):
        order_id: str

    class Expired(Event):
        order_id: str

    class Packed(Event):
        order_id: str
        items: int

    class Pack(Command):
        order_id: str
        items: int = 1

    class Refund(Command):
        order_id: str

    @app.task(queue="mail", retry=once)
    def greet(who: str) -> str:
        work("greet")
        return f"hello {who}"

    @app.subscriber(name="thank", retry=once)
    def thank(event: Ordered) -> None:
        work("thank")
        greet.enqueue(event.order_id)

    @app.command(retry=once)
    def refund(command: Refund) -> None:
        work("refund")

    @app.aggregate(key="order_id")
    class Parcel(Aggregate):
        items: int = 0

        @ensue.decides
        def pack(self, command: Pack) -> Packed:
            return Packed(order_id=command.order_id, items=command.items)

        @ensue.applies
        def packed(self, event: Packed) -> Self:
            work("Parcel")
            return self.replace(items=self.items + event.items)

    @app.saga(key="order_id", retry=once)
    class Order(Saga):
        stage: str = "new"

        @ensue.starts
        def ordered(self, event: Ordered) -> Pack:
            self.stage = "packing"
            self.on_abort(Refund(order_id=self.key))
            self.timeout(Expired(order_id=self.key), after=900)
            return Pack(order_id=self.key)

        @ensue.handles
        def expired(self, event: Expired) -> None:
            work("Order")
            self.finish()

    @app.projection(retry=once)
    class Sales(Projection):
        @ensue.handles
        def ordered(self, event: Ordered, tx: Connection) -> None:
            work("Sales")

    def order(*keys):
        published = app.publish_many([Ordered(order_id=key) for key in keys])
        app.drain()
        return published

    return SimpleNamespace(
        broken=broken,
        order=order,
        greet=greet,
        **{e.__name__: e for e in (Ordered, Expired, Packed, Pack)},
    )
