"""Keeps the shop trading, mishaps included, so that the dashboard has something to show."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from threading import Event as Signal
from threading import Thread

from shop import PaymentConfirmed, app, log, orders, place_order, stock, tables
from sqlalchemy import func, select

from ensue import (
    App,
    Batch,
    Command,
    Event,
    Module,
    Permanent,
    Retry,
    Saga,
    current_job,
    handles,
    starts,
)

PRICES = {"teapot": "24.00", "kettle": "39.00", "mug": "8.50", "sencha": "12.90", "assam": "6.40"}
FIRST_ORDER = 1358  # every kind of mishap befalls one of the next ten

trading = Module()


class ReturnRequested(Event):
    order_id: str
    amount: Decimal


class ParcelReturned(Event):
    order_id: str


class ReturnExpired(Event):
    order_id: str


class GiveCredit(Command):
    order_id: str
    amount: Decimal


class RevokeCredit(Command):
    order_id: str


def one_in(many: int, order_id: str) -> bool:
    return int(order_id.removeprefix("B-")) % many == 0


@trading.saga(key="order_id", queue="payments")
class Return(Saga):
    """The customer is credited at once, and loses the credit if the parcel does not come back."""

    credit: Decimal = Decimal(0)

    @starts
    def requested(self, event: ReturnRequested) -> GiveCredit:
        self.credit = event.amount
        self.on_abort(RevokeCredit(order_id=self.key))
        self.timeout(ReturnExpired(order_id=self.key), after=12)
        return GiveCredit(order_id=self.key, amount=event.amount)

    @handles
    def returned(self, event: ParcelReturned) -> None:
        self.finish()

    @handles
    def expired(self, event: ReturnExpired) -> None:
        self.abort("the parcel did not come back in time")


@trading.command(queue="payments")
def give_credit(command: GiveCredit) -> None:
    log.info("%s is credited for %s", command.amount, command.order_id)


@trading.command(queue="payments")
def revoke_credit(command: RevokeCredit) -> None:
    if one_in(13, command.order_id) and current_job().attempt == 1:  # resuming the saga cures it
        raise Permanent(f"the credit for {command.order_id} is under review")


@trading.task(queue="warehouse")
def receive_parcel(order_id: str) -> None:
    trading.publish(ParcelReturned(order_id=order_id))


@trading.task(queue="payments", retry=Retry(times=2, delay=2))
async def settle_payment(order_id: str, amount: Decimal, card_token: str) -> dict[str, str]:
    await asyncio.sleep(random.uniform(0.05, 0.4))
    if current_job().attempt <= 3 and one_in(97, order_id):  # a retry by hand goes through
        raise ConnectionResetError("the payment gateway closed the connection")
    if current_job().attempt == 1 and one_in(9, order_id):
        raise TimeoutError("the payment gateway did not answer")
    return {"settlement": f"S{order_id[1:]}", "fee": f"{amount * Decimal('0.02'):.2f}"}


@trading.subscriber(queue="warehouse", serial_by="item")  # each item has one packing bench
async def pack(event: PaymentConfirmed) -> None:
    await asyncio.sleep(random.uniform(0.5, 1.3))
    log.info("the %s for %s is packed", event.item, event.order_id)


@trading.task(queue="mail", priority=-5)
def ask_for_review(order_id: str, email: str) -> None:
    if one_in(151, order_id):
        raise Permanent(f"550 no such mailbox: {email}")


@trading.task(queue="reports", every=20)
def take_stock() -> None:
    count_shelves.enqueue_batch([(item,) for item in PRICES], then=restock)


@trading.task(queue="reports", concurrency=2)
async def count_shelves(item: str) -> None:
    for shelf in range(1, 7):
        await asyncio.sleep(random.uniform(0.5, 1.2))
        current_job().progress(shelf, 6, f"counting {item}")
        log.info("shelf %d of %s is in order", shelf, item)


@trading.task(queue="warehouse", transactional=True)
def restock(batch: Batch) -> None:
    current_job().tx.execute(stock.update().where(stock.c.units < 100).values(units=200))
    log.info("%d items were counted", batch.succeeded)


@trading.task(queue="reports", cron="* * * * *")
def fetch_exchange_rates() -> dict[str, float]:
    return {"EUR/USD": round(random.gauss(1.08, 0.002), 4)}


@trading.task(queue="reports", cron="30 18 * * MON-FRI", timezone="Europe/Paris")
def close_the_books() -> int:
    return app.events.count(type="PaymentConfirmed")


def serve_a_customer(order_id: str) -> None:
    email = f"customer-{random.randint(1, 400)}@example.com"
    (item,) = random.choices(list(PRICES), weights=[2, 1, 3, 2, 2])
    amount = Decimal(PRICES[item])
    with app.transaction() as tx:
        place_order(tx, order_id, email, item, amount)
        settle_payment.enqueue(order_id, amount, card_token=f"tok_{random.randbytes(8).hex()}")
        ask_for_review.using(delay=random.uniform(15, 25)).enqueue(order_id, email)
        if one_in(5, order_id):
            app.publish(ReturnRequested(order_id=order_id, amount=amount))
            if not one_in(15, order_id):
                receive_parcel.using(delay=random.uniform(3, 9)).enqueue(order_id)


def serve_customers(number: int, closing_time: Signal) -> None:
    """Two to four orders a second, in slow waves."""
    while not closing_time.wait(random.expovariate(3 + math.sin(time.monotonic() / 40))):
        serve_a_customer(f"B-{number}")
        number += 1


def quieten_the_terminal() -> None:
    """What handlers say, and how they fail, is in their jobs' logs."""
    terminal = logging.StreamHandler()
    terminal.addFilter(lambda record: record.name != "shop")
    logging.basicConfig(level=logging.ERROR, handlers=[terminal], force=True)
    log.setLevel(logging.INFO)


@contextmanager
def open_for_business() -> Iterator[App]:
    """Customers and a worker run in the background, on $ENSUE_DATABASE_URL or else ./ensue.db."""
    app.include(trading)
    quieten_the_terminal()
    with app.transaction() as tx:
        tables.create_all(tx)
        tx.execute(stock.delete())
        tx.execute(stock.insert(), [{"item": item, "units": 200} for item in PRICES])
        placed = tx.scalar(select(func.count()).where(orders.c.id.startswith("B-")))
    app.schedules.run_now("take_stock")
    closing_time = Signal()
    customers = Thread(target=serve_customers, args=(FIRST_ORDER + placed, closing_time))
    with app.worker(concurrency=16, grace=0.5):
        customers.start()
        try:
            yield app
        finally:
            closing_time.set()
            customers.join()
