"""Publishing, and what subscribers and listeners then get."""

import asyncio
from decimal import Decimal

import pytest

from ensue import (
    STOP,
    ConfigurationError,
    Event,
    InvalidPayload,
    NotFound,
    Retry,
    current_job,
)
from ensue.testing import isolated

anywhere = pytest.mark.only("sqlite")


class OrderEvent(Event):
    order_id: str


class Paid(OrderEvent):
    amount: Decimal = Decimal("9.90")


class Shipped(OrderEvent):
    pass


class Restocked(Event):
    sku: str


@pytest.mark.pitfall("fan-out")
def test_only_the_subscriber_that_failed_is_retried(app, url):
    calls = []
    for name in ("ship", "stock", "audit"):
        app.subscriber(lambda event, name=name: calls.append(name), on=Paid, name=name)

    @app.subscriber(retry=Retry(delay=3600))
    async def mail(event: Paid):
        calls.append("mail")
        if current_job().attempt == 1:
            raise OSError("no route")

    with isolated(app, url) as t:
        event_id = app.publish(Paid(order_id="A-1"))
        with pytest.raises(OSError, match="no route"):
            t.drain()
        assert sorted(calls) == ["audit", "mail", "ship", "stock"]
        assert [job.args["order_id"] for job in t.jobs(mail, state="scheduled")] == ["A-1"]
        t.advance(3600)
        t.drain()
        assert calls[4:] == ["mail"]
        assert app.jobs.count(event_id=event_id, state="succeeded") == 4


def test_an_annotation_selects_a_class_a_union_or_a_base_class(app):
    got = {"exact": [], "union": [], "base": [], "all": []}

    @app.subscriber
    def union(event: Shipped | Restocked):
        got["union"].append(event)

    app.subscriber(got["exact"].append, on=Paid, name="exact")
    app.subscriber(got["base"].append, on=OrderEvent | Paid, name="base")
    app.subscriber(got["all"].append, on=Event, name="all")
    paid, shipped, restocked = events = [
        Paid(order_id="A"),
        Shipped(order_id="A"),
        Restocked(sku=""),
    ]
    ids = app.publish_many(iter(events))
    app.drain()
    assert got == {
        "exact": [paid],
        "union": [shipped, restocked],
        "base": [paid, shipped],
        "all": events,
    }
    assert [app.events.get(each).event for each in ids] == events
    assert [r.event for r in app.events.list(type=OrderEvent)] == [shipped, paid]
    assert [r.event for r in app.events.list(type=Paid | Restocked)] == [restocked, paid]
    assert (app.events.count(type="Paid"), app.events.count()) == (1, 3)
    assert app.publish_many([]) == []


def test_returned_events_continue_the_chain_with_its_ids_and_meta(app):
    envelopes = []

    @app.task
    def restock():
        app.publish(Restocked(sku="s"), meta={"by": "task"})

    @app.subscriber
    def ship(event: Paid) -> list[Shipped]:
        return [Shipped(order_id=event.order_id)]

    @app.subscriber
    def on_shipped(event: Shipped):
        restock.enqueue()

    app.subscriber(lambda event: envelopes.append(current_job().event), on=Event, name="watch")
    first = app.publish(Paid(order_id="A-1"), meta={"tenant": 7})
    app.drain()
    paid, shipped, restocked = envelopes
    assert [e.position for e in envelopes] == [1, 2, 3]
    assert [e.correlation_id for e in envelopes] == [first] * 3
    assert [e.causation_id for e in envelopes] == [None, paid.id, shipped.id]
    assert (shipped.meta, restocked.meta) == ({"tenant": 7}, {"tenant": 7, "by": "task"})
    assert shipped.job_id == app.jobs.list(name=ship)[0].id
    (job,) = app.jobs.list(name=restock)
    assert (job.correlation_id, job.causation_id, job.meta) == (first, shipped.id, {"tenant": 7})


@anywhere
def test_events_mixed_with_other_values_are_not_published(app):
    job = app.task(lambda: [Restocked(sku="s"), 1], name="mixed").enqueue()
    app.drain()
    assert (app.jobs.get(job.id).state, app.events.count(type=Restocked)) == ("dead", 0)


