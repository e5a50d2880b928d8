"""Progress, cancelling running jobs, and deleting."""

import asyncio
from threading import Event

import pytest
from sqlalchemy import text

from ensue import InvalidState, NotFound, current_job
from support import wait_until
from support.watching import sql


def cancel_once_started(app, task, started):
    """Returns the states of a job that is cancelled as it runs, and of the next with its key."""
    first, second = (task.using(serial="k").enqueue(wait) for wait in (True, False))
    with app.worker(lease=1):
        assert started.wait(30)
        assert app.jobs.cancel(first.id).state in ("running", "cancelled")
        return [app.jobs.wait(job.id, timeout=30).state for job in (first, second)]


@pytest.mark.parametrize("raises", [False, True])
def test_a_sync_job_stops_when_it_looks(app, raises):
    started = Event()

    @app.task
    def long(wait: bool) -> None:
        started.set()
        job = current_job()
        if wait:
            wait_until(job.check_cancelled if raises else lambda: job.cancelled)

    assert cancel_once_started(app, long, started) == ["cancelled", "succeeded"]


def test_an_async_job_is_cancelled_at_its_await(app):
    started = Event()

    @app.task
    async def long(wait: bool) -> None:
        started.set()
        await asyncio.sleep(100 * wait)

    assert cancel_once_started(app, long, started) == ["cancelled", "succeeded"]


@pytest.mark.only("postgresql", "mysql")
def test_a_transactional_job_is_rolled_back(app, engine):
    sql(engine, "CREATE TABLE ledger (n INTEGER)")
    started = Event()

    @app.task(transactional=True)
    def long(wait: bool) -> None:
        job = current_job()
        job.tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": int(wait)})
        started.set()
        wait_until(lambda: not wait or job.cancelled)

    assert cancel_once_started(app, long, started) == ["cancelled", "succeeded"]
    assert [n for (n,) in sql(engine, "SELECT n FROM ledger")] == [0]


@pytest.mark.parametrize(("error", "state"), [(None, "succeeded"), (OSError, "cancelled")])
def test_a_job_that_never_looks_may_succeed_but_is_not_retried(app, error, state):
    @app.task
    def deaf() -> None:
        app.jobs.cancel(current_job().id)
        if error:
            raise error

    job = deaf.enqueue()
    app.drain()
    assert app.jobs.get(job.id).state == state


def test_progress_shows_while_it_runs_and_stays(app, gate):
    @app.task
    def long() -> None:
        current_job().progress(1, 4, "reading\0")
        gate.wait()
        current_job().progress(4, 4)

    job = long.enqueue()
    with app.worker(lease=1):
        assert wait_until(lambda: app.jobs.get(job.id).progress).fraction == 0.25
        with pytest.raises(InvalidState, match="running"):
            app.jobs.delete(job.id)
        gate.set()
        assert app.jobs.wait(job.id, timeout=30).progress.done == 4


def test_delete_takes_the_log_and_frees_the_unique_key(app, engine):
    task = app.task(name="task")(lambda: current_job().log("hello"))
    done = task.enqueue()
    app.drain()
    waiting = task.using(unique="k").enqueue()
    assert app.jobs.delete_all() == 1
    app.jobs.delete(waiting.id)
    for job in (done, waiting):
        with pytest.raises(NotFound):
            app.jobs.get(job.id)
    assert not sql(engine, "SELECT id FROM ensue_logs")
    assert not task.using(unique="k").enqueue().duplicate
