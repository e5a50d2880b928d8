"""SQLite runs out of room.

Filling a disk takes privileges, so two limits stand in for it. With `max_page_count` a statement
gets SQLITE_FULL. With RLIMIT_FSIZE the system refuses the commit's write, as a full disk does.
"""

import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import event

from ensue import App, DatabaseUnavailable, Event, Retry
from support import wait_until
from support.watching import reaches, sql

pytestmark = pytest.mark.only("sqlite")

LARGE = "x" * 100_000


class Scanned(Event):
    image: str


class Disk:
    def __init__(self, engine):
        self.app, self._engine, self._most_pages = App(engine), engine, 2**30
        event.listen(engine, "checkout", self._limit)

    def _limit(self, connection, *_):
        connection.execute(f"PRAGMA max_page_count = {self._most_pages}")

    def leave(self, pages):
        self._most_pages = sql(self._engine, "PRAGMA page_count")[0][0] + pages


@pytest.fixture
def disk(engine):
    disk = Disk(engine)
    with closing(disk.app):
        disk.app.migrate()
        disk.leave(5)
        disk.app.close()  # the limit is set as a connection opens
        yield disk


def is_sound(engine):
    return sql(engine, "PRAGMA integrity_check") == [("ok",)]


def test_producers_are_told_the_cause_and_the_cure(disk, engine):
    app = disk.app

    @app.task
    def keep(image: str) -> None: ...

    def in_a_transaction():
        with app.transaction():
            keep.enqueue("small")
            keep.enqueue(LARGE)

    first = keep.enqueue("small")
    for write in (
        lambda: keep.enqueue(LARGE),
        lambda: keep.enqueue_many([("small",), (LARGE,)]),
        lambda: app.publish(Scanned(image=LARGE)),
        in_a_transaction,
    ):
        with pytest.raises(DatabaseUnavailable, match=r"test\.db: .*disk is full\. Make room"):
            write()
    assert [job.id for job in app.jobs.list()] == [first.id]
    assert app.events.list() == []

    disk.leave(1000)
    app.close()
    in_a_transaction()
    assert app.drain() == 3
    assert is_sound(engine)


def test_a_transactional_job_uses_no_attempt(disk):
    app, starts = disk.app, []

    @app.task(transactional=True, retry=Retry(times=0))
    def scan() -> str:
        starts.append(1)
        disk.leave(1000)  # for the next transaction
        return LARGE

    job = scan.enqueue()
    with app.worker():
        done = app.jobs.wait(job.id, 60)
    assert (done.state, done.attempts, len(starts)) == ("succeeded", 1, 2)


LIMITED = """
    import itertools, resource, threading
    from ensue import App, DatabaseUnavailable, Retry
    from support.watching import Marks

    app, marks = App(), Marks(".")
    ROOMY = resource.getrlimit(resource.RLIMIT_FSIZE)

    def limit(size):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, ROOMY[1]))

    @app.task(retry=Retry(times=0))
    def note(n: int) -> int:
        marks.add("ran", n)
        return n

    @app.task(retry=Retry(times=0))
    def fill() -> None:
        limit(16_000)  # enough for the marks and the worker's output
        threading.Thread(target=lambda: (marks.wait("room"), limit(ROOMY[0]))).start()

    def in_a_transaction(n):
        with app.transaction():
            note.enqueue(n)

    def produce():
        app.migrate()
        limit(600_000)
        numbers = itertools.count()
        for write in (note.enqueue, in_a_transaction):
            try:
                for n in numbers:
                    write(n)
                    marks.add("acknowledged", n)
            except DatabaseUnavailable as error:
                print(error)
"""


def test_refused_commits_lose_nothing_that_was_acknowledged(project, marks, engine):
    name = project.write(LIMITED).__name__
    script = f"import {name}, os; {name}.produce(); os._exit(0)"  # with no orderly closing
    done = subprocess.run(
        [sys.executable, "-uc", script], cwd=project.directory, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("disk I/O error. Make room") == 2
    stored = sorted(job.args["n"] for job in project.app.jobs.list(limit=None))
    assert stored == marks["acknowledged"] != []
    assert is_sound(engine)


def test_a_worker_keeps_its_outcomes_and_goes_on_once_there_is_room(project, marks, engine):
    module, app = project.write(LIMITED), project.app
    jobs = module.note.enqueue_many([(n,) for n in range(20)])
    filling = module.fill.using(priority=1).enqueue()
    worker = project.worker("--concurrency", 1)
    wait_until(lambda: "disk I/O error. Make room" in worker.output())
    assert app.jobs.get(filling.id).state == "running"

    marks.add("room")
    jobs.append(module.note.enqueue(20))
    assert [reaches(app, job, "succeeded").result for job in jobs] == list(range(21))
    assert sorted(marks["ran"]) == list(range(21))
    assert reaches(app, filling, "succeeded").attempts == 1
    assert is_sound(engine)
