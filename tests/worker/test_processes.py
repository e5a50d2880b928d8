"""Supervised workers that are killed, crash, hang or are told to stop."""

import os
import signal

import pytest

from ensue.jobs.leases import FATAL_CRASHES
from support import processes, wait_until
from support.watching import log_kinds, reaches

HEAD = """
    import os, signal, time
    from sqlalchemy import text
    from ensue import App, Event, Retry, current_job
    from support.watching import Marks

    app, marks = App(), Marks(os.path.dirname(__file__))
"""

LOAD = f"""{HEAD}
    class Written(Event):
        n: int

    def write(n):
        current_job().tx.execute(text("INSERT INTO ledger VALUES (:n)"), dict(n=n))

    @app.task(retry=Retry(times=0))
    def plain(n: int) -> Written:
        marks.add("plain", n)
        return Written(n=n)

    @app.task(retry=Retry(times=0), transactional=True)
    def atomic(n: int) -> Written:
        write(n)
        marks.add("atomic")
        return Written(n=n)

    @app.subscriber(retry=Retry(times=0), transactional=True)
    def mirror(event: Written) -> None:
        write(-event.n)
"""


def test_kill_9_under_load_loses_nothing_and_repeats_no_effect(project, marks, ledger):
    module, app = project.write(LOAD), project.app
    plain, atomic = range(1, 101), range(101, 201)
    module.plain.enqueue_many([(n,) for n in plain])
    module.atomic.enqueue_many([(n,) for n in atomic])
    worker = project.worker("--processes", 2, "--concurrency", 4, "--lease", 2)
    victim = marks.wait("atomic", 10)[-1]
    processes.kill([child for child in worker.children() if child.pid == victim])
    marks.wait("atomic", 40)
    worker.kill()
    app.drain(lease=2, concurrency=4)
    assert app.jobs.count() == app.jobs.count(state="succeeded") == 400
    assert set(marks["plain"]) == set(plain)
    assert sorted(record.event.n for record in app.events.list(limit=None)) == [*plain, *atomic]
    assert ledger() == [*range(-200, 0), *atomic]


POISON = f"""{HEAD}
    @app.task(retry=Retry(times=0))
    def work(n: int) -> None:
        if n == 20:
            marks.add("crashed")
            os.kill(os.getpid(), signal.SIGKILL)
        if n == 19 and len(marks["crashed"]) < 2:
            marks.wait("never")
"""


@pytest.mark.pitfall("poison")
def test_a_job_that_kills_its_process_dies_alone_and_its_batch_mates_finish(project, marks):
    module, app = project.write(POISON), project.app
    jobs = module.work.enqueue_many([(n,) for n in range(60)])
    result = project.run("worker", "--burst", timeout=100)
    assert result.returncode == 0, result.stderr
    (dead,) = app.jobs.list(state="dead")
    assert dead.id == jobs[20].id
    assert "Crashed its worker" in dead.error
    assert len(marks["crashed"]) == FATAL_CRASHES
    assert [job.attempts for job in app.jobs.list(state="succeeded")] == [1] * 59
    assert log_kinds(app, jobs[19]).count("interrupted") == 2


HANGING = f"""{HEAD}
    import psutil
    from support.processes import is_alive

    @app.task(timeout=1, retry=Retry(delay=0))
    def hang() -> bool:
        marks.add("started")
        if current_job().attempt == 1:
            time.sleep(600)
        try:
            return is_alive(psutil.Process(marks["started"][0]))
        except psutil.NoSuchProcess:
            return False
"""


@pytest.mark.pitfall("hung-thread")
def test_a_process_with_a_hung_thread_is_replaced_before_the_retry(project, marks):
    job = project.write(HANGING).hang.enqueue()
    project.worker()
    job = reaches(project.app, job, "succeeded")
    assert job.result is False
    assert job.attempts == len(marks["started"]) >= 2
    assert "interrupted" not in log_kinds(project.app, job)


GATED = f"""{HEAD}
    @app.task
    def gated(gate: str) -> None:
        marks.add("started")
        marks.wait(gate)

    @app.task(priority=-1)
    def last() -> None: ...
"""


@pytest.mark.pitfall("stop-drain")
@pytest.mark.pitfall("stop-release")
def test_sigterm_stores_what_finishes_in_time_and_gives_back_the_rest(project, marks):
    module, app = project.write(GATED), project.app
    short, long = module.gated.enqueue_many([("soon",), ("later",)])
    unstarted = module.last.enqueue()
    worker = project.worker("--concurrency", 2, "--grace", 3)
    marks.wait("started", 2)
    # To the child as well, as a service manager would, so that it has heard before the gate opens.
    os.killpg(worker.pid, signal.SIGTERM)
    wait_until(lambda: "Stopping" in worker.output())
    marks.add("soon")
    assert worker.wait() == 0
    assert app.jobs.get(short.id).state == "succeeded"
    assert app.jobs.get(unstarted.id).state == "ready"
    assert app.jobs.get(long.id).attempts == 0
    assert app.status().workers == []

    marks.add("later")
    assert app.drain() == 2
    assert app.jobs.get(long.id).attempts == 1
