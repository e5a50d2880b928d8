"""Heartbeats, and what becomes of the jobs of a worker that falls silent."""

import time

import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

import ensue
from ensue import Retry
from support import wait_until
from support.watching import log_kinds, reaches, sql, wait_for_beats

GATED = """
    import os
    from ensue import App, Event, current_job
    from support.watching import Marks

    app, marks = App(), Marks(os.path.dirname(__file__))

    class Finished(Event):
        pid: int

    @app.task
    def gated() -> Finished:
        marks.add("started")
        marks.wait(f"go-{os.getpid()}")
        marks.add("returned")
        return Finished(pid=os.getpid())
"""


@pytest.mark.pitfall("lease-renew")
def test_a_job_that_runs_for_three_leases_starts_once(app, gate):
    starts = []

    @app.task
    def long() -> None:
        starts.append(1)
        gate.wait()

    job = long.enqueue()
    with app.worker(lease=1.5), app.worker(lease=1.5):
        wait_until(lambda: starts)
        wait_for_beats(app, 4.5)
        gate.set()
    assert starts == [1]
    assert log_kinds(app, job) == ["created", "started", "completed"]


@pytest.mark.only("sqlite")
def test_transactional_handlers_do_not_starve_the_heartbeat(app):
    @app.task(transactional=True)
    def write() -> None:
        write.enqueue()
        time.sleep(0.005)

    write.enqueue_many([()] * 50)
    with app.worker(lease=1):
        for _ in range(3):
            wait_for_beats(app, 0.2)
        assert app.jobs.count(state="succeeded") > 0


@pytest.mark.pitfall("orphan")
def test_a_killed_workers_job_is_freed_and_uses_no_attempt(project, marks):
    job = project.write(GATED).gated.enqueue()
    worker = project.worker("--lease", 1)
    marks.wait("started")
    worker.kill()
    stranger = ensue.App(project.url)  # it has none of the user's code
    with stranger.worker(lease=1):
        assert reaches(stranger, job, "ready").attempts == 0
        assert len(stranger.status().workers) == 1
    assert log_kinds(stranger, job) == ["created", "interrupted"]
    stranger.close()


def pause_outside_transactions(worker, engine):
    """One that is paused while it holds a lock is cut off only by the server's idle timeout."""

    def pause():
        worker.pause()
        try:
            with engine.connect() as connection:
                if engine.name == "sqlite":
                    connection.execute(text("PRAGMA busy_timeout = 0"))
                    connection.execute(text("BEGIN IMMEDIATE"))
                else:
                    connection.execute(text("SELECT id FROM ensue_workers FOR UPDATE NOWAIT"))
        except OperationalError:
            worker.resume()
            return False
        return True

    wait_until(pause)


@pytest.mark.pitfall("lease-fence")
def test_a_stalled_workers_outcome_changes_nothing_once_its_job_is_reclaimed(
    project, marks, engine
):
    module, app = project.write(GATED), project.app
    job = module.gated.enqueue()
    stalled = project.worker("--lease", 1)
    (first,) = marks.wait("started")
    pause_outside_transactions(stalled, engine)
    project.worker("--lease", 5)
    _, second = marks.wait("started", 2)
    row = "SELECT state, worker_id, claim, attempts FROM ensue_jobs"
    reclaimed = sql(engine, row)

    marks.add(f"go-{first}")
    stalled.resume()
    marks.wait("returned")
    wait_until(lambda: "lost its lease" in stalled.output())
    stalled.terminate()
    assert stalled.wait() == 0
    assert sql(engine, row) == reclaimed
    assert app.events.count() == 0

    marks.add(f"go-{second}")
    assert reaches(app, job, "succeeded").attempts == 1
    assert [record.event.pid for record in app.events.list()] == [second]


@pytest.mark.pitfall("lease-fence")
def test_a_worker_that_reclaims_its_own_job_stores_only_the_newer_outcome(app, engine, gate):
    starts = []

    @app.task(retry=Retry(times=0))
    def twice() -> int:
        starts.append(1)
        turn = len(starts)
        gate.wait()
        return turn

    job = twice.enqueue()
    with app.worker(lease=1):
        wait_until(lambda: starts)
        sql(engine, "DELETE FROM ensue_workers")  # as another worker does when it gives one up
        wait_until(lambda: len(starts) == 2)
        gate.set()
    job = app.jobs.get(job.id)
    assert (job.state, job.result, job.attempts) == ("succeeded", 2, 1)


def test_a_new_worker_rescues_nobody_until_it_has_watched_for_a_whole_lease(app, engine):
    job = app.task(lambda: None, name="task").enqueue()
    sql(
        engine,
        """INSERT INTO ensue_workers (id, name, started_at, seen_at, lease, concurrency, handlers)
        VALUES (99, 'silent', 1, 1, 1000000, 1, '[]')""",
    )
    sql(engine, "UPDATE ensue_jobs SET state = 'running', worker_id = 99, claim = 1")
    began = app.status().time
    assert app.drain(lease=2) == 1
    (rescue,) = [line for line in app.jobs.log(job.id) if line.kind == "interrupted"]
    assert (rescue.time - began).total_seconds() >= 0.99


def test_short_runs_together_rescue_the_jobs_of_a_killed_one(app, engine, url):
    work = app.task(lambda: None, name="work")
    with ensue.testing.isolated(app, url) as t:
        job = work.enqueue()
        columns = "id, name, started_at, seen_at, lease, concurrency, handlers"
        sql(engine, f"INSERT INTO ensue_workers ({columns}) VALUES (7, 'x', 1, 1, 30e6, 1, '[]')")
        sql(engine, "UPDATE ensue_jobs SET state = 'running', worker_id = 7, claim = 7")
        for elapsed, state in [(0, "running"), (40, "running"), (30, "ready")]:
            t.advance(elapsed)
            app.drain(max_time=0)
            assert app.jobs.get(job.id).state == state
