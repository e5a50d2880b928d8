"""What workers report: counts of attempts, and the state of their chores."""

from functools import partial

import pytest
from sqlalchemy import text

from ensue import Retry, Snooze
from ensue.doctor import diagnose
from ensue.jobs import tallies
from ensue.jobs.core import Chore
from ensue.worker.report import Report


def counts(app, **options):
    found = app._database.run(partial(tallies.by_name, **options))
    return {name: (each.succeeded, each.failed) for name, each in found.items()}


def totals(app):
    return app._database.run(lambda tx: tallies.series(tx, 1, 2**62))


def advance(app, seconds):
    app._database.pool.dialect.advance_clock(seconds * 1_000_000)


@pytest.fixture
def work(app):
    @app.task(retry=Retry(times=0), name="work")
    def work(outcome: str) -> None:
        if outcome != "fine":
            raise Snooze(10**6) if outcome == "later" else ValueError(outcome)

    return work


def test_every_attempt_is_counted_once(app, work):
    for _ in range(2):
        work.enqueue_many([("fine",)] * 300 + [("bad",)] * 7 + [("later",)])
        app.drain(concurrency=4)

    assert counts(app) == counts(app, ever=True) == {"work": (600, 14)}
    assert [(each.succeeded, each.failed) for each in totals(app).values()] == [(600, 14)]


def test_waiting_counts_from_when_a_job_is_due(app, work):
    work.using(delay=1000).enqueue("fine")
    advance(app, 1100)
    app.drain()

    (total,) = totals(app).values()
    assert 100_000 <= total.mean_wait == total.longest < 1_000_000


def test_old_counts_are_pruned_but_for_all_time(app, work):
    work.enqueue("fine")
    app.drain()
    advance(app, 7200)
    app.clean()
    assert (counts(app), len(totals(app))) == ({}, 1)

    advance(app, 86_400)
    app.clean()
    assert (totals(app), counts(app, ever=True)) == ({}, {"work": (1, 0)})


def test_a_failing_chore_is_named_until_it_recovers(app):
    def sweep(tx):
        raise OSError("no broom")

    app._core.chores.append(Chore("sweep", "SELECT 0", sweep))
    app.drain()
    (finding,) = (each for each in diagnose(app) if each.check == "chores")
    assert finding.message == "The sweep chore is failing: OSError: no broom"

    app._core.chores[-1] = Chore("sweep", "SELECT 0 FROM ensue_pauses", sweep)
    app.drain()
    assert "chores" not in {each.check for each in diagnose(app)}


@pytest.mark.only("postgresql", "mysql")
def test_a_stalled_worker_holds_up_no_other(app, engine):
    app.drain()
    report = Report(app._database, soon=True)
    report.chores["route"] = "broken"
    with engine.begin() as stalled:
        stalled.execute(text("UPDATE ensue_chores SET done_at = 1"))
        report.send()
    assert report.chores == {"route": "broken"}

    report.send()
    assert "chores" in {each.check for each in diagnose(app)}
