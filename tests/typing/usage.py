"""The public API as users call it, for type checkers to read. It is never run."""

import sqlite3
from collections.abc import AsyncIterator, Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Self, assert_type

import asyncpg  # type: ignore[import-untyped]
import psycopg
import pymysql
from sqlalchemy import Connection, Engine
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session, scoped_session, sessionmaker

import ensue
from ensue import (
    Aggregate,
    App,
    Batch,
    Bus,
    Change,
    Command,
    Concurrency,
    Enqueued,
    Envelope,
    Event,
    EventRecord,
    Hooks,
    Job,
    JobContext,
    Module,
    Projection,
    ProjectionRecord,
    Rate,
    Retry,
    Saga,
    SagaRecord,
    Schedule,
    Status,
    applies,
    current_job,
    decides,
    handles,
    starts,
)
from ensue.testing import Isolated, given, isolated

app = App("sqlite:///shop.db", name="shop", migrate=False)
billing = Module("billing")
app.include(billing)
App(7)  # wrong
app.include("billing")  # wrong
ensue.Ap()  # wrong


# Tasks
@app.task
def invoice(order_id: str, cents: int = 0) -> str:
    return order_id


@billing.task(queue="mail", retry=Retry(times=5), timeout=timedelta(minutes=1), serial_by="to")
async def mail(to: str) -> int:
    return current_job().attempt


@app.task(cron="0 3 * * *", concurrency=Concurrency(5), rate=Rate(2, per=60))
def nightly() -> None: ...


@app.task
def report(batch: Batch) -> None: ...


class Mailer:
    def send(self, to: str) -> None: ...


async def tasks() -> None:
    assert_type(invoice("A-1"), str)
    assert_type(await mail("ada"), int)
    assert_type(invoice.enqueue("A-1", cents=5), Enqueued)
    assert_type(invoice.using(delay=5, unique=True).using(queue="q").enqueue("A-1").id, int)
    assert_type(await mail.using(at=datetime.now(UTC)).aenqueue(to="ada"), Enqueued)
    assert_type(invoice.enqueue_many([("A-1",), {"order_id": "A-2"}]), list[Enqueued])
    assert_type(await invoice.aenqueue_many([("A-1", 5)]), list[Enqueued])
    assert_type(invoice.enqueue_batch([("A-1",)], then=report), Batch)
    assert_type(await invoice.aenqueue_batch([], then=report.using(queue="q")), Batch)
    app.task(Mailer().send, queue="mail").enqueue("ada")
    invoice(1)  # wrong
    invoice.enqueue()  # wrong
    invoice.enqueue("A-1", cent=5)  # wrong
    invoice.using(delay=5).enqueue(1)  # wrong
    invoice.using(dely=5)  # wrong
    invoice.using(delay="soon")  # wrong
    await mail.aenqueue(7)  # wrong
    mail.aenqueue("ada")  # wrong
    invoice.enqueue_many(["A-1"])  # wrong
    invoice.enqueue_batch([], then=invoice)  # wrong
    app.task(Mailer().send).enqueue(7)  # wrong
    app.task(retry=5)  # wrong
    app.task(queu="mail")  # wrong
    Retry(times="5")  # wrong


async def jobs_and_workers() -> None:
    assert_type(app.jobs.get(1), Job)
    assert_type(await app.jobs.aget(1), Job)
    assert_type(await app.jobs.alist(state="dead", name=invoice), list[Job])
    assert_type(await app.jobs.await_(1, timeout=5), Job)
    assert_type(await app.astatus(), Status)
    assert_type(await app.adrain(queues=["mail"]), int)
    assert_type(app.schedules.set("daily", invoice, args=["A-1"], every=600), Schedule)
    assert_type(await app.schedules.aset("daily", nightly, cron="@daily"), Schedule)
    assert_type(app.queues.paused(), list[str])
    assert_type(current_job().event, Envelope)
    assert_type(current_job().session, Session)
    with app.worker(concurrency=2):
        pass
    async with app.worker():
        pass
    await app.jobs.aget("1")  # wrong
    await app.jobs.alist(stat="dead")  # wrong
    app.drain(concurrency="2")  # wrong
    app.schedules.set("daily", print, every=600)  # wrong


