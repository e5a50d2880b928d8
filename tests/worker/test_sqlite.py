"""One SQLite file among many processes: its write lock, its log and its checkpoints."""

import sqlite3
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack, closing
from threading import Event, Thread

import pytest
from sqlalchemy import create_engine, text

import ensue
from ensue.storage.dialects import sqlite_turns, sqlite_wal
from ensue.storage.dialects.sqlite_turns import Turns
from ensue.storage.dialects.sqlite_wal import WAL_LIMIT, Checkpointer
from support import wait_until
from support.watching import sql

pytestmark = pytest.mark.only("sqlite")

BULK = "x" * 100_000

HEAD = """
import os, sys
from sqlalchemy import create_engine, text
from ensue import App, Retry, current_job
from support.watching import Marks

url, marks = os.environ["ENSUE_DATABASE_URL"], Marks(".")
app = App(url)

@app.task(transactional=True, retry=Retry(times=0))
def append(padding: str = "") -> None:
    tx = current_job().tx
    n = tx.scalar(text("SELECT COUNT(*) FROM ledger"))
    tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": n})
"""


def run_together(project, count, source):
    """Runs a script in that many processes, none of which may complain."""
    command = [sys.executable, "-W", "ignore", "-c", HEAD + textwrap.dedent(source)]
    with ExitStack() as stack:
        scripts = []
        for _ in range(count):
            script = subprocess.Popen(command, cwd=project.directory, stderr=subprocess.PIPE)
            scripts.append(stack.enter_context(script))
            stack.callback(script.kill)
        endings = [(script.communicate()[1].decode(), script.returncode) for script in scripts]
    assert endings == [("", 0)] * count


@pytest.fixture
def wal_size(tmp_path):
    return lambda: (tmp_path / "test.db-wal").stat().st_size


@pytest.mark.pitfall("lite-busy")
def test_eight_processes_that_read_then_write_see_no_lock_error(project, app, ledger):
    app.migrate()
    run_together(
        project,
        8,
        """
        marks.add("up")
        marks.wait("up", 8)
        with app.worker(concurrency=2):
            jobs = [append.enqueue() for _ in range(25)]
            for job in jobs:
                app.jobs.wait(job.id)
        """,
    )
    assert ledger() == list(range(200))


@pytest.mark.pitfall("lite-busy")
def test_back_to_back_transactional_handlers_do_not_shut_other_writers_out(app, url):
    started, outsider = [], ensue.App(url)  # it shares no turns, like another process

    @app.task(transactional=True)
    def slow() -> None:
        started.append(1)
        time.sleep(0.4)

    slow.enqueue_many([()] * 300)
    with app.worker(concurrency=2), closing(outsider):
        for n in range(2):
            started.clear()
            wait_until(lambda: started)
            outsider.task(lambda: None, name=f"task{n}").enqueue()
            assert len(started) < 35  # a gap is left after every five or so


@pytest.mark.pitfall("lite-wal-reset")
def test_no_commit_is_lost_while_processes_write_and_checkpoint(project, app, engine, wal_size):
    app.migrate()
    run_together(
        project,
        4,
        """
        from ensue.storage.dialects import sqlite_wal

        sqlite_wal.Checkpointer._size_if_due = lambda self: 1  # after every commit
        engine = create_engine(url, connect_args={"timeout": 60})
        marks.add("up")
        marks.wait("up", 4)
        for n in range(100):
            marks.add("committed", append.enqueue("x" * 20_000).id)
            with engine.begin() as tx:
                job = append.using(tx=tx).enqueue("x" * 20_000)
            marks.add("committed", job.id)
        """,
    )
    committed = sorted(map(int, (project.directory / "committed.marks").read_text().split()))
    assert len(committed) == 800
    assert [n for (n,) in sql(engine, "SELECT id FROM ensue_jobs ORDER BY id")] == committed
    assert sql(engine, "PRAGMA integrity_check") == [("ok",)]
    assert wal_size() < 800 * 20_000 / 2


