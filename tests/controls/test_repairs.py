"""What a job keeps when it is renamed or restored."""

from contextlib import closing

from ensue import App, Event, Permanent, current_job
from ensue.testing import isolated
from support.watching import sql


class Uploaded(Event):
    body: str


def test_the_idempotency_key_survives_a_rename_and_is_new_in_a_new_database(app, url):
    keys = []

    def pay() -> None:
        keys.append(current_job().idempotency_key)
        raise Permanent

    with closing(App(url)) as old:
        job = old.task(pay, name="old").enqueue()
        old.drain()
    renamed = app.task(pay, name="new", aliases=["old"])
    app.jobs.cancel(job.id)
    app.jobs.retry(job.id)
    app.drain()
    with isolated(app):
        assert renamed.enqueue().id == job.id
        app.drain()
    assert keys[0] == keys[1] != keys[2]


def test_a_restored_delivery_keeps_its_size(app, engine):
    app.subscriber(name="scan", on=Uploaded)(lambda event: None)
    app.publish(Uploaded(body="x" * 1000))
    app.drain(queues="none")
    before = sql(engine, "SELECT size FROM ensue_jobs")
    assert app.jobs.cancel_all() == app.jobs.retry_all(state="cancelled") == 1
    assert sql(engine, "SELECT size FROM ensue_jobs") == before > [(1000,)]
