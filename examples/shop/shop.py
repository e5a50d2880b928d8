"""A shop. Once an order is paid for, shipping, e-mail and stock each react in a job of their own.

Payment and Shipment are aggregates that know nothing of each other; flow.md shows what joins them.
The database is $ENSUE_DATABASE_URL, else ./ensue.db. Run a worker with: ensue --app shop worker
"""

import logging
from decimal import Decimal
from typing import Self

from services import mail_server
from sqlalchemy import Column, Connection, Integer, MetaData, String, Table

from ensue import (
    Aggregate,
    AlreadyDone,
    App,
    Command,
    Event,
    JobDied,
    Projection,
    Retry,
    applies,
    current_job,
    decides,
    handles,
)

app = App()
log = logging.getLogger("shop")

tables = MetaData()
orders = Table(
    "orders",
    tables,
    Column("id", String(20), primary_key=True),
    Column("email", String(200), nullable=False),
)
stock = Table(
    "stock",
    tables,
    Column("item", String(20), primary_key=True),
    Column("units", Integer, nullable=False),
)
revenue = Table(
    "revenue",
    tables,
    Column("item", String(20), primary_key=True),
    Column("cents", Integer, nullable=False),
)


class ConfirmPayment(Command):
    order_id: str
    email: str
    item: str
    amount: Decimal


class PaymentConfirmed(Event):
    order_id: str
    email: str
    item: str
    amount: Decimal


class CreateShipment(Command):
    order_id: str


class ShipmentCreated(Event):
    order_id: str


def place_order(tx: Connection, order_id: str, email: str, item: str, amount: Decimal) -> None:
    """The order and its payment's event commit together, or neither does."""
    tx.execute(orders.insert().values(id=order_id, email=email))
    app.execute(ConfirmPayment(order_id=order_id, email=email, item=item, amount=amount), tx=tx)


@app.aggregate(key="order_id")
class Payment(Aggregate):
    paid: bool = False

    @decides
    def confirm(self, command: ConfirmPayment) -> PaymentConfirmed:
        if self.paid:
            raise AlreadyDone(f"{command.order_id} is paid for.")
        return PaymentConfirmed(
            order_id=command.order_id, email=command.email, item=command.item, amount=command.amount
        )

    @applies
    def confirmed(self, event: PaymentConfirmed) -> Self:
        return self.replace(paid=True)


@app.aggregate(key="order_id")
class Shipment(Aggregate):
    created: bool = False

    @decides
    def create(self, command: CreateShipment) -> ShipmentCreated | None:
        return None if self.created else ShipmentCreated(order_id=command.order_id)

    @applies
    def on_created(self, event: ShipmentCreated) -> Self:
        return self.replace(created=True)


@app.subscriber
def ship(event: PaymentConfirmed) -> CreateShipment:
    return CreateShipment(order_id=event.order_id)


@app.subscriber
def call_courier(event: ShipmentCreated) -> None:
    log.info("%s is on its way", event.order_id)


@app.projection
class Revenue(Projection):
    @handles
    def paid(self, event: PaymentConfirmed, tx: Connection) -> None:
        cents = int(event.amount * 100)
        more = revenue.update().values(cents=revenue.c.cents + cents)
        if not tx.execute(more.where(revenue.c.item == event.item)).rowcount:
            tx.execute(revenue.insert().values(item=event.item, cents=cents))

    def reset(self, tx: Connection) -> None:
        tx.execute(revenue.delete())


# A transactional handler's writes commit with its job's success, so they happen exactly once.
@app.subscriber(transactional=True)
def take_from_stock(event: PaymentConfirmed) -> None:
    one_fewer = stock.update().values(units=stock.c.units - 1)
    current_job().tx.execute(one_fewer.where(stock.c.item == event.item))
    log.info("one %s is taken from stock", event.item)


# The waits are short for the demo's sake. By default they are 10, 20 and 40 seconds.
@app.subscriber(queue="mail", retry=Retry(times=3, delay=0.25))
def send_receipt(event: PaymentConfirmed) -> None:
    # Other handlers run at least once, so the key lets the mail server drop a repeat.
    key = current_job().idempotency_key
    mail_server.send(event.email, f"You paid {event.amount} for {event.order_id}.", key)
    log.info("the receipt for %s is sent to %s", event.order_id, event.email)


@app.subscriber
def alert_staff(event: JobDied) -> None:
    log.error("%s is a dead letter after %d attempts", event.name, event.attempts)
