"""Putting an app together: modules, names, wrappers and isolation."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

import ensue
from ensue import App, ConfigurationError, Event, Module, Retry, current_job
from ensue.testing import isolated

pytestmark = pytest.mark.only("sqlite")


class Invoiced(Event):
    total: int


def send(total: int) -> Invoiced:
    return Invoiced(total=total)


class Ledger:
    def __init__(self):
        self.totals = []

    def record(self, event: Invoiced):
        self.totals.append(event.total)


def test_the_bus_needs_no_sqlalchemy():
    code = "import sys; from ensue import Bus, Event; Bus(); print('sqlalchemy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_every_public_name_loads():
    assert all(getattr(ensue, name) for name in ensue.__all__)


def test_a_module_works_once_included_and_prefixes_its_names(app):
    billing, books, ledger, heard = Module("billing"), Module("books"), Ledger(), []
    task = billing.task(send)
    billing.listener(heard.append, on=Invoiced)
    billing.include(books)
    for call in (lambda: task.enqueue(1), lambda: billing.publish(Invoiced(total=1))):
        with pytest.raises(ConfigurationError, match="include"):
            call()
    app.include(billing)
    app.include(billing)
    books.subscriber(ledger.record)
    books.publish(Invoiced(total=1))
    task.enqueue(2)
    app.drain()
    assert sorted(ledger.totals) == [event.total for event in heard] == [1, 2]
    assert {job.name for job in app.jobs.list()} == {"billing.send", "books.Ledger.record"}


def test_named_services_share_a_database_without_taking_each_others_jobs(url):
    services = {App(url, name=name): Ledger() for name in ("shop", "crm")}
    for service, ledger in services.items():
        service.subscriber(ledger.record)
        service.migrate()
    service.publish(Invoiced(total=5))
    for service, ledger in services.items():
        assert (service.drain(), ledger.totals) == (1, [5])
        service.close()


def test_what_cannot_be_registered_is_refused_with_the_cure(app):
    def needs_the_app(app):
        yield

    app.task(send)
    for call, cure in [
        (lambda: app.task(send), "name="),
        (lambda: app.task(send, name="other", aliases=["send"]), "name="),
        (lambda: app.task("send"), "name="),
        (lambda: app.task(retries=3), "retry"),
        (lambda: app.task(send, name="other", retry=3), "Retry"),
        (lambda: app.include(ensue), "Module"),
        (lambda: app.include(App()), "Module"),
        (lambda: app.around(send), "yield"),
        (lambda: app.lifespan(send), "yield"),
        (lambda: app.lifespan(needs_the_app), "no arguments"),
        (lambda: Module("two words"), "whitespace"),
        (lambda: App(max_payload="1MB"), "bytes"),
    ]:
        with pytest.raises(ConfigurationError, match=cure):
            call()


def test_around_wraps_each_job_and_lifespan_the_worker(app):
    steps = []

    @app.lifespan
    async def resources():
        steps.append("up")
        yield
        steps.append("down")

    @app.around
    def outer(job):
        steps.append(job.name)
        try:
            yield
        except ZeroDivisionError:
            steps.append("failed")
            raise

    @app.around
    @contextmanager
    def inner():
        yield
        steps.append(f"attempt {current_job().attempt} passed")

    @app.task(name="divide", retry=Retry(times=0))
    async def divide(by: int):
        return 1 / by

    divide.enqueue_many([(1,), (0,)])
    app.drain()
    assert steps == ["up", "divide", "attempt 1 passed", "divide", "failed", "down"]
    assert app.jobs.count(state="dead") == 1


def test_isolation_leaves_the_real_database_and_clock_alone(app):
    task = app.task(send)
    real = task.using(delay=3600).enqueue(1)
    for _ in range(2):
        with isolated(app) as t:
            task.enqueue_many([(2,), (3,)])
            t.advance(7200)
            assert t.drain() == 2
            assert t.events(Invoiced) == t.events() == [Invoiced(total=2), Invoiced(total=3)]
            assert [job.args["total"] for job in t.jobs(task)] == [2, 3]
    assert app.drain() == 0
    assert [job.id for job in app.jobs.list()] == [real.id]
