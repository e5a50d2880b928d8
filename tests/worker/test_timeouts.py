"""Handlers that overrun, in a worker that cannot be restarted."""

import asyncio
import threading
import time
from threading import Event

import pytest
from sqlalchemy import text

import ensue
from ensue import Retry
from ensue.worker.loop import MOST_HUNG
from support import wait_until
from support.watching import log_kinds, reaches, sql, wait_for_beats

NEVER = Retry(times=0)


class Finished(ensue.Event):
    attempt: int


def test_a_timeout_cancels_an_async_handler_and_it_is_retried(app):
    unwound = []

    @app.task(timeout=0.3, retry=Retry(times=1, delay=0))
    async def endless() -> None:
        try:
            await asyncio.Event().wait()
        finally:
            unwound.append(ensue.current_job().attempt)

    job = endless.enqueue()
    assert app.drain() == 2
    job = app.jobs.get(job.id)
    assert (job.state, job.attempts, unwound) == ("dead", 2, [1, 2])
    assert job.error.startswith("JobTimeout: Timed out after 0.3 s")


@pytest.mark.only("sqlite")
def test_a_handlers_own_cancellation_or_exit_fails_only_its_job(app):
    @app.task(retry=NEVER)
    async def cancelled() -> None:
        raise asyncio.CancelledError

    @app.task(retry=NEVER)
    async def looped_exit() -> None:
        raise SystemExit

    @app.task(retry=NEVER)
    def threaded_exit() -> None:
        raise SystemExit

    for task in (cancelled, looped_exit, threaded_exit):
        task.enqueue_many([()] * 2)
    assert app.drain() == app.jobs.count(state="dead") == 6


@pytest.mark.only("sqlite")
def test_jobs_time_out_behind_a_blocked_event_loop_and_their_slots_come_back(app, gate):
    blocked, ran = Event(), []

    @app.task(timeout=0.3, retry=NEVER)
    async def blocker() -> None:
        blocked.set()
        gate.wait()

    @app.task(timeout=0.3, retry=NEVER)
    async def bystander() -> None:
        ran.append(1)

    first = blocker.enqueue()
    with app.worker(concurrency=2) as background:
        assert blocked.wait(30)
        second = bystander.enqueue()
        reaches(app, first, "dead")
        reaches(app, second, "dead")
        gate.set()
        reaches(app, first, "succeeded")
        slots = background._running[0]._slots
        wait_until(lambda: not slots.left_behind)
        assert slots.free == 2
    assert ran == []


@pytest.mark.pitfall("hung-thread")
def test_a_hung_thread_times_out_and_its_slot_is_replaced(app, gate):
    hung = app.task(lambda: gate.wait(), name="hang", timeout=0.1, retry=NEVER, priority=1)
    first, second = hung.enqueue(), app.task(lambda: None, name="next").enqueue()
    assert app.drain(concurrency=1) == 2
    assert "JobTimeout" in app.jobs.get(first.id).error
    assert app.jobs.get(second.id).state == "succeeded"


@pytest.mark.pitfall("hung-thread")
@pytest.mark.parametrize("transactional", [False, True])
def test_a_late_success_counts_if_no_newer_attempt_has_begun(app, gate, transactional):
    @app.task(timeout=0.3, retry=Retry(delay=600), transactional=transactional)
    def late() -> Finished:
        gate.wait()
        return Finished(attempt=1)

    counts = not transactional  # whose transaction was rolled back at its timeout
    job = late.enqueue()
    with app.worker() as background:
        worker = background._running[0]
        reaches(app, job, "scheduled")
        gate.set()
        wait_until(lambda: not worker._slots.left_behind)
    job = app.jobs.get(job.id)
    assert (job.state, job.attempts) == ("succeeded" if counts else "scheduled", 1)
    assert app.events.count(type=Finished) == counts
    assert worker.attempts == 1


@pytest.mark.pitfall("hung-thread")
@pytest.mark.parametrize("transactional", [False, True])
def test_a_late_success_is_dropped_once_a_newer_attempt_has_begun(app, gate, ledger, transactional):
    threads = []

    @app.task(timeout=1, retry=Retry(times=9, delay=0), transactional=transactional)
    def late() -> Finished:
        job = ensue.current_job()
        threads.append(threading.current_thread())
        if transactional:
            job.tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": job.attempt})
        if job.attempt == 1:
            gate.wait()
        else:
            gate.set()
            while slots.left_behind:
                time.sleep(0.005)
        return Finished(attempt=job.attempt)

    with app.worker() as background:
        slots = background._running[0]._slots
        job = reaches(app, late.enqueue(), "succeeded")
    assert job.attempts >= 2
    assert [record.event.attempt for record in app.events.list(type=Finished)] == [job.attempts]
    assert ledger() == [job.attempts] * transactional


@pytest.mark.pitfall("hung-thread")
@pytest.mark.only("sqlite")
def test_hung_transactional_handlers_each_give_the_write_lock_back(app, gate, ledger, caplog):
    @app.task(timeout=0.2, retry=NEVER, transactional=True)
    def hang() -> None:
        tx = ensue.current_job().tx
        tx.execute(text("INSERT INTO ledger VALUES (1)"))
        gate.wait()
        tx.execute(text("INSERT INTO ledger VALUES (2)"))

    hang.enqueue_many([()] * 3)
    with app.worker() as background:
        wait_until(lambda: app.jobs.count(state="dead") == 3)
        gate.set()
        wait_until(lambda: not background._running[0]._slots.left_behind)
    assert ledger() == []
    assert "write lock has been held" not in caplog.text


def test_a_timed_out_transaction_does_not_block_its_own_retry(app, engine, gate, ledger):
    sql(engine, "INSERT INTO ledger VALUES (0)")

    @app.task(timeout=1, retry=Retry(times=9, delay=0), transactional=True)
    def count() -> None:
        job = ensue.current_job()
        job.tx.execute(text("UPDATE ledger SET n = n + 1"))
        if job.attempt == 1:
            gate.wait()

    with app.worker():
        reaches(app, count.enqueue(), "succeeded")
        assert ledger() == [1]
        gate.set()


@pytest.mark.only("sqlite")
def test_waiting_for_the_write_lock_is_not_counted_against_a_timeout(app):
    @app.task(transactional=True, priority=1)
    def long() -> None:
        time.sleep(1.5)

    @app.task(transactional=True, timeout=1, retry=NEVER)
    def short() -> None: ...

    long.enqueue()
    jobs = short.enqueue_many([()] * 3)
    assert app.drain(concurrency=4) == 4
    assert [log_kinds(app, job) for job in jobs] == [["created", "started", "completed"]] * 3


@pytest.mark.pitfall("hung-thread")
@pytest.mark.only("sqlite")
def test_claiming_stops_at_a_cap_of_hung_threads_and_resumes_when_they_end(app, gate):
    def hang() -> None:
        gate.wait()

    app.task(hang, timeout=0.03, retry=NEVER, priority=1).enqueue_many([()] * MOST_HUNG)
    with app.worker(lease=1):
        wait_until(lambda: app.jobs.count(state="dead") == MOST_HUNG)
        waiting = app.task(lambda: None, name="next").enqueue()
        wait_for_beats(app, 0.4)
        assert app.jobs.get(waiting.id).state == "ready"
        gate.set()
        reaches(app, waiting, "succeeded")
