"""A projection follows the events in order, exactly once."""

import asyncio

import pytest

from ensue import ConfigurationError, Event, InvalidState, Projection, Retry, handles
from ensue.doctor import CHECKS, diagnose
from ensue.projections import projection
from ensue.storage.joined import Ambient
from support.waiting import wait_until


def standing(app, name="ledger"):
    found = app.projections.get(name)
    return found.status, found.position, found.lag


def test_lag_falls_as_it_reads_and_wait_sees_that(books):
    app = books.app
    books.publish(1, 2)
    app.publish(books.Other())
    app.publish(books.Counted(n=3, filler="x" * 10_000))
    assert standing(app) == ("behind", 0, 4)
    with pytest.raises(TimeoutError, match="4 behind"):
        app.projections.wait("ledger", timeout=0)
    with app.transaction(), pytest.raises(InvalidState, match="open transaction"):
        app.projections.wait("ledger")

    with app.worker():
        app.projections.wait(books.ledger, timeout=30)
        assert (books.rows(), books.rows(column="place")) == ([1, 2, 3], [1, 2, 4])
        books.publish(4)
        asyncio.run(app.projections.await_(books.Book, timeout=30))
        assert books.rows() == [1, 2, 3, 4]
    assert standing(app) == ("current", 5, 0)


def test_a_run_that_is_out_of_time_has_not_read_far_ahead(books, monkeypatch):
    app, rows, read = books.app, Ambient.rows, []

    def counted(tx, sql, **params):
        found = rows(tx, sql, **params)
        read.append(len(found))
        return found

    app.publish_many([books.Other()] * 500)
    books.publish(1)
    app.drain()
    assert books.rows() == [1]
    monkeypatch.setattr(projection, "_SECONDS_PER_TRANSACTION", 0)
    monkeypatch.setattr(Ambient, "rows", counted)
    projector = app._core.handlers["ledger"]
    with app._database.transaction() as tx:
        projector.rewind(tx)
        assert projector.advance(tx) == 1
    assert max(read) == 50


def test_several_workers_and_kill_9_leave_each_event_applied_once(project, books):
    traps = [project.directory / f"kill-{n}" for n in (35, 150)]
    for trap in traps:
        trap.touch()
    books.app.migrate()
    worker = project.worker("--processes", 2, "--lease", 2)
    wait_until(lambda: books.app.status().workers)
    for start in range(0, 200, 10):
        books.publish(*range(start, start + 10))
    books.app.projections.wait("ledger", timeout=90)
    worker.kill()

    assert not any(trap.exists() for trap in traps)
    assert books.rows() == books.rows(column="seq") == list(range(200))


def test_one_that_fails_stops_alone_says_where_and_resumes(project, books):
    app, fault = books.app, project.directory / "fail-3"
    app.projection(books.Book("twin"), name="twin")
    fault.touch()
    ids = books.publish(1, 2, 3, 4)
    app.drain()

    stopped = app.projections.get("ledger")
    assert (stopped.status, stopped.position) == ("stopped", 2)
    assert f"(at position 3: Counted, event {ids[2]})" in stopped.error
    assert (books.rows(), books.rows("twin")) == ([1, 2], [1, 2, 3, 4])
    with pytest.raises(InvalidState, match="out of balance"):
        app.projections.wait("ledger")
    (finding,) = diagnose(app, skip=CHECKS.keys() - {"projections"})
    assert (finding.level, finding.cure[-31:]) == ("error", "ensue projections resume ledger")

    fault.unlink()
    app.projections.resume("ledger")
    app.drain()
    assert (books.rows(), standing(app)[0]) == ([1, 2, 3, 4], "current")
    assert diagnose(app, skip=CHECKS.keys() - {"projections"}) == []


def test_a_database_error_keeps_the_events_before_it(books, engine):
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE UNIQUE INDEX once ON ledger (n)")
    books.publish(1, 2, 2, 3)
    books.app.drain()
    assert (books.rows(), standing(books.app)[:2]) == ([1, 2], ("stopped", 2))


