"""`app.transaction()` and `transactional=True`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from threading import Barrier

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from ensue import App, ConfigurationError, Event, InvalidState, Retry, current_job

ORDER = text("INSERT INTO orders VALUES (:id)")


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)


class Booked(Event):
    n: int


def values(app):
    return sorted(job.args["value"] for job in app.jobs.list(name="work"))


def test_calls_in_a_block_join_it_and_an_inner_block_is_a_savepoint(app, orders, work):
    with suppress(KeyError), app.transaction() as tx:
        with app.transaction():  # a leading savepoint, which SQLite's driver would commit
            work.enqueue("undone")
        tx.execute(ORDER, {"id": 1})
        app.publish(Booked(n=1))
        raise KeyError
    with app.transaction() as tx:
        tx.execute(ORDER, {"id": 2})
        job = work.enqueue("kept")
        assert app.jobs.get(job.id).state == "ready"
        with suppress(KeyError), app.transaction():
            work.using(tx=tx).enqueue("inner")
            app.jobs.cancel(job.id)
            raise KeyError
    assert (orders(), values(app), app.events.count()) == ([2], ["kept"], 0)
    assert app.drain() == 1


def test_a_block_never_seems_to_commit_when_it_has_not(app, backend, orders, work):
    for end in ("commit", "rollback"):
        with pytest.raises(InvalidState), app.transaction() as tx:
            work.enqueue(end)
            getattr(tx, end)()
    assert values(app) == []
    spoilt = False
    try:
        with app.transaction() as tx:
            work.enqueue("despite an error")
            with suppress(IntegrityError):
                tx.execute(ORDER, [{"id": 1}, {"id": 1}])
    except InvalidState:
        spoilt = True
    assert spoilt == (backend == "postgresql") == (values(app) == [])


def test_async_blocks_commit_roll_back_and_nest(app, work):
    async def main():
        with suppress(KeyError):
            async with app.atransaction():
                async with app.atransaction():
                    await work.aenqueue("undone")
                raise KeyError
        async with app.atransaction():
            await asyncio.gather(work.aenqueue("a"), work.aenqueue("b"))
            outliving = asyncio.create_task(after(ended := asyncio.Event()))
        ended.set()
        await outliving

    async def after(ended):
        await ended.wait()
        await work.aenqueue("c")

    asyncio.run(main())
    assert values(app) == ["a", "b", "c"]


@pytest.mark.only("sqlite")
def test_async_blocks_waiting_for_the_lock_neither_starve_its_holder_nor_keep_it(app, work):
    async def block():
        async with app.atransaction():
            await work.aenqueue("cancelled")

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        outside = copy_context()
        async with app.atransaction():
            cancelled = asyncio.create_task(block(), context=outside.copy())
            waiting = asyncio.create_task(work.aenqueue("waiter"), context=outside)
            await asyncio.sleep(0)
            cancelled.cancel()
            await work.aenqueue("holder")
        await asyncio.wait([cancelled, waiting])
        await work.aenqueue("later")

    asyncio.run(main())
    assert values(app) == ["holder", "later", "waiter"]


def test_a_transactional_handler_commits_with_its_success_or_not_at_all(app, orders, work):
    @app.task(transactional=True, retry=Retry(delay=0))
    def book() -> Booked:
        job = current_job()
        job.tx.execute(ORDER, {"id": job.attempt})
        job.session.add(Order(id=10 + job.attempt))
        job.session.commit()
        job.session.add(Order(id=20 + job.attempt))
        work.enqueue(job.attempt)
        app.publish(Booked(n=-job.attempt), tx=job.session)
        if job.attempt == 1:
            raise OSError
        return Booked(n=job.attempt)

    job = book.enqueue()
    app.drain()
    assert app.jobs.get(job.id).state == "succeeded"
    assert (orders(), values(app)) == ([2, 12, 22], [2])
    assert [record.event.n for record in app.events.list()] == [2, -2]


def test_a_transactional_handler_that_cannot_commit_fails(app, orders):
    @app.task(transactional=True, retry=Retry(times=0))
    def book(how: str):
        job = current_job()
        job.tx.execute(ORDER, {"id": 1})
        if how == "flush":
            job.session.add(Order(id=1))
        else:
            getattr(job.tx, how)()

    book.enqueue_many([("flush",), ("commit",), ("rollback",)])
    app.drain()
    errors = [job.error.split(":")[0] for job in app.jobs.list(state="dead")]
    assert (errors, orders()) == (["InvalidState", "InvalidState", "IntegrityError"], [])


def test_a_transactional_handler_cannot_be_async():
    async def book(): ...

    with pytest.raises(ConfigurationError, match="plain def"):
        App().task(book, transactional=True)


@pytest.mark.only("sqlite")
def test_a_caught_error_that_undid_the_transaction_fails_its_job(app, orders, work):
    @app.task(transactional=True, retry=Retry(times=0))
    def careless() -> None:
        tx = current_job().tx
        tx.execute(ORDER, {"id": 1})
        with suppress(IntegrityError):
            tx.execute(text("INSERT OR ROLLBACK INTO orders VALUES (1)"))

    job = careless.enqueue()
    app.drain()
    assert "rolled back" in app.jobs.get(job.id).error
    assert orders() == []


@pytest.mark.only("mysql", "postgresql")
def test_a_deadlock_that_is_caught_cannot_commit_half_a_transaction(app, engine, orders):
    with engine.begin() as connection:
        connection.execute(ORDER, [{"id": 1}, {"id": 2}])
    lock, both_hold_one = text("SELECT id FROM orders WHERE id = :id FOR UPDATE"), Barrier(2)

    @app.task(transactional=True, retry=Retry(times=0))
    def careless(first: int) -> None:
        tx = current_job().tx
        tx.execute(ORDER, {"id": 10 + first})
        tx.execute(lock, {"id": first})
        both_hold_one.wait(60)
        with suppress(DBAPIError):
            tx.execute(lock, {"id": 3 - first})

    careless.enqueue_many([(1,), (2,)])
    app.drain(concurrency=2)
    (winner,), (victim,) = app.jobs.list(state="succeeded"), app.jobs.list(state="dead")
    assert orders() == [1, 2, 10 + winner.args["first"]]
    assert "rolled back" in victim.error


@pytest.mark.only("postgresql")
def test_a_block_has_begun_before_its_first_statement(app, work):
    with pytest.raises(ZeroDivisionError), app.transaction() as tx:
        with tx.connection.driver_connection.transaction():  # which would otherwise commit
            work.enqueue(1)
        raise ZeroDivisionError
    assert app.jobs.count() == 0
