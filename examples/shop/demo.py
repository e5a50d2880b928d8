"""Runs the shop through a bad day: python demo.py [URL of an empty database].

On a terminal it then keeps trading, and serves the dashboard until Ctrl-C.
"""

import logging
import os
import sys
import time
from contextlib import closing, suppress
from decimal import Decimal
from tempfile import TemporaryDirectory

from services import mail_server
from shop import Revenue, Shipment, app, orders, place_order, revenue, stock, tables
from sqlalchemy import select
from trading import open_for_business

FINISHERS = ("call_courier", "take_from_stock", "alert_staff")


class CardDeclined(Exception):
    pass


def open_the_shop() -> None:
    with app.transaction() as tx:
        tables.create_all(tx)
        tx.execute(stock.insert().values(item="teapot", units=10))


def abandon_an_order() -> None:
    heading("Order A-1 is placed, but rolled back. It publishes nothing.")
    with suppress(CardDeclined), app.transaction() as tx:
        place_order(tx, "A-1", "a1@example.com", "teapot", Decimal("24.00"))
        raise CardDeclined
    show_the_books()


def sell_while_mail_is_down() -> None:
    heading("Order A-2 commits with its PaymentConfirmed, while the mail server is down.")
    mail_server.is_up = False
    with app.transaction() as tx:
        place_order(tx, "A-2", "a2@example.com", "teapot", Decimal("24.00"))
    while app.jobs.count(state="succeeded", name=FINISHERS) < len(FINISHERS):
        time.sleep(0.05)

    heading("Shipping and stock finished. Only e-mail was retried, and it is kept.")
    show_the_jobs()
    show_the_books()


def retry_the_dead_letter() -> None:
    heading("The mail server is back, so the dead letter is retried.")
    mail_server.is_up = True
    (letter,) = app.jobs.list(state="dead")
    app.jobs.retry(letter.id)
    app.jobs.wait(letter.id, timeout=60)
    show_the_jobs()
    show_the_books()

    heading("The job's log tells the whole story.")
    for line in app.jobs.log(letter.id):
        summary = line.message.splitlines()[-1]  # a failure has its whole traceback
        print(f"  {line.kind:<10} {summary}")


def look_back() -> None:
    heading("This is all that the payment caused.")
    (payment,) = app.events.list(stream="Payment:A-2")
    for node in app.events.trace(payment.id).nodes:
        print(f"  {'  ' * node.depth}{node.name}", f"({node.state})" * (node.kind == "job"))

    heading("Revenue is rebuilt from the events. Nothing is shipped or sent again.")
    app.projections.rebuild(Revenue)
    show_the_books()


def keep_trading() -> None:
    from ensue.web import serve  # the story alone needs no web extra

    heading("The shop stays open. Watch it on the dashboard, and press Ctrl-C to close it.")
    with suppress(KeyboardInterrupt), open_for_business():
        serve(app, port=0)


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show_the_jobs() -> None:
    for job in reversed(app.jobs.list()):
        if job.name != "Revenue":  # a projection takes a job whenever it is behind
            print(f"  {job.name:<16} {job.state:<10} attempts: {job.attempts}")


def show_the_books() -> None:
    app.projections.wait(Revenue, timeout=60)
    with app.transaction() as tx:
        placed = tx.scalars(select(orders.c.id)).all()
        cents = sum(tx.scalars(select(revenue.c.cents)))
        teapots = tx.scalar(select(stock.c.units))
    shipped = [order for order in placed if app.load(Shipment, order).created]
    print(
        f"  orders: {placed}, shipped: {shipped}, teapots: {teapots}, revenue: {cents / 100:.2f}, "
        f"receipts: {len(mail_server.sent)}, payment events: "
        f"{app.events.count(type='PaymentConfirmed')}"
    )


def main() -> None:
    logging.basicConfig(
        level=logging.INFO, stream=sys.stdout, format="  %(relativeCreated)5d ms  %(message)s"
    )
    with TemporaryDirectory() as folder, closing(app):
        # An app reads this when it is first used.
        os.environ["ENSUE_DATABASE_URL"] = (sys.argv[1:] or [f"sqlite:///{folder}/shop.db"])[0]
        open_the_shop()
        with app.worker():  # in production, `ensue worker` runs as a process of its own
            abandon_an_order()
            sell_while_mail_is_down()
            retry_the_dead_letter()
            look_back()
        if sys.stdout.isatty():
            keep_trading()


if __name__ == "__main__":
    main()
