"""Pausing a queue for every worker."""

import pytest

from ensue import App, ConfigurationError
from ensue.doctor import diagnose
from ensue.worker.single import run_one
from support.waiting import wait_until


@pytest.fixture
def note(app):
    return app.task(lambda: None, name="note")


def test_a_paused_queue_takes_jobs_and_runs_none(app, note):
    assert (app.queues.pause(" mail "), app.queues.pause("mail")) == (True, False)
    held = [note.using(queue="mail", **keys).enqueue() for keys in ({}, {"serial": "a"})]
    note.enqueue()

    assert app.drain() == 1
    assert [app.jobs.get(job.id).state for job in held] == ["ready", "ready"]
    assert app.queues.paused() == ["mail"]
    assert [(queue.name, queue.paused) for queue in app.status().queues] == [("mail", True)]

    assert (app.queues.resume("mail"), app.queues.resume("mail")) == (True, False)
    assert app.drain() == 2


def test_a_running_worker_hears_of_it_from_another_process(app, url, note):
    operator = App(url)
    with app.worker():
        app.jobs.wait(note.enqueue().id, timeout=30)
        operator.queues.pause("default")
        app.jobs.wait(note.using(queue="other").enqueue().id, timeout=30)
        held = note.enqueue()
        app.jobs.wait(note.using(queue="other").enqueue().id, timeout=30)
        assert app.jobs.get(held.id).state == "ready"

        operator.queues.resume("default")
        wait_until(lambda: app.jobs.get(held.id).state == "succeeded")
    operator.close()


def test_a_job_that_is_asked_for_by_id_still_runs(app, note):
    app.queues.pause("default")
    assert run_one(app._core, note.enqueue().id).state == "succeeded"


def test_the_doctor_blames_the_pause_and_not_the_workers(app, note):
    app.queues.pause("default")
    note.enqueue()
    (finding,) = diagnose(app, patience=0, skip=["workers", "sqlite", "durability", "vacuum"])
    assert (finding.check, finding.level) == ("pauses", "warning")
    assert "ensue queues resume default" in finding.cure


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("name", ["", " ", "a\nb", "x" * 201, None])
def test_a_bad_name_is_refused(app, name):
    with pytest.raises(ConfigurationError, match="queue's name"):
        app.queues.pause(name)