@app.around
def announce(job: JobContext) -> Iterator[None]:
    yield


@app.lifespan
async def clients() -> AsyncIterator[None]:
    yield


app.around(Mailer().send)  # wrong
app.around(clients)  # wrong
app.lifespan(announce)  # wrong


# Events
class Paid(Event, name="order.paid", version=2, aliases=["Settled"]):
    order_id: str
    amount: Decimal = Decimal(0)


class Shipped(Event):
    order_id: str


class Repriced(Event):
    price: Change[int]


class Ship(Command):
    order_id: str


@app.subscriber
def ship_when_paid(event: Paid) -> Ship:
    return Ship(order_id=event.order_id)


@app.subscriber(retry=Retry(times=1), start="beginning")
async def audit(event: Paid | Shipped) -> None: ...


@app.listener(priority=10)
def check(event: Repriced) -> None:
    assert_type(event.price.new, int)


def takes_two(event: Paid, other: int) -> None: ...


paid, ship = Paid(order_id="A-1"), Ship(order_id="A-1")


async def events() -> None:
    assert_type(paid.replace(order_id="A-2"), Paid)
    assert_type(ship_when_paid(event=paid), Ship)
    assert_type(app.publish(paid, idempotency_key="k", meta={"by": 7}), int)
    assert_type(await billing.apublish(paid), int)
    assert_type(await app.apublish_many([paid, Shipped(order_id="A-1")]), list[int])
    assert_type(await app.events.alist(type=Paid), list[EventRecord])
    assert_type(Bus().dispatch(paid), bool)
    Bus().listener(check, priority=1)
    Paid()  # wrong
    Paid("A-1")  # wrong
    Paid(order_id=1)  # wrong
    paid.order_id = "A-2"  # wrong
    app.publish(Paid)  # wrong
    app.publish(ship)  # wrong
    await app.apublish(ship)  # wrong
    ship_when_paid(ship)  # wrong
    app.subscriber(start="end")  # wrong
    app.subscriber(takes_two)  # wrong
    app.listener(takes_two)  # wrong
    Bus().listener(takes_two)  # wrong


# Commands and aggregates
@app.command(transactional=True)
def dispatch(command: Ship) -> Shipped:
    return Shipped(order_id=command.order_id)


@app.aggregate(key="order_id")
class Shipment(Aggregate):
    shipped: bool = False

    @decides
    def ship(self, command: Ship) -> Shipped | None:
        return None if self.shipped else Shipped(order_id=command.order_id)

    @applies
    def on_shipped(self, event: Shipped) -> Self:
        self.shipped = True  # wrong
        return self.replace(shipped=True)


async def commands() -> None:
    assert_type(dispatch(ship), Shipped)
    assert_type(app.execute(ship, expected_version=0), list[Event])
    assert_type(await app.aexecute(ship), list[Event])
    assert_type(await app.asend(ship, delay=5), Enqueued)
    assert_type(app.load(Shipment, "A-1", version=1), Shipment)
    assert_type(await app.aload(Shipment, "A-1"), Shipment)
    assert_type(await app.aggregates.aversion(Shipment, "A-1"), int)
    app.execute(paid)  # wrong
    await app.asend(paid)  # wrong
    app.load(Paid, "A-1")  # wrong
    await app.aload(Paid, "A-1")  # wrong
    app.aggregate(key="order_id")(Mailer)  # wrong
    app.aggregate()  # wrong
    app.aggregate(key=takes_two)  # wrong
    app.command(takes_two)  # wrong


# Sagas and projections
@app.saga(key=lambda event: event.order_id, retry=Retry(times=9))
class Delivery(Saga):
    shipped: bool = False

    @starts
    def begin(self, event: Paid) -> Ship:
        self.on_abort(ship)
        self.timeout(paid, after=timedelta(days=1))
        self.on_abort(paid)  # wrong
        self.timeout(ship, after=5)  # wrong
        return Ship(order_id=self.key)

    @handles(once=True)
    def end(self, event: Shipped) -> None:
        self.shipped = True
        self.shipped = "yes"  # wrong
        self.finish()