@pytest.mark.pitfall("pg-commit-order")
@pytest.mark.only("postgresql", "mysql")
def test_an_event_that_commits_late_is_not_skipped(books, engine):
    books.app.migrate()
    with engine.begin() as slow:
        (early_id,) = books.publish(1, tx=slow)
        assert books.publish(2)[0] > early_id
        books.app.drain()
        assert books.rows() == [2]
    books.app.drain()
    assert (books.rows(), books.rows(column="place")) == ([2, 1], [1, 2])


@pytest.mark.pitfall("pg-dead-gap")
@pytest.mark.only("postgresql", "mysql")
def test_a_rolled_back_event_leaves_no_hole_to_wait_at(deploy, books, engine):
    books.publish(1)
    with engine.connect() as idle:
        idle.exec_driver_sql("INSERT INTO twin VALUES (0, 0, 0)")
        with engine.connect() as doomed:
            books.publish(2, tx=doomed)
        books.publish(3)
        books.app.drain()
        restarted = deploy()
        restarted.publish(4)
        restarted.app.drain()
        assert (books.rows(), books.rows(column="place")) == ([1, 3, 4], [1, 2, 3])


def test_retention_deletes_only_what_every_projection_has_read(project, deploy):
    books = deploy("events=0")
    (project.directory / "fail-3").touch()
    books.publish(1, 2, 3, 4)
    books.app.drain()
    books.app.clean()
    assert [e.data["n"] for e in books.app.events.list(type="Counted")] == [4, 3]

    (project.directory / "fail-3").unlink()
    with pytest.raises(InvalidState, match="deleted 2 of the events"):
        books.app.projections.rebuild("ledger")
    assert books.rows() == [1, 2]
    books.app.projections.rebuild("ledger", partial=True)
    assert books.rows() == [3, 4]


class Ticked(Event): ...


@pytest.mark.only("sqlite")
def test_tx_and_envelope_may_come_in_any_order_or_by_keyword(app):
    seen = []

    def plain(self, event: Ticked, db):
        seen.append((db.in_transaction(), 1))

    def keyword(self, event: Ticked, *, tx):
        seen.append((tx.in_transaction(), 1))

    def swapped(self, event: Ticked, envelope, db):
        seen.append((db.in_transaction(), envelope.position))

    def renamed(self, event: Ticked, about, tx):
        seen.append((tx.in_transaction(), about.position))

    def without_tx(self, event: Ticked, envelope): ...

    def register(method):
        app.projection(type(method.__name__, (Projection,), {"on": handles(method)}))

    for method in (plain, keyword, swapped, renamed):
        register(method)
    with pytest.raises(ConfigurationError, match="event, tx"):
        register(without_tx)
    app.publish(Ticked())
    app.drain()
    assert seen == [(True, 1)] * 4


@pytest.mark.only("sqlite")
def test_an_event_from_newer_code_waits_for_a_newer_worker(app, engine):
    @app.projection(retry=Retry(times=0))
    class Old(Projection):
        @handles
        def ticked(self, event: Ticked, tx): ...

    app.publish(Ticked())
    with engine.begin() as connection:
        connection.exec_driver_sql("UPDATE ensue_events SET revision = 2")
    app.drain()
    assert standing(app, Old) == ("behind", 0, 1)
    assert [(job.state, job.attempts) for job in app.jobs.list()] == [("scheduled", 0)]


@pytest.mark.only("sqlite")
def test_messages_that_it_would_drop_are_refused(app):
    class Seen(Event): ...

    class Yields(Projection):
        @handles
        def seen(self, event: Seen, tx):
            yield event

    class Returns(Projection):
        @handles
        def seen(self, event: Seen, tx) -> Seen:
            return event

    with pytest.raises(ConfigurationError, match="never run"):
        app.projection(Yields)
    app.projection(Returns, retry=Retry(times=0))
    app.publish(Seen())
    app.drain()
    assert "from a subscriber" in app.projections.get(Returns).error


def test_a_commit_of_its_own_is_named_as_the_fault(app):
    class Skipped(Event): ...

    class Seen(Event): ...

    @app.projection(retry=Retry(times=0))
    class Commits(Projection):
        @handles
        def seen(self, event: Seen, tx):
            tx.commit()

    app.publish_many([Skipped(), Seen()])
    app.drain()
    assert "Remove the commit() call" in app.projections.get(Commits).error
