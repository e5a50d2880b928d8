"""Tracing, with OpenTelemetry's own SDK."""

import asyncio
import json
import subprocess
import sys

import pytest
from opentelemetry import baggage, context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import DEFAULT_OFF
from opentelemetry.trace import StatusCode

from ensue import AlreadyDone, Command, Event, JobDied, Retry, Snooze
from ensue.integrations.opentelemetry import instrument
from ensue.jobs.context import tracers
from support import wait_until
from support.watching import sql

on_sqlite = pytest.mark.only("sqlite")

SHOP = """
    import os
    from pathlib import Path
    from typing import Self

    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

    from ensue import Aggregate, App, Command, Event, Saga, applies, decides, handles, starts
    from ensue.integrations.opentelemetry import instrument

    class ToFile(SpanExporter):
        def export(self, spans):
            with Path(__file__).with_name(f"{os.getpid()}.spans").open("a") as file:
                file.writelines(span.to_json(indent=None) + "\\n" for span in spans)

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(ToFile(), schedule_delay_millis=600_000))
    tracer, app = provider.get_tracer("shop"), App()
    instrument(app, tracer_provider=provider)

    class Placed(Event):
        order: str

    class Charge(Command):
        order: str

    class Paid(Event):
        order: str

    class Waited(Event):
        order: str

    class Ship(Command):
        order: str

    class Shipped(Event): ...

    @app.task(name="mail")
    def mail():
        tracer.start_span("smtp").end()

    @app.subscriber(name="thank")
    async def thank(event: Placed):
        await mail.aenqueue()

    @app.subscriber(name="bill", transactional=True)
    def bill(event: Placed):
        return Charge(order=event.order)

    @app.command(name="charge")
    def charge(command: Charge):
        return Paid(order=command.order)

    @app.saga(key="order")
    class Delivery(Saga, name="Delivery"):
        @starts
        def paid(self, event: Paid) -> None:
            self.timeout(Waited(order=self.key), after=0.001)

        @handles
        def waited(self, event: Waited) -> Ship:
            self.finish()
            return Ship(order=self.key)

    @app.aggregate(key="order")
    class Parcel(Aggregate, name="Parcel"):
        @decides
        def ship(self, command: Ship) -> Shipped:
            return Shipped()

        @applies
        def shipped(self, event: Shipped) -> Self:
            return self

    @app.subscriber(name="track")
    def track(event: Shipped): ...
"""


class Placed(Event): ...


class Refund(Command): ...


@pytest.fixture(autouse=True)
def untraced_afterwards():
    yield
    tracers.clear()


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(app, exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    instrument(app, tracer_provider=provider)
    return provider


@pytest.fixture
def span(provider):
    return provider.get_tracer("shop").start_as_current_span


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name]


@on_sqlite
def test_one_trace_runs_from_a_request_through_another_process(project):
    shop, worker = project.write(SHOP), project.worker()
    with shop.tracer.start_as_current_span("POST /orders"):
        shop.app.publish(shop.Placed(order="A-1"))
    shop.provider.shutdown()
    wait_until(lambda: shop.app.jobs.count(state="succeeded") == 8)
    worker.terminate()
    assert worker.wait() == 0

    files = list(project.directory.glob("*.spans"))
    spans = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert (len(files), len({span["context"]["trace_id"] for span in spans})) == (2, 1)

    def tree(parent):
        children = [span for span in spans if span["parent_id"] == parent]
        return {span["name"]: tree(span["context"]["span_id"]) for span in children}

    def chain(*names, end):
        return {names[0]: chain(*names[1:], end=end)} if names else end

    thanks = chain("process thank", "enqueue mail", "process mail", "smtp", end={})
    billing = chain(
        *("process bill", "send Charge", "process charge", "publish Paid"),
        *("process Delivery", "process Delivery", "send Ship", "process Parcel.ship"),
        *("publish Shipped", "process track"),
        end={},
    )
    assert tree(None) == chain("POST /orders", "publish Placed", end=thanks | billing)