@app.projection
class Revenue(Projection):
    @handles
    def paid(self, event: Paid, tx: Connection) -> None: ...

    def reset(self, tx: Connection) -> None: ...


async def sagas_and_projections() -> None:
    assert_type(app.sagas.get(Delivery, "A-1").state, Delivery)
    assert_type(await app.sagas.aget(Delivery, "A-1"), SagaRecord[Delivery])
    assert_type(await app.sagas.alist(Delivery, status="stuck"), list[SagaRecord[Delivery]])
    assert_type(app.sagas.get("Delivery", "A-1").status, str)
    assert_type((await app.sagas.aabort("Delivery", "A-1")).status, str)
    for record in app.sagas.list():
        assert_type(record.status, str)
    assert_type(app.projection(Revenue(), name="other"), Revenue)
    assert_type(await app.projections.aget(Revenue), ProjectionRecord)
    app.sagas.get(Shipment, "A-1")  # wrong
    app.saga(key="order_id")(Shipment)  # wrong
    app.projection(Mailer)  # wrong
    app.projections.rebuild(Delivery)  # wrong


# Hooks
@app.hooks.add_filter("the_title", order=20)
def number(title: str, post_id: int) -> str:
    return f"{post_id}. {title}"


@billing.with_hooks
def offer(hooks: Hooks) -> None:
    hooks.add_action("paid", print)


async def hooks(title: str) -> None:
    assert_type(number(title, 1), str)
    assert_type(app.hooks.apply_filters("the_title", title, 3), str)
    assert_type(await app.hooks.aapply_filters("the_title", title, 3), str)
    assert_type(app.hooks.has_filter("the_title"), bool)
    app.bridge("paid", lambda: paid)
    app.bridge("paid", lambda: ship)  # wrong
    app.hooks.add_action("paid", "print")  # wrong
    app.hooks.apply_filters("the_title")  # wrong


# Transactions
async def transactions(
    blocking: Connection | Session | scoped_session[Session],
    raw: sqlite3.Connection | psycopg.Connection[Any] | pymysql.Connection,
    awaiting: AsyncConnection | AsyncSession | psycopg.AsyncConnection[Any],
    untyped: asyncpg.Connection | asyncpg.pool.PoolConnectionProxy,
    engine: Engine,
) -> None:
    app.publish(paid, tx=blocking)
    app.execute(ship, tx=raw)
    invoice.using(tx=raw).enqueue("A-1")
    await app.apublish(paid, tx=awaiting)
    await app.apublish(paid, tx=untyped)
    await invoice.using(tx=awaiting).aenqueue("A-1")
    with App(engine).transaction() as tx:
        assert_type(tx, Connection)
    async with app.atransaction():
        await app.apublish(paid)
    app.publish(paid, tx=engine)  # wrong
    app.publish(paid, tx=sessionmaker(engine))  # wrong
    app.publish(paid, tx=sqlite3.connect("shop.db").cursor())  # wrong
    await app.apublish(paid, tx="default")  # wrong
    invoice.using(tx=engine)  # wrong


# Testing
def testing() -> None:
    with isolated(app) as t:
        assert_type(t, Isolated)
        assert_type(t.events(Paid), list[Paid])
        assert_type(t.events(), list[Event])
        assert_type(t.jobs(invoice, state="dead"), list[Job])
        t.advance(timedelta(hours=1))
        t.advance("1h")  # wrong
        t.events(Ship)  # wrong
    assert_type(given(Shipment, paid).when(ship).state, Shipment)
    assert_type(given(Delivery).when(paid).state, Delivery)
    assert_type(given(Delivery).when(paid).commands, list[Command])
    given(Shipment).when(paid)  # wrong
    given(Delivery).when(ship)  # wrong
    isolated(billing)  # wrong
