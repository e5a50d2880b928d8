"""Nothing imports this but discovery, and the checks."""

import os
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from asgiref.sync import sync_to_async
from django.db import IntegrityError, connection, transaction
from django.db.models.signals import post_save

from ensue import (
    Aggregate,
    Command,
    Event,
    Projection,
    Rejected,
    Retry,
    Saga,
    applies,
    decides,
    handles,
    starts,
)
from shop.jobs import app, archive
from shop.models import Customer, Note
from support.waiting import wait_until

ONCE = Retry(times=0)
released, woke = threading.Event(), threading.Event()


def write(text):
    Note.objects.create(text=text)


@app.task(retry=ONCE)
def note(text: str) -> int:
    write(text)
    return os.getpid()


@app.task(retry=ONCE)
async def anote(text: str) -> None:
    await Note.objects.acreate(text=text)


@app.task(retry=ONCE)
async def relay(text: str) -> None:
    await note.aenqueue(text)


@app.task(retry=ONCE, transactional=True)
def tnote(text: str) -> None:
    write(text)


@app.task(retry=ONCE, transactional=True)
def careful(then: str) -> None:
    write(then)
    note.enqueue(f"after {then}")
    if then == "fail":
        raise ValueError("no")
    if then == "catch":
        with suppress(IntegrityError):
            write(then)
    if then == "savepoint":
        with suppress(IntegrityError), transaction.atomic():
            note.enqueue("undone")
            write(then)
    if then.startswith("callback"):
        transaction.on_commit(lambda: note.enqueue(f"on commit of {then}"))
    if then == "callback that fails":
        transaction.on_commit(lambda: 1 / 0)


@app.task(retry=ONCE, transactional=True, timeout=0.3)
def hang() -> None:
    try:
        write("before the timeout")
        released.wait(60)
        write("after the timeout")
    finally:
        woke.set()


def leaving(job):
    """Tells the test that a paused job has been through every wrapper of Ensue's."""
    try:
        yield
    finally:
        if job.name.endswith("paused"):
            Path(f"{job.id}.left").touch()


app._core.wrappers.insert(0, contextmanager(leaving))


def pause(text):
    """Once, with a connection open, until the test has stopped the server."""
    if not Path("go").exists():
        connection.ensure_connection()
        Path(f"{text}.paused").touch()
        wait_until(Path("go").exists)


@app.task(retry=ONCE)
def paused(text: str) -> None:
    pause(text)
    write(text)


@app.task(retry=ONCE)
async def apaused(text: str) -> None:
    await sync_to_async(pause)(text)
    await Note.objects.acreate(text=text)


@app.task(retry=ONCE, transactional=True)
def tpaused(text: str, write_first: bool = False) -> None:
    for step in (write, pause) if write_first else (pause, write):
        step(text)


@archive.task(transactional=True)
def file_away(text: str) -> None:
    Note.objects.using("archive").create(text=text)


class Joined(Event):
    name: str


class Charged(Event):
    name: str


class Credited(Event):
    name: str


class Charge(Command):
    name: str


class Credit(Command):
    name: str


app.bridge_signal(
    post_save,
    lambda instance, created: Joined(name=instance.name) if created else None,
    sender=Customer,
)


@app.saga(key="name")
class Welcome(Saga):
    @starts
    def joined(self, event: Joined) -> Charge:
        return Charge(name=self.key)

    @handles
    def charged(self, event: Charged) -> Credit:
        self.finish()
        return Credit(name=self.key)


@app.command(transactional=True)
def charge(command: Charge) -> Charged:
    write(f"charged {command.name}")
    if command.name == "nobody":
        raise Rejected("Nobody to charge")
    return Charged(name=command.name)


class Remind(Command):
    name: str


@app.command
async def remind(command: Remind) -> None:
    await note.aenqueue(command.name)


@app.aggregate(key="name")
class Account(Aggregate):
    credits: int = 0

    @decides
    def credit(self, command: Credit) -> Credited:
        return Credited(name=command.name)

    @applies
    def credited(self, event: Credited) -> Self:
        return self.replace(credits=self.credits + 1)


@app.projection
class Credits(Projection):
    @handles
    def credited(self, event: Credited, tx) -> None:
        write(f"credited {event.name}")

    def reset(self, tx) -> None:
        Note.objects.filter(text__startswith="credited").delete()
