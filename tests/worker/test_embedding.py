"""Workers inside the user's own process: starting, draining and stopping."""

import asyncio
import threading
from contextvars import ContextVar
from threading import Event

import pytest
from sqlalchemy import text

import ensue
from ensue.jobs.core import Chore
from support import wait_until
from support.watching import log_kinds, reaches, wait_for_beats


class Counted(ensue.Event):
    n: int


def test_no_thread_or_worker_row_outlives_a_worker(app):
    @app.task
    async def looped() -> None: ...

    before = set(threading.enumerate())
    jobs = [*app.task(lambda: None, name="threaded").enqueue_many([()] * 20), looped.enqueue()]
    with app.worker():
        wait_until(lambda: app.jobs.count(state="succeeded") == len(jobs))
    assert set(threading.enumerate()) <= before
    looped.enqueue()
    assert app.drain() == 1
    assert set(threading.enumerate()) <= before
    assert app.status().workers == []


def test_async_handlers_run_on_the_callers_loop(app):
    @app.task
    async def loop_id() -> int:
        return id(asyncio.get_running_loop())

    async def main():
        async with app.worker():
            first = await app.jobs.await_((await loop_id.aenqueue()).id, 30)
        second = await loop_id.aenqueue()
        assert await app.adrain() == 1
        assert first.result == app.jobs.get(second.id).result == id(asyncio.get_running_loop())

    asyncio.run(main())


def test_cancelling_adrain_gives_its_job_back(app):
    async def main():
        started = asyncio.Event()

        @app.task
        async def endless() -> None:
            started.set()
            await asyncio.Event().wait()

        job = await endless.aenqueue()
        draining = asyncio.create_task(app.adrain(grace=0))
        await started.wait()
        draining.cancel()
        with pytest.raises(asyncio.CancelledError):
            await draining
        return app.jobs.get(job.id)

    job = asyncio.run(main())
    assert job.state in ("ready", "scheduled")
    assert job.attempts == 0


def test_drain_waits_for_a_chain_that_other_workers_are_running(app):
    @app.subscriber
    def count_down(event: Counted) -> Counted | None:
        return Counted(n=event.n - 1) if event.n else None

    with app.worker(), app.worker():
        for rounds in range(1, 6):
            app.publish(Counted(n=14))
            app.drain()
            assert app.jobs.count(state="succeeded") == 15 * rounds


@pytest.mark.only("sqlite")
def test_a_failing_chore_is_paused_while_jobs_go_on(app):
    tries = []

    def broken(tx):
        tries.append(1)
        raise RuntimeError("broken")

    app._core.chores.append(Chore("broken", "SELECT 0", broken))

    @app.task
    def count_down(n: int) -> None:
        if n:
            count_down.enqueue(n - 1)

    count_down.enqueue(99)
    assert app.drain() == 100
    assert 1 <= len(tries) < 50


@pytest.mark.only("sqlite")
def test_a_lifespan_that_fails_stops_the_worker_before_it_claims(app):
    @app.lifespan
    async def clients():
        raise RuntimeError("no clients")
        yield

    job = app.task(lambda: None, name="task").enqueue()
    before = set(threading.enumerate())
    with pytest.raises(RuntimeError, match="no clients"), app.worker():
        pass
    assert app.jobs.get(job.id).state == "ready"
    assert set(threading.enumerate()) <= before


@pytest.mark.only("sqlite")
def test_context_variables_do_not_leak_from_job_to_job(app):
    user, found = ContextVar("user", default=None), []

    @app.task
    def threaded() -> None:
        found.append(user.get())
        user.set("someone")

    @app.task
    async def looped() -> None:
        threaded()

    threaded.enqueue_many([()] * 20)
    looped.enqueue_many([()] * 20)
    app.drain()
    assert found == [None] * 40


@pytest.mark.pitfall("stop-drain")
def test_stopping_lets_running_jobs_finish_and_claims_no_more(app, gate):
    task = app.task(lambda: gate.wait(), name="task")
    task.enqueue_many([()] * 10)
    with app.worker(concurrency=2) as background:
        wait_until(lambda: app.jobs.count(state="running") == 2)
        background._running[0].stop()
        gate.set()
    assert app.jobs.count(state="succeeded") == 2
    assert app.jobs.count(state="ready") == 8


@pytest.mark.pitfall("stop-release")
@pytest.mark.parametrize("kind", ["sync", "async", "transactional"])
def test_a_job_that_outlasts_the_grace_period_is_given_back(app, gate, ledger, kind):
    attempts = []

    def hangs():
        job = ensue.current_job()
        if kind == "transactional":
            job.tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": len(attempts)})
        attempts.append(job.attempt)
        return len(attempts) == 1

    def threaded() -> None:
        if hangs():
            gate.wait()

    async def looped() -> None:
        if hangs():
            await asyncio.Event().wait()

    handler = looped if kind == "async" else threaded
    job = app.task(handler, transactional=kind == "transactional").enqueue()
    with app.worker(grace=0.3, lease=0.5):
        wait_until(lambda: attempts)
    assert "snoozed" in log_kinds(app, job)
    assert app.drain() == 1
    assert attempts == [1, 1]
    assert app.jobs.get(job.id).state == "succeeded"
    assert ledger() == [1] * (kind == "transactional")


@pytest.mark.only("sqlite")
def test_the_grace_period_ends_even_when_a_handler_holds_the_write_lock(app, gate, caplog):
    inside = Event()

    @app.task(transactional=True)
    def hang() -> None:
        inside.set()
        gate.wait()

    hang.enqueue_many([()] * 3)
    with app.worker(grace=0.3, lease=0.5):
        assert inside.wait(30)
    assert "write lock has been held" not in caplog.text
    assert app.jobs.count(state=["ready", "scheduled"]) == 3


def test_a_long_jobs_log_can_be_read_while_it_runs(app, gate):
    @app.task
    def chatty() -> None:
        ensue.current_job().log("first")
        gate.wait()
        ensue.current_job().log("second")

    job = chatty.enqueue()
    with app.worker(lease=1):
        wait_until(lambda: "log" in log_kinds(app, job))
        wait_for_beats(app, 0.2)
        gate.set()
        reaches(app, job, "succeeded")
    lines = [line.message for line in app.jobs.log(job.id) if line.kind == "log"]
    assert lines == ["first", "second"]
