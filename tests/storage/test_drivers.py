"""`tx=` with a driver's own connection."""

import asyncio
import gc
import inspect
import sqlite3
from contextlib import AsyncExitStack, closing
from typing import Self

import aiosqlite
import asyncpg
import MySQLdb
import MySQLdb.cursors
import psycopg
import psycopg2
import pymysql
import pytest
from psycopg.rows import dict_row
from sqlalchemy import column, event, insert, make_url, select, table, text
from sqlalchemy.exc import DBAPIError

from ensue import (
    Aggregate,
    App,
    Command,
    ConfigurationError,
    Conflict,
    Event,
    Rejected,
    applies,
    current_job,
    decides,
)
from support.databases import fresh_database
from support.pooler import PgBouncer

DRIVERS = {
    "sqlite": ["sqlite3"],
    "postgresql": ["psycopg", "psycopg-async", "asyncpg", "asyncpg-pool"],
    "mysql": ["pymysql", "mysqlclient"],
}
AWKWARD = "🎉 100% %s %(a)s :b $1 '\\"
ORDERS = table("orders", column("id"))


class Noted(Event):
    note: str


class Add(Command):
    key: str = "k"


class Added(Event): ...


class Order(Command):
    id: int


class Caller:
    """One way to drive every connection. Its rows are no tuples, as in most applications."""

    def __init__(self, driver, url, *, autocommit=False):
        self.driver, self.url, self._autocommit = driver, url, autocommit
        self.is_async = "async" in driver

    async def __aenter__(self):
        self._stack = AsyncExitStack()
        self.raw = await self._connect(make_url(self.url))
        if self.driver != "asyncpg-pool":
            self._stack.push_async_callback(lambda: settled(self.raw.close()))
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    async def _connect(self, url):
        if self.driver == "sqlite3":
            raw = sqlite3.connect(url.database, isolation_level=None if self._autocommit else "")
            raw.row_factory = lambda cursor, row: dict(sqlite3.Row(cursor, row))
            return raw
        if self.driver == "asyncpg":
            return await asyncpg.connect(self.url)
        if self.driver == "asyncpg-pool":
            pool = await self._stack.enter_async_context(asyncpg.create_pool(self.url, min_size=1))
            return await self._stack.enter_async_context(pool.acquire())
        if self.driver.startswith("psycopg"):
            kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
            options = {"autocommit": self._autocommit, "row_factory": dict_row}
            return await settled(kind.connect(self.url, **options))
        package = pymysql if self.driver == "pymysql" else MySQLdb
        return package.connect(
            host=url.host,
            port=url.port or 3306,
            user=url.username,
            password=url.password or "",
            database=url.database,
            charset="utf8mb4",
            autocommit=self._autocommit,
            cursorclass=package.cursors.DictCursor,
        )

    async def sql(self, statement):
        if self.driver.startswith("asyncpg"):
            return list(map(dict, await self.raw.fetch(statement)))
        cursor = self.raw.cursor()
        await settled(cursor.execute(statement))
        rows = list(await settled(cursor.fetchall())) if cursor.description else []
        await settled(cursor.close())
        return rows

    async def begin(self):
        """Only where the driver would not do so itself."""
        if self._autocommit or self.driver.startswith("asyncpg"):
            await self.sql("BEGIN")

    async def call(self, target, name, *args, **kwargs):
        return await settled(getattr(target, "a" * self.is_async + name)(*args, **kwargs))

    async def enqueue(self, task, *args):
        return await self.call(task.using(tx=self.raw), "enqueue", *args)


async def settled(value):
    return await value if inspect.iscoroutine(value) else value


@pytest.fixture
def each(backend, url):
    """Runs a scenario once for each driver. They share a database, as making one is slow."""

    def run(scenario, url=url, **options):
        async def main(driver):
            print("driver:", driver)
            async with Caller(driver, url, **options) as caller:
                await scenario(caller)

        for driver in DRIVERS[backend]:
            asyncio.run(main(driver))

    return run


