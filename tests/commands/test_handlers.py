import asyncio
import threading
from contextlib import suppress

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from ensue import (
    AlreadyDone,
    App,
    Command,
    ConfigurationError,
    Event,
    InvalidPayload,
    Module,
    Rejected,
    Retention,
    current_job,
)
from ensue.testing import isolated
from support.waiting import wait_until

sqlite = pytest.mark.only("sqlite")


class Book(Command):
    room: int = 1


class Clean(Command):
    pass


class Booked(Event):
    room: int = 1


def book(command: Book) -> Booked:
    return Booked(room=command.room)


async def abook(command: Book) -> Booked:
    return book(command)


@pytest.fixture(params=["def", "async", "transactional"])
def handled(request, app):
    fn = abook if request.param == "async" else book
    app.command(fn, transactional=request.param == "transactional")


@pytest.fixture
def rooms(engine):
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE rooms (room INT)"))

    def read():
        with engine.connect() as connection:
            return sorted(connection.scalars(text("SELECT room FROM rooms")))

    return read


def occupy(connection, room):
    connection.execute(text("INSERT INTO rooms VALUES (:room)"), {"room": room})


def test_every_way_in(app, handled, engine, async_engine_url):
    def both(room, **options):
        assert app.execute(Book(room=room), **options) == [Booked(room=room)]
        app.send(Book(room=room), **options)

    async def aboth(room, **options):
        assert await app.aexecute(Book(room=room), **options) == [Booked(room=room)]
        await app.asend(Book(room=room), **options)

    async def main():
        await aboth(4)
        async_engine = create_async_engine(async_engine_url)
        async with AsyncSession(async_engine) as session:
            await aboth(-3, tx=session, idempotency_key="k3")
            await session.rollback()
            await aboth(5, tx=session)
            await session.commit()
        await async_engine.dispose()
        async with app.atransaction():
            await aboth(6)

    both(1)
    with Session(engine) as session:
        both(-1, tx=session, idempotency_key="k1")
        session.rollback()
        both(2, tx=session)
        session.commit()
    with suppress(KeyError), app.transaction():
        both(-2, idempotency_key="k2")
        raise KeyError
    with app.transaction():
        both(3)
    asyncio.run(main())
    assert app.drain() == 6
    assert sorted(each.event.room for each in app.events.list()) == sorted([1, 2, 3, 4, 5, 6] * 2)


def test_a_key_is_carried_out_once(app, handled):
    assert app.execute(Book(room=1), idempotency_key="a") == [Booked(room=1)]
    assert asyncio.run(app.aexecute(Book(room=9), idempotency_key="a")) == [Booked(room=1)]
    app.send(Book(room=9), idempotency_key="a")
    app.send(Book(room=2), idempotency_key="b")
    app.drain()
    assert app.execute(Book(room=9), idempotency_key="b") == [Booked(room=2)]
    assert app.events.count() == app.jobs.count(state="succeeded") == 2


def test_sent_twins_do_not_run_side_by_side(app):
    calls = []

    @app.command
    def slow(command: Book) -> None:
        calls.append(command)
        wait_until(lambda: app.jobs.count(state="ready") == 0)

    for _ in range(4):
        app.send(Book(), idempotency_key="k")
    app.drain(concurrency=4)
    assert (len(calls), app.jobs.count(state="succeeded")) == (1, 4)


def test_racing_twins_make_a_transactional_handlers_writes_once(app, rooms, together):
    @app.command(transactional=True)
    def write(command: Book) -> Booked:
        occupy(current_job().tx, command.room)
        return book(command)

    app.migrate()
    for room in range(5):
        results = together(lambda r=room: app.execute(Book(room=r), idempotency_key=f"k{r}"))
        assert results == [[Booked(room=room)]] * 4
    assert rooms() == [0, 1, 2, 3, 4]


def test_a_refusal_undoes_the_handlers_writes_and_frees_its_key(app, rooms, engine):
    @app.command(transactional=True)
    def write(command: Book) -> None:
        occupy(current_job().session, command.room)
        if command.room < 0:
            raise Rejected

    app.migrate()
    with engine.begin() as connection:
        occupy(connection, 1)
        with pytest.raises(Rejected):
            app.execute(Book(room=-1), tx=connection, idempotency_key="k")
        app.execute(Book(room=2), tx=connection, idempotency_key="k")
    assert rooms() == [1, 2]


@pytest.mark.parametrize(("refusal", "state"), [(Rejected, "dead"), (AlreadyDone, "succeeded")])
def test_refusals(app, refusal, state):
    @app.command
    def refuse(command: Book) -> None:
        raise refusal("No")

    with pytest.raises(refusal):
        app.execute(Book())
    sent = app.send(Book())
    assert app.drain() == 1
    assert app.jobs.get(sent.id).state == state


