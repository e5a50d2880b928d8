"""Retention, and removing subscriptions."""

from contextlib import closing

import pytest

from ensue import App, Event, NotFound, Permanent, Rate, Retention, current_job, retention
from ensue.testing import isolated
from support import wait_until
from support.watching import sql

DAY = 86_400


class Opened(Event):
    pass


class Closed(Event):
    pass


def work(fail: bool) -> None:
    current_job().log("working")
    if fail:
        raise Permanent


def test_by_default_only_dead_letters_and_events_outlive_a_month(t, engine):
    task = t.app.task(work, rate=Rate(9))
    t.app.jobs.cancel(task.enqueue(False).id)
    task.enqueue_batch([(False,)])
    dead = task.enqueue(True)
    t.drain(raise_errors=False)
    t.advance(29 * DAY)
    assert t.app.clean() == retention.Cleaned()
    t.advance(2 * DAY)
    assert t.app.clean() == retention.Cleaned(succeeded=1, cancelled=1)
    assert [job.id for job in t.jobs()] == [dead.id] and len(t.events()) == 1
    assert {job_id for (job_id,) in sql(engine, "SELECT job_id FROM ensue_logs")} == {dead.id}
    assert not sql(engine, "SELECT 1 FROM ensue_batches UNION SELECT 1 FROM ensue_rates")


@pytest.mark.pitfall("prune-lag")
def test_workers_repeat_small_batches_until_they_have_caught_up(url, engine, monkeypatch):
    monkeypatch.setattr(retention, "_BATCH", 7)
    with closing(App(url, retention=Retention(succeeded=0, cancelled=0, dead=0, events=0))) as app:
        task = app.task(work)
        task.using(serial="k").enqueue_many([(True,)] * 2)
        task.enqueue_many([(n % 5 == 0,) for n in range(200)])
        app.jobs.cancel(task.enqueue(False).id)
        left = " UNION ".join(
            f"SELECT 1 FROM ensue_{t}" for t in ("jobs", "history", "logs", "events")
        )
        with app.worker(), app.worker():
            wait_until(lambda: not sql(engine, left))


def test_an_old_event_stays_while_a_job_needs_it(url):
    app = App(url, retention=Retention(events=DAY))
    app.subscriber(name="watch", on=Opened)(lambda event: work(True))
    with isolated(app, url) as t:
        app.publish_many([Opened(), Closed()])
        t.drain(raise_errors=False)
        t.advance(2 * DAY)
        app.publish(Closed())
        t.drain()
        app.clean()
        assert t.events() == [Opened(), Closed()]
        app.jobs.cancel_all(state="dead")
        assert app.clean().events == 1


def test_removing_a_subscription_cancels_its_waiting_jobs(app, url):
    with closing(App(url)) as old:
        old.subscriber(name="watch", on=Opened | Closed)(lambda event: None)
        old.migrate()

    def waiting_after_publishing():
        app.publish_many([Opened(), Closed()])
        app.drain()
        return app.jobs.count(state="ready")

    assert waiting_after_publishing() == 2
    with pytest.raises(NotFound, match="takes Closed, Opened"):
        app.subscriptions.remove("watch", event="Other")
    assert app.subscriptions.remove("watch", event="Closed") == 1
    assert waiting_after_publishing() == 2
    assert app.subscriptions.remove(" watch ") == 2
    assert waiting_after_publishing() == 0
    assert app.subscriptions.list() == []
    with pytest.raises(NotFound, match="no subscription"):
        app.subscriptions.remove("watch")