@pytest.fixture
def counter(app):
    @app.aggregate(key="key")
    class Counter(Aggregate):
        total: int = 0

        @decides
        def add(self, command: Add) -> Added:
            return Added()

        @applies
        def added(self, event: Added) -> Self:
            return self.replace(total=self.total + 1)

    return Counter


@pytest.fixture
def ordering(app, work):
    @app.command(transactional=True)
    def order(command: Order) -> Noted:
        job = current_job()
        rows = [{"id": command.id + n} for n in range(3)]
        job.tx.execute(insert(ORDERS), rows)
        deleted = job.session.execute(text("DELETE FROM orders WHERE id = :id"), rows[1:])
        assert deleted.rowcount == 2
        assert command.id in job.tx.scalars(select(ORDERS.c.id)).all()
        work.enqueue("ordered")
        if command.id < 0:
            raise Rejected("No such order")
        return Noted(note="ordered")


def values(app):
    return sorted(job.args["value"] for job in app.jobs.list(name="work"))


def check_all_or_none(driver, url, app, orders, work, counter):
    app.listener(lambda event: work.enqueue("heard"), on=Noted)

    async def main(end):
        async with Caller(driver, url) as caller:
            call, tx = caller.call, caller.raw
            await caller.begin()
            await caller.sql("INSERT INTO orders VALUES (1)")
            job = await caller.enqueue(work, AWKWARD)
            await call(work.using(tx=tx, delay=3600), "enqueue_many", [("a",), (AWKWARD,)])
            await call(work.using(tx=tx, unique="once"), "enqueue", "unique")
            await call(app, "publish", Noted(note=AWKWARD), tx=tx, idempotency_key="k")
            await call(app, "execute", Add(), tx=tx, expected_version=0)
            await call(app, "execute", Add(), tx=tx, expected_version=1, idempotency_key="k")
            await call(app, "execute", Order(id=2), tx=tx, idempotency_key="k")
            await call(app, "send", Add(), tx=tx)
            for every in (3600, 7200):
                await call(app.schedules, "set", "nightly", work, every=every, tx=tx)
            await caller.sql(end)
            return job

    asyncio.run(main("ROLLBACK"))
    assert (orders(), app.jobs.count(), app.events.count(), app.schedules.list()) == ([], 0, 0, [])
    job = asyncio.run(main("COMMIT"))
    assert orders() == [1, 2]
    assert values(app) == ["a", "heard", "heard", "ordered", "unique", AWKWARD, AWKWARD]
    assert app.jobs.get(job.id).args == {"value": AWKWARD}
    assert Noted(note=AWKWARD) in [record.event for record in app.events.list()]
    assert [schedule.name for schedule in app.schedules.list()] == ["nightly"]
    app.drain()
    assert app.load(counter, "k").total == 3


@pytest.mark.only("sqlite")
def test_sqlite3_commits_all_or_none(url, app, orders, work, counter, ordering):
    check_all_or_none("sqlite3", url, app, orders, work, counter)


@pytest.mark.only("postgresql")
@pytest.mark.parametrize("driver", DRIVERS["postgresql"])
def test_postgresqls_drivers_commit_all_or_none(driver, url, app, orders, work, counter, ordering):
    check_all_or_none(driver, url, app, orders, work, counter)


@pytest.mark.only("mysql")
@pytest.mark.parametrize("driver", DRIVERS["mysql"])
def test_mysqls_drivers_commit_all_or_none(driver, url, app, orders, work, counter, ordering):
    check_all_or_none(driver, url, app, orders, work, counter)


