"""Batches, and their callback."""

import asyncio

import pytest

from ensue import Batch, ConfigurationError, Permanent, Retry, current_job


@pytest.fixture
def reports():
    return []


@pytest.fixture
def report(app, reports):
    @app.task(name="report", concurrency=1)
    def report(batch: Batch) -> None:
        reports.append((batch.total, batch.succeeded, batch.dead, batch.cancelled))

    return report


@pytest.fixture
def member(app):
    @app.task(name="member", retry=Retry(times=1, delay=60))
    def member(word: str) -> None:
        if word != "fine" and current_job().attempt == 1:
            raise Permanent if word == "fatal" else OSError

    return member


def test_an_empty_batch_reports_at_once(app, member, report, reports):
    assert asyncio.run(member.aenqueue_batch([], then=report)).finished_at
    app.drain()
    assert reports == [(0, 0, 0, 0)]


def test_it_reports_once_when_all_are_final(t, member, report, reports):
    jobs = t.app.jobs
    batch = member.enqueue_batch([("fine",), ("fatal",), ("flaky",), ("fine",)], then=report)
    jobs.cancel(jobs.list(batch_id=batch.id)[0].id)
    t.drain(raise_errors=False)
    assert (reports, jobs.batch(batch.id).pending) == ([], 1)
    t.advance(60)
    t.drain()
    assert reports == [(4, 2, 1, 1)]
    assert jobs.retry_all(state=["dead", "cancelled"]) == 2
    t.drain()
    assert (len(reports), jobs.batch(batch.id).succeeded) == (1, 4)


def test_a_member_that_is_retried_in_time_is_waited_for(t, member, report, reports):
    member.enqueue_batch([("fatal",), ("flaky",)], then=report)
    t.drain(raise_errors=False)
    t.app.jobs.retry_all()
    t.app.jobs.delete_all(state="scheduled")
    t.drain()
    assert reports == [(2, 1, 0, 1)]


def test_duplicates_count_as_cancelled(app, member, report, reports):
    member.using(unique=True).enqueue_batch([("fine",)] * 3, then=report)
    app.drain()
    assert reports == [(3, 1, 0, 2)]


@pytest.mark.parametrize("size", [0, 2])
def test_a_batch_exists_only_if_its_transaction_commits(app, engine, member, report, reports, size):
    app.migrate()
    with engine.connect() as tx:
        for end in (tx.rollback, tx.commit):
            member.using(tx=tx).enqueue_batch([("fine",)] * size, then=report)
            end()
    app.drain()
    assert reports == [(size, size, 0, 0)]


def test_transactional_members_finishing_together_report_once(app, report, reports):
    task = app.task(name="task", transactional=True, serial_by="n")(lambda n: None)
    task.enqueue_batch([(n % 4,) for n in range(20)], then=report)
    app.drain(concurrency=4)
    assert reports == [(20, 20, 0, 0)]


@pytest.mark.only("sqlite")
def test_a_bad_callback_is_refused(app, member, report):
    for then in (print, report.using(delay=1)):
        with pytest.raises(ConfigurationError, match="then="):
            member.enqueue_batch([("fine",)], then=then)
    assert app.jobs.count() == 0
