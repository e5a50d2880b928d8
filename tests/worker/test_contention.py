"""Claiming beside big backlogs, old snapshots and other people's transactions."""

from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

import pytest
from sqlalchemy import text

import ensue
from ensue.jobs.claim import Claimer, Room
from ensue.jobs.lanes import Scope
from ensue.jobs.run import Claim
from support import wait_until
from support.watching import reaches, sql

BACKLOG = 10_000
ROOM = Room(free_slots=10, seconds=0, jobs=10, size=2**20, costs={}, holds_nothing=True)

ROWS_READ = {
    "postgresql": """SELECT SUM(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname ~ '^ensue_jobs'""",
    "mysql": "SHOW SESSION STATUS WHERE variable_name REGEXP '^Handler_(read|icp_attempts)'",
}


def claim_and_measure(app, tx, token):
    """The ids claimed, and the rows examined; on SQLite, tens of instructions stand for rows."""
    steps = []
    if sqlite := tx.dialect.name == "sqlite":
        connection = tx.send(tx.dialect.compile("SELECT 1"), {}).connection
        connection.set_progress_handler(lambda: steps.append(1), 10)

    def read():
        if sqlite:
            return len(steps)
        return sum(int(row[-1]) for row in tx.rows(ROWS_READ[tx.dialect.name]))

    before = read()
    claim = Claim(token, token, "test", 1, perf_counter())
    runs = Claimer(app._core, Scope(queues=frozenset(["default"])), 8).claim(tx, claim, ROOM)
    return [run.id for run in runs], read() - before


def test_two_claims_at_once_examine_few_rows_of_a_big_backlog(app, url, backend):
    other = ensue.App(url)
    other.task(lambda: None, name="a_stranger", priority=9).enqueue_many([()] * BACKLOG)
    other.close()
    task = app.task(lambda: None, name="task")
    task.using(delay=3600, priority=9).enqueue_many([()] * BACKLOG)
    task.using(queue="other", priority=9).enqueue_many([()] * BACKLOG)
    ids = [job.id for job in task.enqueue_many([()] * BACKLOG)]
    run, claims = app._core.database.run, []

    def second(tx):
        claims.append(claim_and_measure(app, tx, 2))

    def first(tx):
        claims.append(claim_and_measure(app, tx, 1))
        if backend != "sqlite":  # which has one writer at a time
            run(second)

    run(first)
    if backend == "sqlite":
        run(second)
    assert [claimed for claimed, _ in claims] == [ids[:10], ids[10:20]]
    assert all(0 < examined < BACKLOG / 5 for _, examined in claims), claims


@pytest.mark.pitfall("pg-bloat")
@pytest.mark.only("postgresql")
def test_no_transaction_spans_a_handler(app, engine, gate):
    job = app.task(lambda: gate.wait(), name="task").enqueue()
    open_transactions = """SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()
        AND backend_type = 'client backend' AND (xact_start IS NOT NULL OR backend_xmin IS NOT NULL)
    """
    with app.worker():
        reaches(app, job, "running")
        wait_until(lambda: not sql(engine, open_transactions))
        assert app.jobs.get(job.id).state == "running"
        gate.set()


@pytest.mark.pitfall("pg-bloat")
@pytest.mark.only("postgresql", "mysql")
def test_work_goes_on_behind_an_old_snapshot(app, engine):
    task = app.task(lambda: None, name="task")
    task.enqueue()
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as old:
        count = text("SELECT COUNT(*) FROM ensue_jobs")
        assert old.scalar(count) == 1
        for _ in range(3):
            task.enqueue_many([()] * 3000)
            app.drain(concurrency=8)
        assert old.scalar(count) == 1
    assert app.jobs.count(state="succeeded") == app.jobs.count() == 9001


class Placed(ensue.Event):
    n: int


@pytest.mark.only("postgresql", "mysql")
def test_a_callers_open_transaction_holds_up_no_worker(app, engine):
    task = app.task(lambda n: 1 / n, name="task", retry=ensue.Retry(times=1, delay=0))
    app.subscriber(lambda event: None, name="react", on=Placed)
    task.enqueue(1)
    with engine.begin() as tx:
        task.using(tx=tx).enqueue(1)
        app.publish(Placed(n=1), tx=tx)
        task.enqueue(0)
        app.publish(Placed(n=2))
        assert app.drain() == 4
    assert app.drain() == 2


@pytest.mark.pitfall("my-gap-lock")
@pytest.mark.only("postgresql", "mysql")
def test_callers_and_workers_never_deadlock(app, engine, caplog):
    task = app.task(lambda: None, name="task")
    app.subscriber(lambda event: None, name="react", on=Placed)

    def place_orders(caller):
        for n in range(30):
            with engine.connect().execution_options(isolation_level="REPEATABLE READ") as tx:
                task.using(tx=tx, priority=n % 3).enqueue()
                app.publish(Placed(n=n), tx=tx)
                task.using(tx=tx, priority=-caller, delay=n % 2 / 100).enqueue_many([()] * 2)
                tx.commit()

    with app.worker(), app.worker(), app.worker(), ThreadPoolExecutor(4) as callers:
        list(callers.map(place_orders, range(4)))
        wait_until(lambda: app.jobs.count(state="succeeded") == 4 * 30 * 4)
    assert caplog.text == ""
