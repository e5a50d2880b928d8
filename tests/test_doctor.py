"""`ensue.doctor`."""

from contextlib import closing

import pytest
from sqlalchemy import text

from ensue import App, ConfigurationError, Event, Permanent, Rate
from ensue.doctor import CHECKS, diagnose
from ensue.doctor.server import checkpoints_safely


class Checked(Event): ...


def found(app, check, **options):
    """One check's findings, as lines."""
    findings = diagnose(app, skip=CHECKS.keys() - {check}, **options)
    return [f"{each.level}: {each.message} {each.cure}" for each in findings]


@pytest.fixture
def work(app):
    @app.task
    def work(fail: bool = False):
        if fail:
            raise Permanent("no")

    return work


def test_a_healthy_system_has_nothing_to_report(app, work):
    work.using(delay=86_400, serial="alone").enqueue()
    with app.worker():
        app.jobs.wait(work.enqueue().id, 30)
        findings = diagnose(app, skip=["durability", "vacuum"])  # the server is shared
    assert [each for each in findings if each.level != "note"] == []


def test_work_that_waits_with_no_worker_becomes_overdue(app, work):
    work.enqueue()
    work.using(delay=60).enqueue()
    app.publish_many([Checked(), Checked()])
    assert "No worker is running" in found(app, "workers")[0]
    assert found(app, "overdue") == found(app, "events") == []

    app._core.database.pool.dialect.advance_clock(3600 * 10**6)
    ready, scheduled = found(app, "overdue")
    assert ready.startswith("error: Jobs of work in queue default are overdue by 1:0")
    assert "no worker has made ready" in scheduled
    assert "behind by 2 events" in found(app, "events")[0]
    assert found(app, "overdue", patience=7200) == []


def test_jobs_that_a_rate_holds_are_not_overdue(app):
    slow = app.task(lambda: None, name="slow", rate=Rate(1, per=7200))
    slow.enqueue_many([(), ()])
    app.drain(max_jobs=1)
    app._core.database.pool.dialect.advance_clock(3600 * 10**6)
    (held,) = found(app, "overdue")
    assert held.startswith("note: Jobs of slow in queue default have waited 1:0")
    app._core.database.pool.dialect.advance_clock(7200 * 10**6)
    assert found(app, "overdue")[0].startswith("error: Jobs of slow")


def test_a_running_job_whose_worker_is_gone_is_reported(app, engine, work):
    work.enqueue()
    assert found(app, "orphans") == []
    with engine.begin() as connection:
        connection.execute(text("UPDATE ensue_jobs SET state = 'running', worker_id = 7"))
    assert "1 running job whose worker is silent or gone" in found(app, "orphans")[0]


def test_what_nobody_handles_is_named(app, url, work):
    with closing(App(url)) as old:

        @old.task
        def retired(): ...

        @old.subscriber
        def audit(event: Checked): ...

        retired.using(delay=3600).enqueue()
        work.using(queue="far away").enqueue()
        with app.worker(queues="default"):
            queue, name = found(app, "names")
            assert "ensue worker --queue 'far away'" in queue
            assert name.startswith("warning: Jobs named retired are waiting")
            assert "subscriptions remove audit" in found(app, "subscriptions")[0]
            assert "This app has retired, but no running worker" in found(old, "names")[1]
        with old.worker():
            assert found(app, "subscriptions") == []


@pytest.mark.only("sqlite")
def test_an_action_that_this_app_has_a_callback_for_is_known(app, work):
    app.actions.enqueue_async("send_digest")
    assert "no worker knows that name" in found(app, "names")[0]
    app.hooks.add_action("send_digest", lambda: None)
    assert found(app, "names") == []


@pytest.mark.pitfall("key-block")
def test_dead_letters_and_the_holders_of_blocked_keys_are_named(app, work):
    dead = work.using(serial="a").enqueue(True)
    distant = work.using(serial="b", delay=86_400).enqueue()
    work.using(serial="nobody waits").enqueue(True)
    work.using(serial="soon", delay=600).enqueue()
    for key in ("a", "b", "soon"):
        work.using(serial=key).enqueue()
    app.drain()

    assert "2 dead letters, of work" in found(app, "dead")[0]
    first, second = found(app, "keys")
    assert f"key 'a' are blocked by job {dead.id} (work), which is dead" in first
    assert f"key 'b' are blocked by job {distant.id} (work), which is not due" in second


@pytest.mark.only("sqlite")
def test_findings_and_counts_are_capped(app, work):
    for queue in range(25):
        work.using(queue=str(queue)).enqueue()
    app.publish_many([Checked()] * 10_001)
    assert "There are 5 more" in found(app, "overdue", patience=0)[20]
    assert "over 10,000 events" in found(app, "events", patience=0)[0]
    with pytest.raises(ConfigurationError, match="no check 'wrokers'"):
        diagnose(app, skip="wrokers")


@pytest.mark.pitfall("pg-bloat")
@pytest.mark.only("postgresql")
def test_the_session_that_holds_back_vacuum_is_named(app, engine):
    app.migrate()
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as blocker:
        pid = blocker.scalar(text("SELECT pg_backend_pid() WHERE 'hunter2' <> ''"))
        (ours,) = [line for line in found(app, "vacuum", patience=0) if f"backend {pid} " in line]
        assert "idle in transaction" in ours
        assert "hunter2" not in ours
        assert not any(f"backend {pid} " in line for line in found(app, "vacuum"))
        blocker.rollback()
        assert not any(f"backend {pid} " in line for line in found(app, "vacuum", patience=0))


@pytest.mark.only("postgresql")
@pytest.mark.unpooled
def test_postgresql_that_does_not_wait_for_commits(url, monkeypatch):
    for setting in ("on", "off"):
        monkeypatch.setenv("PGOPTIONS", f"-c synchronous_commit={setting}")
        with closing(App(url)) as app:
            assert ("synchronous_commit" in str(found(app, "durability"))) == (setting == "off")


@pytest.mark.only("mysql")
def test_mysql_that_does_not_flush_commits(private_server, app, engine):
    assert found(app, "durability") == []
    with engine.connect() as connection:
        connection.execute(text("SET GLOBAL innodb_flush_log_at_trx_commit = 2"))
    assert "Set innodb_flush_log_at_trx_commit = 1" in found(app, "durability")[0]


@pytest.mark.only("sqlite")
def test_sqlites_version_is_judged(app, engine):
    with engine.connect() as connection:
        version = connection.scalar(text("SELECT sqlite_version()"))
    (note,) = found(app, "sqlite")
    assert version in note
    assert ("wal_autocheckpoint = 0" in note) != checkpoints_safely(version)
    assert all(map(checkpoints_safely, ["3.44.6", "3.50.7", "3.51.3", "3.52.0"]))
    assert not any(map(checkpoints_safely, ["3.40.1", "3.44.5", "3.45.9", "3.50.6", "3.51.2"]))