@pytest.mark.pitfall("lite-wal-reset")
def test_nobody_can_commit_during_a_checkpoint(app, tmp_path, monkeypatch):
    refusals, connect = [], Checkpointer._connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(tmp_path / "test.db", timeout=0)) as rival:
                try:
                    rival.execute("BEGIN IMMEDIATE")
                    refusals.append(None)
                except sqlite3.OperationalError as error:
                    refusals.append(error.sqlite_errorname)

    def traced(self):
        connection = connect(self)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(Checkpointer, "_connect", traced)
    task = app.task(lambda padding: None, name="task")
    for _ in range(100):
        task.enqueue(BULK)
    assert set(refusals) == {"SQLITE_BUSY"}


@pytest.mark.pitfall("lite-wal-reset")
def test_automatic_checkpoints_are_off_on_every_connection_we_open_or_are_handed(app, url, engine):
    pragma = "PRAGMA wal_autocheckpoint"
    task = app.task(lambda: None, name="task")
    assert app._core.database.run(lambda tx: tx.value(pragma)) == 0
    with app.transaction() as tx:
        assert tx.scalar(text(pragma)) == 0
    with engine.begin() as tx:
        assert tx.scalar(text(pragma)) > 0
        task.using(tx=tx).enqueue()
        assert tx.scalar(text(pragma)) == 0
    borrower = ensue.App(create_engine(url))
    assert borrower._core.database.run(lambda tx: tx.value(pragma)) == 0
    borrower.close()


@pytest.mark.pitfall("lite-wal-size")
def test_the_log_is_checkpointed_when_only_callers_connections_write(app, engine, wal_size):
    task = app.task(lambda padding: None, name="task")
    app.migrate()
    with engine.begin() as tx:
        task.using(tx=tx).enqueue_many([(BULK,)] * 100)
        assert wal_size() > WAL_LIMIT

    def write_and_look():
        with engine.begin() as tx:
            task.using(tx=tx).enqueue("")
        return wal_size() <= WAL_LIMIT

    wait_until(write_and_look)


