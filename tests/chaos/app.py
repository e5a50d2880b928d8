"""The app under test, in the version that $CHAOS_VERSION names.

Every job and event names its parcel, which is one call of a producer, and its item in that.
"""

import os
import time

from sqlalchemy import text

from ensue import (
    App,
    Command,
    Concurrency,
    Event,
    Projection,
    Rejected,
    Retry,
    Saga,
    current_job,
    handles,
    starts,
)

VERSION = int(os.environ["CHAOS_VERSION"])
# A transactional handler uses an attempt when its connection is cut.
PATIENTLY = Retry(times=100, delay=0.02, max_delay=0.5)

app = App()


def renamed(name):
    """Each version gives it a new name."""
    return {"name": f"{name}_v{VERSION}", "aliases": [f"{name}_v{n}" for n in range(1, VERSION)]}


def write_effect(tx, kind, parcel, item, detail=0):
    insert = "INSERT INTO chaos_effects (kind, parcel, item, detail) VALUES (:k, :p, :i, :d)"
    tx.execute(text(insert), {"k": kind, "p": parcel, "i": item, "d": detail})


def fail_before(attempt):
    if current_job().attempt < attempt:
        raise ConnectionError("not yet")


def span(seconds):
    """When it ran, by a clock that all processes share. It is stored as the job's result."""
    started = time.monotonic_ns()
    time.sleep(seconds)
    return [started, time.monotonic_ns()]


class Item(Event):
    parcel: int
    item: int


class Noted(Item): ...


class Placed(Item, version=VERSION):
    @classmethod
    def upcast(cls, data, version):
        return data


class Forwarded(Item): ...


class Relayed(Item): ...


@app.task
def plain(parcel: int, item: int): ...


@app.task
async def delayed(parcel: int, item: int): ...


@app.task(retry=PATIENTLY)
def flaky(parcel: int, item: int):
    fail_before(3)


@app.task(**renamed("write"), transactional=True, retry=PATIENTLY)
def write(parcel: int, item: int):
    write_effect(current_job().tx, "write", parcel, item)
    echo.enqueue(parcel, item)
    if item % 4 == 1:
        fail_before(2)


@app.task
def echo(parcel: int, item: int): ...


@app.task
def relay(parcel: int, item: int):
    time.sleep(0.05)
    return Relayed(parcel=parcel, item=item)


@app.task(serial_by=lambda item: item % 4, retry=PATIENTLY)
def serial(parcel: int, item: int):
    if item == 1:
        fail_before(2)
    return span(0.002)


@app.task(concurrency=Concurrency(5, by=lambda parcel: parcel % 2))
def limited(parcel: int, item: int):
    return span(0.03)


@app.task(every=0.25, missed="all", overlap=True)
def tick(): ...


@app.subscriber
def glance(event: Noted): ...


@app.subscriber(**renamed("record"), transactional=True, retry=PATIENTLY)
def record(event: Placed):
    write_effect(current_job().tx, "record", event.parcel, event.item)


@app.subscriber
def forward(event: Placed):
    return Forwarded(parcel=event.parcel, item=event.item)


@app.subscriber(serial_by="item")
def follow(event: Placed):
    return span(0.002)


@app.subscriber(retry=Retry(times=1, delay=0.02))
def doomed(event: Placed):
    raise RuntimeError("it always fails")


for version in range(2, VERSION + 1):
    app.subscriber(lambda event: None, on=Placed, name=f"newcomer_{version}", start="beginning")


@app.projection(retry=PATIENTLY)
class Journal(Projection):
    @handles
    def enter(self, event: Placed | Forwarded | Relayed, tx, envelope):
        write_effect(tx, "journal", event.parcel, event.item, envelope.position)


class Requested(Item): ...


class Booked(Item): ...


class Full(Item): ...


class Expired(Item): ...


class Leg(Command):
    parcel: int
    item: int
    leg: int


class Book(Leg): ...


class Cancel(Leg): ...


# How a trip goes wrong, by its item and leg. Items 0 and 1 book all three legs.
MISHAPS = {(2, 2): "full", (3, 1): "silent", (4, 1): "rejected"}


@app.saga(key=("parcel", "item"), retry=PATIENTLY)
class Trip(Saga):
    booked: int = 0

    @starts
    def requested(self, event: Requested):
        return self.book(event)

    @handles
    def confirmed(self, event: Booked):
        self.booked += 1
        return self.book(event) if self.booked < 3 else self.finish()

    @handles
    def failed(self, event: Full | Expired):
        self.abort(type(event).__name__)

    def book(self, event):
        trip = {"parcel": event.parcel, "item": event.item}
        silent = MISHAPS.get((event.item, self.booked)) == "silent"
        self.timeout(Expired(**trip), after=0.2 if silent else 3600)
        self.on_abort(Cancel(**trip, leg=self.booked))
        return Book(**trip, leg=self.booked)


@app.command(transactional=True, retry=PATIENTLY)
def book(command: Book):
    trip = {"parcel": command.parcel, "item": command.item}
    mishap = MISHAPS.get((command.item, command.leg))
    if mishap == "full":
        return Full(**trip)
    write_effect(current_job().tx, "book", **trip, detail=command.leg)
    if mishap == "rejected":
        raise Rejected("no")
    return None if mishap == "silent" else Booked(**trip)


@app.command(transactional=True, retry=PATIENTLY)
def cancel(command: Cancel):
    write_effect(current_job().tx, "cancel", command.parcel, command.item, command.leg)
