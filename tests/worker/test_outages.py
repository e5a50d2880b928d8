"""The database goes away, and comes back."""

import logging
from threading import Event

import pytest
from sqlalchemy import text

import ensue
from ensue import Retry
from support import wait_until
from support.watching import log_kinds, reaches, sql, wait_for_beats

pytestmark = pytest.mark.pitfall("db-outage")

LEASE = 2


def test_workers_outlive_a_restart_and_a_crash(private_server, app, engine, backend, caplog):
    caplog.set_level(logging.INFO, "ensue")
    gates, starts = [Event() for _ in range(4)], []

    @app.task
    def gated(n: int) -> int:
        starts.append(n)
        gates[n].wait(90)
        return n

    with app.worker(lease=LEASE, concurrency=1), app.worker(lease=LEASE, concurrency=1):
        for first, go_away in ((0, private_server.stop), (2, private_server.crash)):
            finishing, outlasting = gated.enqueue_many([(first,), (first + 1,)])
            wait_until(lambda: len(starts) == first + 2)  # noqa: B023
            go_away()
            gates[first].set()
            Event().wait(LEASE)  # the outage has to outlast the leases
            private_server.start()
            assert reaches(app, finishing, "succeeded").result == first
            wait_for_beats(app, 1.25 * LEASE)
            gates[first + 1].set()
            reaches(app, outlasting, "succeeded")
            for job in (finishing, outlasting):
                assert log_kinds(app, job) == ["created", "started", "completed"]
        if backend == "postgresql":
            listeners = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'LISTEN%'"
            wait_until(lambda: len(sql(engine, listeners)) == 2)
    assert sorted(starts) == [0, 1, 2, 3]
    assert "The database is back" in caplog.text


class Written(ensue.Event):
    n: int


def test_a_crash_under_load_loses_and_repeats_no_effect(private_server, app, engine, ledger):
    halfway, crashed = Event(), Event()

    @app.task(transactional=True, retry=Retry(times=0))
    def write(n: int) -> Written:
        if n == 60 and not halfway.is_set():
            halfway.set()
            crashed.wait(60)
        ensue.current_job().tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": n})
        return Written(n=n)

    write.enqueue_many([(n,) for n in range(150)])
    with app.worker(concurrency=4) as background:
        assert halfway.wait(60)
        private_server.crash()
        crashed.set()
        wait_until(lambda: not background._running[0]._slots.running)
        private_server.start()
        wait_until(lambda: app.jobs.count(name="write", state=["succeeded", "dead"]) == 150)
    engine.dispose()
    assert app.jobs.list(state="dead") == []
    events = app.events.list(type=Written, limit=None)
    assert ledger() == sorted(record.event.n for record in events) == list(range(150))

    with app.worker(grace=0):  # and a worker can be stopped while the database is away
        private_server.crash()
    with pytest.raises(ensue.DatabaseUnavailable):
        app.drain(lease=0.2)


@pytest.mark.only("postgresql", "mysql")
def test_a_handler_that_breaks_only_its_own_connection_uses_an_attempt(app, backend):
    hang_up = {
        "postgresql": "SELECT pg_terminate_backend(pg_backend_pid())",
        "mysql": "KILL CONNECTION_ID()",
    }

    @app.task(transactional=True, retry=Retry(times=0))
    def reckless() -> None:
        ensue.current_job().tx.execute(text(hang_up[backend]))

    job = reckless.enqueue()
    assert app.drain() == 1
    assert app.jobs.get(job.id).state == "dead"
