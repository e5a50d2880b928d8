"""A producer's process. It notes each parcel before sending it, and again with its fate."""

import random
import signal
import time
from contextlib import suppress

from sqlalchemy import create_engine, text
from sqlalchemy.exc import DBAPIError

from ensue import DatabaseUnavailable
from support.databases import sync_url

from . import app, ledger

# Each kind of parcel, with its size. None stands for a bulk.
DECK = [
    *[("plain", None)] * 5,
    ("Noted", None),
    ("plain", 1),
    ("Placed", 1),
    ("delayed", 20),
    ("flaky", 6),
    ("write", 8),
    ("relay", 10),
    ("serial", 8),
    ("limited", 24),
    ("Placed", 4),
    ("Requested", 5),
]
LEAST_JOBS_AN_ITEM = {"write": 2, "Placed": 4, "Requested": 7}
WAYS = ("tx=", "ambient", "alone")


class RollBack(Exception):
    pass


def main(number, url, directory, seed, desk):
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    patience = {"timeout": 30} if url.startswith("sqlite") else {}
    engine = create_engine(sync_url(url), connect_args=patience)
    while not stopping:
        time.sleep(0.04)
        hold, desk.holds[number] = desk.holds[number], 0
        if not hold and sum(desk.made) >= desk.wanted:
            continue
        turn, desk.turns[number] = desk.turns[number], desk.turns[number] + 1
        deck = random.Random(f"{seed} {number} deck {turn // len(DECK)}").sample(DECK, len(DECK))
        kind, size = deck[turn % len(DECK)]
        dice = random.Random(f"{seed} {number} {turn}")
        way = "tx=" if hold else dice.choice(WAYS)
        parcel = ledger.Parcel(number * 10**7 + turn, number, kind, size or desk.bulk, way)
        ledger.note(directory, parcel)
        with suppress(DatabaseUnavailable, DBAPIError):
            parcel.fate = send(parcel, engine, hold, commit=dice.random() > 0.25)
            ledger.note(directory, parcel)
        if parcel.fate == "acknowledged":
            desk.made[number] += parcel.size * LEAST_JOBS_AN_ITEM.get(kind, 1)


def send(parcel, engine, hold, commit):
    if parcel.way == "alone":
        store(parcel)
        return "acknowledged"
    with suppress(RollBack):
        with engine.begin() if parcel.way == "tx=" else app.app.transaction() as tx:
            tx.execute(text("INSERT INTO chaos_parcels (id) VALUES (:id)"), {"id": parcel.id})
            store(parcel, **{"tx": tx} if parcel.way == "tx=" else {})
            time.sleep(hold)
            if not commit:
                raise RollBack
        return "acknowledged"
    return "rolled back"


def store(parcel, **options):
    made = getattr(app, parcel.kind)
    items = [{"parcel": parcel.id, "item": item} for item in range(parcel.size)]
    if isinstance(made, type):
        if parcel.size == 1:
            return app.app.publish(made(**items[0]), **options)
        return app.app.publish_many([made(**item) for item in items], **options)
    task = made.using(**options, **{"delay": 0.3} if parcel.kind == "delayed" else {})
    return task.enqueue(**items[0]) if parcel.size == 1 else task.enqueue_many(items)