def test_a_replayed_event_does_not_repeat_its_command(app):
    numbers, cleaned = iter(range(100)), []

    @app.subscriber
    def react(event: Booked) -> list[Book]:
        return [Book(room=next(numbers)), Book(room=next(numbers))]

    app.command(lambda command: cleaned.append(command.room), on=Book, name="clean")
    app.publish(Booked())
    app.drain()
    app.subscriptions.replay(react)
    app.drain()
    assert (next(numbers), sorted(cleaned)) == (4, [0, 1])


@sqlite
def test_commands_executed_in_one_job_stay_distinct(app):
    keys = []

    @app.command
    def first(command: Book) -> Clean:
        keys.append(current_job().idempotency_key)
        return Clean()

    @app.subscriber
    def twice(event: Booked) -> None:
        app.execute(Book())
        app.execute(Book())

    app.command(lambda command: keys.append("cleaned"), on=Clean, name="clean")
    app.publish(Booked())
    app.drain()
    assert (len(set(keys[:2])), keys[2:]) == (2, ["cleaned"] * 2)


@sqlite
def test_a_def_handler_stays_off_the_event_loop(app, async_engine_url):
    threads = []
    app.command(lambda command: threads.append(threading.get_ident()), on=Book, name="note")

    async def main():
        engine = create_async_engine(async_engine_url)
        async with engine.begin() as connection:
            await app.aexecute(Book(), tx=connection)
        await engine.dispose()

    asyncio.run(main())
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


def test_a_sender_needs_no_handler(app, url, t):
    calls, server = [], App(url, name="hotel")
    server.command(calls.append, on=Book, name="book")
    with pytest.raises(ConfigurationError, match="Book has no handler"):
        app.execute(Book())
    app.send(Book(), idempotency_key="k")
    app.send(Book(), idempotency_key="k")
    app.send(Book(room=2), expected_version=1)
    assert app.drain() == 0
    with isolated(server, url) as there:
        there.drain(raise_errors=False)
        there.advance(2)
        there.drain()
    assert calls == [Book()]
    assert [job.state for job in t.jobs()] == ["succeeded", "succeeded", "dead"]


@sqlite
def test_exactly_one_handler_also_across_modules(app):
    hotel = Module("hotel")
    hotel.command(book)
    app.include(hotel)
    assert hotel.execute(Book()) == [Booked()]
    assert app.jobs.get(hotel.send(Book()).id).name == "hotel.book"
    with pytest.raises(ConfigurationError, match=r"handled by hotel\.book"):
        app.command(abook)


@sqlite
@pytest.mark.parametrize("way", ["execute", "send"])
def test_bad_input(app, way):
    calls = []
    app.command(calls.append, on=Book, name="book")
    for command in (Book, Booked(), Book(room="1")):
        with pytest.raises(InvalidPayload):
            getattr(app, way)(command)
    for options in ({"expected_version": 0}, {"idempotency_key": ""}, {"tx": "session"}):
        with pytest.raises(ConfigurationError):
            getattr(app, way)(Book(), **options)
    assert (calls, app.jobs.count()) == ([], 0)


def test_keys_are_forgotten_with_events(url):
    app = App(url, retention=Retention(events=1000))
    app.command(book)
    with isolated(app, url) as t:
        for wait, room, expected in [(0, 1, 1), (600, 2, 1), (600, 3, 3)]:
            t.advance(wait)
            app.clean()
            assert app.execute(Book(room=room), idempotency_key="k") == [Booked(room=expected)]


def test_a_batch_outlives_its_jobs_for_a_day(url):
    app = App(url, retention=Retention(succeeded=0))
    with isolated(app, url) as t:
        batch = app.task(name="job")(lambda: None).enqueue_batch([()])
        t.drain()
        app.clean()
        assert app.jobs.batch(batch.id).succeeded == 1


@sqlite
def test_a_loop_that_waits_is_no_runaway(url):
    app = App(url, max_depth=2)
    app.command(book)

    @app.subscriber
    def again(event: Booked) -> None:
        app.send(Book(), delay=60)

    with isolated(app, url) as t:
        app.send(Book())
        for _ in range(5):
            t.drain()
            t.advance(61)
        assert len(t.events(Booked)) == 5


def test_a_handler_that_yields_is_refused():
    def generate(command: Book):
        yield Booked(room=1)

    with pytest.raises(ConfigurationError, match="Return a list"):
        App().command(generate)


def test_a_function_that_takes_several_commands_keeps_one_line(app):
    class Book(Command):
        id: str

    class Unbook(Command):
        id: str

    @app.command(serial_by="id")
    def desk(command: Book | Unbook) -> None:
        raise Rejected

    first, second = app.send(Book(id="a")), app.send(Unbook(id="a"))
    app.drain()
    assert app.jobs.get(second.id).blocked_by == first.id