@pytest.mark.pitfall("lite-wal-size")
@pytest.mark.parametrize("calls_per_app", [200, 1])
def test_the_log_stays_bounded_though_readers_always_overlap(
    app, url, tmp_path, wal_size, calls_per_app
):
    done, sizes = Event(), []
    app.migrate()

    def read_in_relays():
        with ExitStack() as stack:
            readers = [
                stack.enter_context(closing(sqlite3.connect(tmp_path / "test.db"))) for _ in "ab"
            ]
            while not done.wait(0.01):
                readers[0].execute("BEGIN")
                readers[0].execute("SELECT COUNT(*) FROM ensue_workers").fetchall()
                readers[1].rollback()
                readers.reverse()

    reader = Thread(target=read_in_relays)
    reader.start()
    try:
        for _ in range(200 // calls_per_app):
            with closing(ensue.App(url)) as writer:
                task = writer.task(lambda padding: None, name="task")
                for _ in range(calls_per_app):
                    task.enqueue_many([(BULK,)] * 5)
                    sizes.append(wal_size())
    finally:
        done.set()
        reader.join()
    assert max(sizes) < 8 * WAL_LIMIT  # of 100 MB written


def test_a_commit_stands_though_no_file_can_be_opened_to_checkpoint_it(project, app):
    run_together(
        project,
        1,
        """
        import resource
        later = append.using(delay=600)
        later.enqueue_many([("x" * 100_000,)] * 60)
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
        for _ in range(3):
            later.enqueue_many([("x" * 100_000,)] * 60)
        os._exit(0)
        """,
    )
    assert app.jobs.count() == 240


def test_large_commits_wait_for_no_reader_when_there_is_none(app, wal_size, monkeypatch):
    waits, task = [], app.task(lambda padding: None, name="task")
    monkeypatch.setattr(sqlite_wal, "sleep", waits.append)
    monkeypatch.setattr(sqlite_wal, "_LOOK_INTERVAL", 0)
    for _ in range(4):
        task.enqueue_many([(BULK,)] * 100)
        assert 2 * WAL_LIMIT < wal_size() < 3 * WAL_LIMIT  # each has the log to itself
    assert waits == []


def test_a_long_reader_is_waited_for_once_and_not_by_every_new_app(
    app, url, tmp_path, wal_size, monkeypatch
):
    def write_from_a_new_app(count):
        with closing(ensue.App(url)) as writer:
            writer.task(lambda padding: None, name="task").enqueue_many([(BULK,)] * count)

    waits = []
    app.migrate()
    with closing(sqlite3.connect(tmp_path / "test.db")) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT COUNT(*) FROM ensue_jobs").fetchall()
        write_from_a_new_app(100)
        assert wal_size() > 2 * WAL_LIMIT
        monkeypatch.setattr(sqlite_wal, "sleep", waits.append)
        write_from_a_new_app(1)
        assert not waits
    write_from_a_new_app(1)
    write_from_a_new_app(1)
    assert wal_size() <= WAL_LIMIT
    assert app.jobs.count() == 103


@pytest.mark.pitfall("lite-fork")
@pytest.mark.parametrize(
    "parent",
    ["", "with engine.begin() as tx: later.using(tx=tx).enqueue()"],
    ids=["ours", "callers"],
)
def test_a_forked_child_keeps_its_commits_when_its_parent_leaves(project, app, engine, parent):
    run_together(
        project,
        1,
        f"""
        later = append.using(delay=600)
        with app.transaction():
            later.enqueue()
        engine = create_engine(url)
        {parent}
        if os.fork() == 0:
            later.enqueue()
            marks.add("child has written")
            marks.wait("parent has closed")
            for _ in range(20):
                later.enqueue()
            os._exit(0)
        marks.wait("child has written")
        later.enqueue()
        engine.dispose()
        app.close()
        marks.add("parent has closed")
        assert os.wait()[1] == 0
        """,
    )
    assert app.jobs.count() == 23 + bool(parent)
    assert sql(engine, "PRAGMA integrity_check") == [("ok",)]


def test_turns_go_to_whoever_has_waited_longest(backend):
    turns, order, threads = Turns(), [], []

    def write(n):
        turns.take()
        order.append(n)
        turns.end()

    turns.take()
    for n in range(5):
        threads.append(Thread(target=write, args=(n,)))
        threads[-1].start()
        wait_until(lambda: len(turns._waiting) == len(threads))
    turns.end()
    write("again")
    assert order == [0, 1, 2, 3, 4, "again"]


def test_after_a_long_turn_a_thread_lets_later_ones_go_first(backend, monkeypatch):
    turns, order, clock = Turns(), [], [time.perf_counter()]
    monkeypatch.setattr(sqlite_turns, "perf_counter", lambda: clock[0])
    had_long_turn, all_taken = Event(), Event()

    def write(name):
        turns.take()
        order.append(name)
        turns.end()

    def work():
        turns.take()
        clock[0] += 1
        turns.end()
        had_long_turn.set()
        all_taken.wait()
        write("rested")

    threads = [Thread(target=work)]
    threads[0].start()
    had_long_turn.wait()
    turns.take()
    all_taken.set()
    for name in ("during its rest", "after its rest"):
        wait_until(lambda: len(turns._waiting) == len(threads))
        clock[0] += 0.03
        threads.append(Thread(target=write, args=(name,)))
        threads[-1].start()
        wait_until(lambda: len(turns._waiting) == len(threads))
    turns.end()
    for thread in threads:
        thread.join()
    assert order == ["during its rest", "rested", "after its rest"]


def test_giving_up_on_a_turn_leaves_the_queue_working(backend, monkeypatch):
    monkeypatch.setattr(sqlite_turns, "BUSY_TIMEOUT", 0.01)
    turns = Turns()
    turns.take()
    with pytest.raises(ensue.DatabaseUnavailable, match="Keep transactions"):
        turns.take()
    turns.end()
    turns.take()
