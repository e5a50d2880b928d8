"""Outcomes that the database refuses, or whose commit is never confirmed."""

import itertools
from collections import Counter

import pytest
from sqlalchemy import text

import ensue
from ensue import Retry
from support import wait_until
from support.proxy import proxied
from support.watching import log_kinds, sql

AWKWARD = {
    "huge": lambda: "x" * 17 * 2**20,
    "nul": lambda: "a\0b",
    "surrogate": lambda: "\ud800",
    "object": object,
}


class Done(ensue.Event):
    n: int


@pytest.mark.pitfall("pg-nul")
def test_awkward_results_errors_and_log_lines_do_not_sink_their_batch(app):
    @app.task(retry=Retry(times=0))
    def awkward(how: str, what: str):
        value = AWKWARD[what]() if what else "fine"
        if how == "raise":
            raise ValueError(value)
        if how == "log":
            return ensue.current_job().log(value)
        return value

    cases = list(itertools.product(["return", "raise", "log"], AWKWARD))
    jobs = awkward.enqueue_many([("return", "")] * 100 + cases + [("return", "")] * 100)
    assert app.drain(concurrency=4) == len(jobs)
    found = {case: app.jobs.get(job.id) for case, job in zip(cases, jobs[100:], strict=False)}
    succeeded = {case for case, job in found.items() if job.state == "succeeded"}
    assert succeeded == {("return", "nul"), *(("log", what) for what in AWKWARD)}
    assert found["return", "nul"].result == "a\0b"
    assert app.jobs.count(state="succeeded") == 200 + len(succeeded)
    assert app.jobs.count(state="dead") == len(cases) - len(succeeded)


def test_an_outcome_that_the_database_refuses_sinks_only_itself(app, engine, backend):
    @app.task
    def echo(n: int) -> int:
        return n

    jobs = echo.enqueue_many([(n,) for n in range(200)])
    refusal = "ALTER TABLE ensue_history ADD CONSTRAINT unlucky CHECK (result <> '113')"
    if backend == "sqlite":
        refusal = """CREATE TRIGGER unlucky BEFORE INSERT ON ensue_history WHEN NEW.result = '113'
            BEGIN SELECT RAISE(ABORT, 'unlucky'); END"""
    sql(engine, refusal)
    assert app.drain() == 200
    assert app.jobs.count(state="succeeded") == 199
    job = app.jobs.get(jobs[113].id)
    assert job.state == "dead"
    assert "refused this job's outcome" in job.error


@pytest.fixture
def proxy(url):
    with proxied(url) as proxy:
        yield proxy


@pytest.fixture
def remote(proxy):
    """An app that reaches the database through the proxy."""
    app = ensue.App(proxy.url)
    yield app
    app.close()


def lose_one_reply_when(proxy, condition):
    proxy.lose_reply = lambda: not proxy.lost and condition()


@pytest.mark.only("postgresql", "mysql")
def test_jobs_whose_claim_was_never_confirmed_are_given_back_and_run_once(app, proxy, remote):
    seen = []
    jobs = remote.task(lambda n: seen.append(n), name="task").enqueue_many([(1,), (2,)])
    lose_one_reply_when(proxy, lambda: app.jobs.count(state="running"))
    assert remote.drain(concurrency=2) == 2
    assert (proxy.lost, sorted(seen)) == (1, [1, 2])
    assert log_kinds(app, jobs[0]) == ["created", "started", "completed"]


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("transactional", [False, True])
def test_a_success_that_was_never_confirmed_is_stored_once(
    app, proxy, remote, ledger, transactional
):
    seen = []

    @remote.task(transactional=transactional, retry=Retry(delay=0))
    def work() -> Done:
        seen.append(1)
        if transactional:
            ensue.current_job().tx.execute(text("INSERT INTO ledger VALUES (1)"))
        return Done(n=1)

    job = work.enqueue()
    lose_one_reply_when(proxy, lambda: app.jobs.count(state="succeeded"))
    with remote.worker():
        wait_until(lambda: proxy.lost)
    assert seen == [1]
    assert app.events.count(type=Done) == 1
    assert ledger() == [1] * transactional
    assert log_kinds(app, job) == ["created", "started", "completed"]


@pytest.mark.only("postgresql", "mysql")
def test_a_failure_that_was_never_confirmed_is_counted_once(app, proxy, remote):
    job = remote.task(lambda: 1 / 0, name="task", retry=Retry(times=0)).enqueue()
    lose_one_reply_when(proxy, lambda: app.jobs.count(state="dead"))
    remote.drain()
    assert (proxy.lost, app.jobs.get(job.id).attempts) == (1, 1)
    assert log_kinds(app, job) == ["created", "started", "failed", "dead"]
    assert app.events.count(type=ensue.JobDied) == 1


@pytest.mark.only("postgresql", "mysql")
def test_every_job_and_delivery_happens_once_though_replies_keep_being_lost(app, proxy, remote):
    seen = Counter()

    @remote.task
    def work(n: int) -> Done:
        seen["task", n] += 1
        return Done(n=n)

    @remote.subscriber
    def react(event: Done) -> None:
        seen["subscriber", event.n] += 1

    work.enqueue_many([(n,) for n in range(100)])
    commits = itertools.count(1)
    with remote.worker():
        proxy.lose_reply = lambda: proxy.lost < 8 and next(commits) % 3 == 0
        wait_until(lambda: app.jobs.count(state="succeeded") >= 200 and proxy.lost == 8)
    assert len(seen) == app.jobs.count() == 200
    assert set(seen.values()) == {1}