@pytest.mark.unpooled
def test_any_call_may_be_the_first_of_the_app_and_of_the_transaction(
    each, app, orders, work, counter, ordering
):
    app.listener(lambda event: work.enqueue("heard"), on=Noted)

    async def scenario(caller):
        tx = caller.raw
        for call in (
            lambda: caller.call(app, "execute", Order(id=1), tx=tx),
            lambda: caller.enqueue(work),
            lambda: caller.call(work.using(tx=tx), "enqueue_many", [(1,), (2,)]),
            lambda: caller.call(app, "publish", Noted(note=""), tx=tx),
            lambda: caller.call(app, "execute", Add(), tx=tx),
            lambda: caller.call(app.schedules, "set", "nightly", work, every=60, tx=tx),
        ):
            app.close()
            await caller.begin()
            assert await call()
            await caller.sql("ROLLBACK")

    each(scenario)
    assert (orders(), app.jobs.count(), app.events.count(), app.schedules.list()) == ([], 0, 0, [])


def test_a_command_that_fails_undoes_only_its_own(each, app, orders, ordering):
    async def scenario(caller):
        await caller.begin()
        await caller.sql("DELETE FROM orders")
        await caller.sql("INSERT INTO orders VALUES (1)")
        with pytest.raises(Rejected):
            await caller.call(app, "execute", Order(id=-5), tx=caller.raw)
        with pytest.raises(Exception, match=r"(?i)unique|duplicate"):
            await caller.call(app, "execute", Order(id=1), tx=caller.raw)
        await caller.sql("COMMIT")
        assert (orders(), app.jobs.count()) == ([1], 0)

    each(scenario)


def test_autocommit_needs_an_open_transaction(each, app, work):
    async def scenario(caller):
        before = app.jobs.count()
        for end, added in (("ROLLBACK", 0), ("COMMIT", 1)):
            with pytest.raises(ConfigurationError, match=r"autocommit mode.*Begin one"):
                await caller.enqueue(work)
            await caller.begin()
            await work.using(tx=caller.raw).aenqueue()  # a twin takes a sync connection too
            await caller.sql(end)
            assert app.jobs.count() == before + added

    each(scenario, autocommit=True)


def test_the_connection_is_left_as_it_was(each, app, backend, orders, work, ordering):
    settings = {
        "sqlite": "SELECT * FROM pragma_busy_timeout, pragma_synchronous, pragma_cache_size",
        "postgresql": "SELECT name, setting FROM pg_settings",
        "mysql": "SELECT @@autocommit, @@collation_connection, @@innodb_lock_wait_timeout",
    }[backend]

    async def scenario(caller):
        await caller.begin()
        before = await caller.sql(settings)
        await caller.enqueue(work)
        await caller.call(app, "execute", Order(id=1), tx=caller.raw)
        gc.collect()  # of what stood in for it
        assert await caller.sql(settings) == before
        assert await caller.sql("SELECT id FROM orders") == [{"id": 1}]
        assert (orders(), app.jobs.count()) == ([], 0)
        await caller.sql("ROLLBACK")

    app.migrate()
    each(scenario)


@pytest.mark.only("postgresql", "mysql")
def test_a_race_that_the_callers_snapshot_hides_is_a_conflict(each, app, backend, counter):
    async def scenario(caller):
        await caller.begin()
        await caller.sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        await caller.sql("SELECT id FROM ensue_events")
        app.execute(Add())
        with pytest.raises(Conflict):
            await caller.call(app, "execute", Add(), tx=caller.raw)
        await caller.sql("ROLLBACK")

    app.migrate()
    each(scenario)


@pytest.mark.only("postgresql", "mysql")
def test_a_database_error_holds_the_drivers_own(each, app, work):
    packages = {"mysqlclient": "MySQLdb"}

    async def scenario(caller):
        await caller.begin()
        await caller.sql("SET TRANSACTION READ ONLY")
        with pytest.raises(DBAPIError, match=r"(?i)read.only") as caught:
            await caller.enqueue(work)
        package = packages.get(caller.driver, caller.driver.partition("-")[0])
        assert type(caught.value.orig).__module__.startswith(package)
        await caller.sql("ROLLBACK")

    each(scenario)


