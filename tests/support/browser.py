"""Browsing the dashboard: an app with something on every page, and Chromium to open it in."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Self
from urllib.parse import urlencode

import pytest
from sqlalchemy import Connection

from ensue import (
    Aggregate,
    Command,
    Event,
    Projection,
    Retry,
    Saga,
    applies,
    current_job,
    decides,
    handles,
    starts,
)

SECRET = "opensesame"
MARKUP = """</pre></title>"'><script>alert(1)</script><img/src='x'/onerror=alert(2)>{{7*7}}"""


class OrderPlaced(Event):
    order_id: str
    note: str
    password: str


class OrderPaid(Event):
    order_id: str


class OpenAccount(Command):
    order_id: str
    note: str
    password: str


class AccountOpened(Event):
    note: str
    password: str


class Refund(Command):
    order_id: str
    password: str


class Shop:
    """Fills `app`. `label` ends every name and key, and `note` is in all the other text."""

    def __init__(self, app, label="", note="fragile"):
        self.app, self.label, self.note = app, label, note
        self.broken = True
        self.queue, self.key, self.schedule = f"mail{label}", f"A-1{label}", f"nightly{label}"
        self._register()
        nested = {"accounts": [{"apiKey": f"{SECRET}-nested"}], note: note}
        marked = self.charge.using(meta={"session_id": f"{SECRET}-meta", "note": note})
        self.dead = marked.using(unique=self.key).enqueue(note, SECRET, nested).id
        self.succeeded = self.login.enqueue(note).id
        self.charge.enqueue_batch([(note, SECRET, {})] * 2)
        app.schedules.set(self.schedule, self.charge, args=(note, SECRET, nested), every=3600)
        app.schedules.run_now(self.schedule)
        placed = OrderPlaced(order_id=self.key, note=note, password=SECRET)
        self.event = app.publish(placed, meta={"cookie": f"{SECRET}-meta"})
        app.publish(OrderPaid(order_id=self.key))
        self.drain()
        self.scheduled = self.login.using(delay=3600, serial=self.key).enqueue(note).id
        self.ready = self.login.enqueue(note).id

    def drain(self):
        with ThreadPoolExecutor(1) as thread:  # this one may be running Playwright's event loop
            return thread.submit(self.app.drain).result()

    def pages(self):
        """The path of everything that there is to see."""
        app, name = self.app, urlencode({"name": self.schedule})
        return [
            *("/", "/jobs", "/jobs?state=dead", "/jobs/all/delete", "/dead", "/batches"),
            *("/schedules", f"/schedule?{name}", "/subscriptions", "/projections", "/events"),
            *("/streams", f"/stream?{urlencode({'stream': f'Account:{self.key}'})}"),
            *("/sagas", "/sagas/1", "/map", "/health", "/metrics"),
            *(f"/jobs/{job.id}" for job in app.jobs.list()),
            *(f"/events/{event.id}" for event in app.events.list()),
        ]

    def _register(self):
        app, label, once = self.app, self.label, Retry(times=0)

        def fail(message):
            if self.broken:
                raise ValueError(message)

        @app.task(name=f"charge{label}", queue=self.queue, group=f"eu{label}", retry=once)
        def charge(note: str, password: str, options: dict) -> str:
            current_job().log(f"{note}: trying {password}")
            current_job().progress(1, 2, f"{note} with {password}")
            fail(f"The bank refused {password} for {note}")
            return "charged"

        @app.task(name=f"login{label}")
        def login(note: str) -> dict:
            current_job().log(f"was given {SECRET}-result")
            return {"note": note, "access_token": f"{SECRET}-result"}

        @app.subscriber(name=f"send_receipt{label}", retry=once)
        def send_receipt(event: OrderPlaced) -> None:
            fail(f"No mailbox takes {event.password} for {event.note}")

        @app.aggregate(key="order_id")
        class Account(Aggregate, name="Account"):
            note: str = ""
            password: str = ""

            @decides
            def open(self, command: OpenAccount) -> AccountOpened:
                return AccountOpened(note=command.note, password=command.password)

            @applies
            def opened(self, event: AccountOpened) -> Self:
                return self.replace(note=event.note, password=event.password)

        @app.command(name=f"refund{label}")
        def refund(command: Refund) -> None: ...

        @app.saga(key="order_id", retry=once)
        class Checkout(Saga, name="Checkout"):
            note: str = ""
            password: str = ""

            @starts
            def placed(self, event: OrderPlaced) -> OpenAccount:
                self.note, self.password = event.note, event.password
                self.on_abort(Refund(order_id=self.key, password=event.password))
                return OpenAccount(order_id=self.key, note=event.note, password=event.password)

            @handles
            def paid(self, event: OrderPaid) -> None:
                fail(f"The ledger refused {self!r}")
                self.finish()

        @app.projection(name=f"Revenue{label}", retry=once)
        class Revenue(Projection):
            @handles
            def placed(self, event: OrderPlaced, tx: Connection) -> None:
                fail(f"No table takes {event!r}")

        self.charge, self.login = charge, login


@contextmanager
def chromium():
    """`asyncio.run` fails in this thread until the block ends, so do not keep it for a session."""
    from playwright.sync_api import expect, sync_playwright

    if not (path := shutil.which("chromium")):
        pytest.skip("no browser: install chromium")
    expect.set_options(timeout=70_000)  # a page that was slow waits up to a minute to refresh
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


def complaints_of(page):
    """A list that grows with every console error, uncaught exception and breach of the CSP."""
    complaints = []
    page.on("console", lambda said: said.type == "error" and complaints.append(said.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.add_init_script(
        """addEventListener("securitypolicyviolation",
            (event) => console.error(`CSP: ${event.violatedDirective}`))"""
    )
    return complaints
