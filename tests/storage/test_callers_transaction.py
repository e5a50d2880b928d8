"""`tx=`: what is sent in the caller's transaction exists if and only if that commits."""

import asyncio
from datetime import UTC, datetime

import pytest
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from ensue import ConfigurationError, Event

ORDER = text("INSERT INTO orders VALUES (1)")
servers = pytest.mark.only("postgresql", "mysql")


class Placed(Event):
    n: int


class PlacedAgain(Placed):
    pass


@pytest.fixture
def got(app):
    got = []
    app.subscriber(lambda event: got.append(event.n), on=Placed, name="watch")
    return got


def stored(app):
    return app.jobs.count(name="work"), app.events.count()


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_from_the_very_first_use_all_commits_or_none(app, engine, orders, work, got, kind):
    for end in ("rollback", "commit"):
        with engine.connect() if kind == "connection" else Session(engine) as tx:
            tx.execute(ORDER)
            work.using(tx=tx).enqueue()
            work.using(tx=tx, delay=3600).enqueue_many([(1,), (2,)])
            app.publish(Placed(n=1), tx=tx, idempotency_key="k")
            app.publish_many([Placed(n=2), PlacedAgain(n=3)], tx=tx)
            getattr(tx, end)()
        assert orders() == ([1] if end == "commit" else [])
    assert stored(app) == (3, 3)
    app.drain()
    assert got == [1, 2, 3]


@pytest.mark.parametrize("kind", ["connection", "session"])
def test_async_callers_likewise(app, async_engine_url, orders, work, got, kind):
    check_async(app, async_engine_url, orders, work, got, kind)


@pytest.mark.only("postgresql")
def test_async_psycopg_callers_likewise(app, url, orders, work, got):
    check_async(app, make_url(url).set(drivername="postgresql+psycopg"), orders, work, got, "")


def check_async(app, url, orders, work, got, kind):
    app.listener(lambda event: work.enqueue(), on=PlacedAgain)

    async def main(end):
        engine = create_async_engine(url)
        async with engine.connect() if kind == "connection" else AsyncSession(engine) as tx:
            await tx.execute(ORDER)
            await work.using(tx=tx, at=datetime.now(UTC), meta={"a": 1}, group="g").aenqueue()
            await work.using(tx=tx, delay=3600).aenqueue_many([(1,), ("🎉%s",)])
            await app.apublish(Placed(n=1), tx=tx, idempotency_key="k")
            await app.apublish_many([Placed(n=2), PlacedAgain(n=3)], tx=tx, priority=0)
            with pytest.raises(ConfigurationError, match="aenqueue"):
                work.using(tx=tx).enqueue()
            await getattr(tx, end)()
        await engine.dispose()

    asyncio.run(main("rollback"))
    assert orders() == []
    asyncio.run(main("commit"))
    assert (orders(), stored(app)) == ([1], (4, 3))
    app.drain()
    assert got == [1, 2, 3]


def test_first_use_after_the_caller_has_taken_a_snapshot(app, engine, backend, orders, work, got):
    isolation = "SERIALIZABLE" if backend == "sqlite" else "REPEATABLE READ"
    with engine.execution_options(isolation_level=isolation).begin() as tx:
        tx.execute(text("SELECT * FROM orders")).all()
        work.using(tx=tx).enqueue()
        app.publish(Placed(n=1), tx=tx, idempotency_key="k")
    assert stored(app) == (1, 1)


def test_ours_may_be_the_first_statement_of_an_unbegun_connection(app, engine, work):
    with engine.connect() as tx:
        work.using(tx=tx).enqueue_many([(1,), (2,)])
        tx.rollback()
        app.publish_many([Placed(n=1), Placed(n=2)], tx=tx)
        tx.rollback()
        kept = work.using(tx=tx).enqueue("kept")
        tx.commit()
    assert stored(app) == (1, 0)
    assert app.jobs.get(kept.id).args == {"value": "kept"}


def test_a_savepoint_takes_back_only_its_own(app, engine, orders, work):
    session = scoped_session(sessionmaker(engine))
    session.execute(ORDER)
    with session.begin_nested() as savepoint:
        work.using(tx=session).enqueue("undone")
        savepoint.rollback()
    work.using(tx=session).enqueue("kept")
    session.commit()
    session.remove()
    assert [job.args["value"] for job in app.jobs.list()] == ["kept"]


def test_what_a_listener_sends_shares_the_events_fate(app, engine, work):
    @app.listener
    def react(event: Placed):
        with app.transaction():
            work.enqueue(event.n)

    with engine.connect() as tx:
        app.publish(Placed(n=1), tx=tx)
        tx.rollback()
        app.publish(Placed(n=2), tx=tx)
        tx.commit()
    assert [job.args["value"] for job in app.jobs.list()] == [2]


@servers
def test_an_open_transaction_holds_up_no_worker_and_no_other_caller(app, engine, work, got):
    with engine.begin() as tx:
        work.using(tx=tx).enqueue_many([()] * 5)
        app.publish(Placed(n=1), tx=tx, idempotency_key="k")
        work.enqueue_many([()] * 3)
        app.publish(Placed(n=2))
        assert app.drain() == 4
        app.jobs.retry(app.jobs.cancel(work.enqueue().id).id)
    assert (app.drain(), got) == (7, [2, 1])


@servers
def test_a_keyed_publish_takes_no_lock_even_at_serializable(app, engine, got):
    app.migrate()
    serializable = engine.execution_options(isolation_level="SERIALIZABLE")
    with serializable.begin() as one, serializable.begin() as two:
        app.publish(Placed(n=1), tx=one, idempotency_key="a")
        app.publish(Placed(n=2), tx=two, idempotency_key="b")
    app.drain()
    assert got == [1, 2]


@servers
def test_the_clock_moves_inside_a_callers_transaction(app, engine, work):
    with engine.begin() as tx:
        first = work.using(tx=tx).enqueue()
        between = work.enqueue()
        last = work.using(tx=tx).enqueue()
    times = [app.jobs.get(job.id).created_at for job in (first, between, last)]
    assert times[0] < times[1] < times[2]


def test_the_wrong_kind_of_tx_or_another_database_is_refused(app, engine, tmp_path, work):
    with pytest.raises(ConfigurationError, match="connection or session"):
        work.using(tx=engine).enqueue()
    elsewhere = create_engine(f"sqlite:///{tmp_path / 'elsewhere.db'}")
    with elsewhere.connect() as tx, pytest.raises(ConfigurationError, match="two databases"):
        work.using(tx=tx).enqueue()
    elsewhere.dispose()