@anywhere
def test_a_listener_vetoes_an_event_however_it_arises(app):
    @app.listener
    def check(event: Paid):
        if event.order_id == "bad":
            raise PermissionError("vetoed")

    with pytest.raises(PermissionError):
        app.publish_many([Paid(order_id="good"), Paid(order_id="bad")])
    job = app.task(lambda: [Paid(order_id="good"), Paid(order_id="bad")], name="pay").enqueue()
    app.drain()
    assert app.jobs.get(job.id).error == "PermissionError: vetoed"
    assert app.events.count() == 0


@anywhere
def test_stop_skips_later_listeners_but_not_subscribers(app):
    heard, delivered = [], []
    app.listener(heard.append, on=Paid)
    app.listener(lambda event: STOP, priority=1, on=Paid)
    app.subscriber(delivered.append, on=Paid, name="deliver")
    app.publish(Paid(order_id="A"))
    app.drain()
    assert (heard, delivered) == ([], [Paid(order_id="A")])


def test_deliveries_are_filed_by_subscriber_unless_the_event_has_a_priority(app):
    got = []
    app.subscriber(got.append, on=Paid, name="mail", queue="mail", group="eu", priority=2)
    app.publish(Paid(order_id="usual"))
    app.publish(Paid(order_id="urgent"), priority=9)
    assert app.drain(queues="default") == 0
    assert {(j.queue, j.group, j.priority) for j in app.jobs.list()} == {
        ("mail", "eu", 2),
        ("mail", "eu", 9),
    }
    app.drain()
    assert [event.order_id for event in got] == ["urgent", "usual"]


@anywhere
def test_bad_input_reaches_neither_listeners_nor_the_database(app):
    heard, good = [], Paid(order_id="A")
    app.listener(heard.append, on=Event)
    for call, error, named in [
        (lambda: app.publish(Paid), InvalidPayload, "not a class"),
        (lambda: app.publish({"order_id": "A"}), InvalidPayload, "not a dict"),
        (lambda: app.publish_many([good, Paid(order_id=1)]), InvalidPayload, "order_id"),
        (lambda: app.publish_many(good), InvalidPayload, "use publish"),
        (lambda: app.publish(Paid(order_id="x" * 2**20)), InvalidPayload, "bytes"),
        (lambda: app.publish(good, meta="tenant"), InvalidPayload, "meta"),
        (lambda: app.publish(good, priority="high"), ConfigurationError, "priority"),
        (lambda: app.publish(good, idempotency_key=""), ConfigurationError, "idempotency_key"),
        (lambda: app.publish(good, tx="session"), ConfigurationError, "tx="),
        (lambda: app.events.list(type=int), ConfigurationError, "type="),
        (lambda: app.events.get(99), NotFound, "99"),
    ]:
        with pytest.raises(error, match=named):
            call()
    assert (heard, app.events.count()) == ([], 0)


@anywhere
def test_two_classes_cannot_share_a_stored_name(app):
    class Impostor(Event, name="Paid"): ...

    class Mimic(Event, name="JobDied"): ...

    app.publish(Paid(order_id="A"))
    for cls in (Impostor, Mimic):
        with pytest.raises(ConfigurationError, match="name="):
            app.publish(cls())


@anywhere
def test_a_subscriber_that_could_never_run_is_refused_at_once(app):
    def unannotated(event): ...
    def not_an_event(event: int): ...
    def greedy(event: Paid, mailer): ...

    for fn, named in [
        (Paid, "on=Paid"),
        (unannotated, "unannotated"),
        (not_an_event, "not_an_event"),
        (greedy, "only required argument"),
    ]:
        with pytest.raises(ConfigurationError, match=named):
            app.subscriber(fn)


@anywhere
def test_the_async_twins_publish_and_read(app):
    async def main():
        first = await app.apublish(Paid(order_id="A"), idempotency_key="a")
        await app.apublish_many([Shipped(order_id="A")])
        assert await app.events.alist(type=Paid) == [await app.events.aget(first)]
        assert await app.events.acount() == 2

    asyncio.run(main())