@on_sqlite
def test_each_attempt_is_a_span_and_only_a_failure_is_an_error(app, span, exporter):
    outcomes = [None, Snooze(0), ValueError("The bank is shut")]

    @app.task(name="charge", retry=Retry(times=1, delay=0))
    def charge():
        if error := outcomes.pop():
            raise error

    with span("request"):
        job = charge.enqueue()
    wait_until(lambda: app.drain() is not None and not outcomes)
    [sent], attempts = named(exporter, "enqueue charge"), named(exporter, "process charge")
    assert {each.parent.span_id for each in attempts} == {sent.context.span_id}
    assert [(each.attributes["ensue.attempt"], each.status.status_code) for each in attempts] == [
        (1, StatusCode.ERROR),
        (2, StatusCode.UNSET),
        (2, StatusCode.UNSET),
    ]
    assert attempts[0].events[0].attributes["exception.message"] == "The bank is shut"
    assert attempts[0].attributes["messaging.message.id"] == str(job.id)


@on_sqlite
def test_a_timeout_and_a_bad_result_are_named_and_already_done_is_no_error(app, span, exporter):
    @app.task(name="hang", timeout=0.2, retry=Retry(times=0))
    async def hang():
        await asyncio.Event().wait()

    @app.command(name="refund")
    def refund(command: Refund):
        raise AlreadyDone

    hang.enqueue()
    app.task(lambda: object(), name="odd").enqueue()
    app.send(Refund())
    app.drain()
    assert {each.name: each.status.description for each in exporter.get_finished_spans()} == {
        "process hang": "JobTimeout",
        "process odd": "InvalidPayload",
        "process refund": None,
    }


@on_sqlite
def test_a_death_and_an_executed_command_stay_in_the_trace(app, span, exporter):
    app.command(lambda command: Placed(), on=Refund, name="refund")
    app.subscriber(lambda event: 1 / 0, on=Placed, name="fail", retry=Retry(times=0))
    app.subscriber(lambda event: None, on=JobDied, name="mourn")
    with span("request"):
        app.execute(Refund())
    app.drain()
    assert named(exporter, "process mourn")
    assert len({each.context.trace_id for each in exporter.get_finished_spans()}) == 1


@on_sqlite
def test_baggage_travels_and_nothing_leaks_to_the_next_job(app, span, exporter):
    tenant = app.task(lambda: baggage.get_baggage("tenant"), name="tenant")
    token = context.attach(baggage.set_baggage("tenant", "acme"))
    with span("request"):
        inside = tenant.enqueue()
    context.detach(token)
    outside = tenant.enqueue()
    with span("the drain's own"):
        app.drain()
    assert [app.jobs.get(job.id).result for job in (inside, outside)] == ["acme", None]
    assert [each.parent is None for each in named(exporter, "process tenant")] == [False, True]


@on_sqlite
def test_a_request_that_was_not_sampled_has_no_spans_later(app, provider, exporter):
    work = app.task(lambda: None, name="work")
    unsampled = TracerProvider(DEFAULT_OFF, shutdown_on_exit=False)
    with unsampled.get_tracer("shop").start_as_current_span("request"):
        work.enqueue()
    assert (app.drain(), exporter.get_finished_spans()) == (1, ())


@on_sqlite
def test_outside_a_trace_nothing_is_stored_and_twice_is_as_once(app, engine, provider, exporter):
    instrument(app, tracer_provider=provider)
    app.task(lambda: None, name="work").enqueue()
    app.publish(Placed())
    stored = "SELECT context FROM ensue_jobs UNION ALL SELECT context FROM ensue_events"
    assert sql(engine, stored) == [(None,), (None,)]
    app.drain()
    assert [each.name for each in exporter.get_finished_spans()] == ["process work"]


def test_it_is_loaded_only_on_request_and_says_how_to_install_it(tmp_path):
    script = """if True:
        import sys, ensue
        app = ensue.App("sqlite:///a.db")
        app.task(lambda: None, name="work").enqueue()
        assert app.drain() == 1 and "opentelemetry" not in sys.modules
        sys.modules["opentelemetry"] = None
        import ensue.integrations.opentelemetry
    """
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )
    assert done.stderr.endswith("Run: pip install 'ensue[opentelemetry]'\n")
