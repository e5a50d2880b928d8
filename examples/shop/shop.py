"""A shop. Once an order is paid for, shipping, e-mail and stock each react in a job of their own.

The database is $ENSUE_DATABASE_URL, else ./ensue.db. Run a worker with: ensue --app shop worker
"""

import logging
from decimal import Decimal

from services import mail_server
from sqlalchemy import Column, Connection, Integer, MetaData, String, Table

from ensue import App, Event, JobDied, Retry, current_job

app = App()
log = logging.getLogger("shop")

tables = MetaData()
orders = Table(
    "orders",
    tables,
    Column("id", String(20), primary_key=True),
    Column("email", String(200), nullable=False),
)
shipments = Table("shipments", tables, Column("order_id", String(20), primary_key=True))
stock = Table(
    "stock",
    tables,
    Column("item", String(20), primary_key=True),
    Column("units", Integer, nullable=False),
)


class PaymentConfirmed(Event):
    order_id: str
    email: str
    item: str
    amount: Decimal


def place_order(tx: Connection, order_id: str, email: str, item: str, amount: Decimal) -> None:
    """The order and its event commit together, or neither does."""
    tx.execute(orders.insert().values(id=order_id, email=email))
    app.publish(PaymentConfirmed(order_id=order_id, email=email, item=item, amount=amount), tx=tx)


# A transactional handler's writes commit with its job's success, so they happen exactly once.
@app.subscriber(transactional=True)
def ship(event: PaymentConfirmed) -> None:
    current_job().tx.execute(shipments.insert().values(order_id=event.order_id))
    log.info("%s is on its way", event.order_id)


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