@pytest.mark.only("sqlite")
def test_sqlite3s_own_rows_and_with_block_suit_it(url, app, work):
    async def main():
        with closing(sqlite3.connect(make_url(url).database)) as raw, raw:
            raw.row_factory = sqlite3.Row
            await work.using(tx=raw).aenqueue("kept")

    asyncio.run(main())
    assert values(app) == ["kept"]


@pytest.mark.only("sqlite")
def test_the_listeners_of_the_apps_engine_are_not_run_on_it(url, engine):
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    with closing(App(engine)) as app, closing(sqlite3.connect(make_url(url).database)) as raw:
        raw.execute("BEGIN")
        app.publish(Noted(note=""), tx=raw)
        raw.commit()
        assert app.events.count() == 1


@pytest.mark.only("postgresql")
def test_a_pooler_may_give_the_database_another_name(each, url):
    if PgBouncer.missing_binaries():
        pytest.skip("pgbouncer is not installed")
    with PgBouncer(url) as pooler, closing(App(pooler.url)) as app:

        async def scenario(caller):
            send = caller.raw.execute  # as asyncpg's fetch would prepare
            for _ in range(8):  # psycopg prepares a statement at its sixth use
                if caller.driver.startswith("asyncpg"):
                    await send("BEGIN")
                await caller.call(app, "publish", Noted(note=""), tx=caller.raw)
                await settled(caller.raw.commit() if "psy" in caller.driver else send("COMMIT"))

        each(scenario, pooler.url)
        assert app.events.count() == 8 * 4


@pytest.mark.unpooled
def test_another_database_is_refused(each, app, url, backend, tmp_path, work):
    async def scenario(caller):
        await caller.begin()
        with pytest.raises(ConfigurationError, match="two databases") as caught:
            await caller.enqueue(work)
        assert make_url(caller.url).database in str(caught.value)

    if backend == "sqlite":
        each(scenario, f"sqlite:///{tmp_path / 'other.db'}")
    else:
        with fresh_database(url) as other:
            each(scenario, other)
    with (
        closing(sqlite3.connect(":memory:")) as raw,
        pytest.raises(ConfigurationError, match="two databases"),
    ):
        work.using(tx=raw).enqueue()


@pytest.mark.only("postgresql")
def test_what_it_cannot_use_is_refused_by_name(url, app, engine, work, tmp_path):
    async def refused(tx, name):
        with pytest.raises(ConfigurationError, match=rf"tx= takes .*, not a {name}\.$"):
            work.using(tx=tx).enqueue()
        with pytest.raises(ConfigurationError, match=rf"not a {name}\.$"):
            await app.apublish(Noted(note=""), tx=tx)

    async def main():
        await refused(engine, r"sqlalchemy\..*Engine")
        with psycopg.connect(url) as raw:
            await refused(raw.cursor(), r"psycopg\.Cursor")
            with raw.pipeline(), pytest.raises(ConfigurationError, match="pipeline mode"):
                work.using(tx=raw).enqueue()
        with closing(psycopg2.connect(url)) as raw:
            await refused(raw, r"psycopg2\..*connection")
        async with aiosqlite.connect(tmp_path / "a.db") as raw:
            await refused(raw, r"aiosqlite\..*Connection")
        async with asyncpg.create_pool(url, min_size=1) as pool, pool.acquire() as raw:
            await refused(pool, r"asyncpg\..*Pool")
            await refused(raw.transaction(), r"asyncpg\..*Transaction")
            async with await psycopg.AsyncConnection.connect(url) as other:
                for tx in (raw, other):
                    with pytest.raises(ConfigurationError, match=r"async \w+\. .*aenqueue"):
                        work.using(tx=tx).enqueue()

    asyncio.run(main())
    assert (app.jobs.count(), app.events.count()) == (0, 0)


@pytest.mark.only("sqlite")
def test_a_connection_that_reads_text_as_bytes_is_refused(url, work):
    with closing(sqlite3.connect(make_url(url).database)) as raw:
        raw.text_factory = bytes
        with pytest.raises(ConfigurationError, match="text_factory"):
            work.using(tx=raw).enqueue()
