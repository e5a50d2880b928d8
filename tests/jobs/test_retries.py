"""What becomes of a job that fails, and the log that tells of it."""

import logging
from datetime import timedelta

import pytest

from ensue import ConfigurationError, JobDied, Permanent, Retry, Snooze, current_job
from ensue.testing import isolated

anywhere = pytest.mark.only("sqlite")


def kinds(app, job):
    lines = app.jobs.log(job.id)
    assert [line.time for line in lines] == sorted(line.time for line in lines)
    return " ".join(line.kind for line in lines)


def test_a_failing_job_backs_off_dies_and_can_be_retried(app, url):
    attempts, deaths, broken = [], [], True

    @app.task(name="flaky", retry=Retry(times=3, delay=1000, max_delay=3000, jitter=0))
    def flaky():
        attempts.append((current_job().attempt, current_job().idempotency_key))
        if broken:
            raise OSError("no route")

    app.subscriber(deaths.append, on=JobDied, name="mourn")
    with isolated(app, url) as t:
        job = flaky.enqueue()
        for wait in (1000, 2000, 3000):
            assert app.drain() == 1
            assert app.jobs.get(job.id).state == "scheduled"
            t.advance(wait - 200)
            assert app.drain() == 0
            t.advance(200)
        app.drain()
        dead = app.jobs.get(job.id)
        assert (dead.state, dead.attempts, dead.error) == ("dead", 4, "OSError: no route")
        assert deaths == [JobDied(job_id=job.id, name="flaky", error=dead.error, attempts=4)]

        broken = False
        assert app.jobs.retry(job.id).state == "ready"
        app.drain()
        assert (app.jobs.get(job.id).state, app.jobs.get(job.id).error) == ("succeeded", None)
        assert attempts == [(n, attempts[0][1]) for n in range(1, 6)]
        assert kinds(app, job) == f"created {'started failed ' * 4}dead retried started completed"


def test_the_default_policy_waits_10_20_and_40_seconds_with_jitter():
    for failures, wait in enumerate((10, 20, 40), 1):
        waits = {Retry().wait_after(failures) for _ in range(20)}
        assert len(waits) > 1
        assert all(wait * 0.9 <= each <= wait for each in waits)
    assert Retry().wait_after(4) is Retry(times=0).wait_after(1) is None
    assert Retry(times=10**6, jitter=0).wait_after(10**5) == 300


@pytest.mark.parametrize(
    "options", [{"times": -1}, {"times": 1.5}, {"delay": "1"}, {"max_delay": -1}, {"jitter": "1"}]
)
def test_a_bad_policy_is_refused_by_name(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Retry(**options)


@anywhere
def test_permanent_and_an_unstorable_result_are_not_retried(app):
    @app.task
    async def refuse():
        raise Permanent("no such customer")

    refused, odd = refuse.enqueue(), app.task(lambda: object(), name="odd").enqueue()
    assert app.drain() == app.jobs.count(state="dead") == 2
    assert app.jobs.get(refused.id).error == "Permanent: no such customer"
    assert "cannot be stored" in app.jobs.get(odd.id).error


def test_a_snooze_uses_no_attempt(app, url):
    naps = [timedelta(hours=1), 3600]

    @app.task(retry=Retry(times=0))
    def patient():
        if naps:
            raise Snooze(naps.pop())
        return current_job().attempt

    with isolated(app, url) as t:
        job = patient.enqueue()
        for _ in range(2):
            assert t.drain() == 1
            assert (t.jobs()[0].state, t.jobs()[0].attempts) == ("scheduled", 0)
            t.advance(3600)
        t.drain()
        assert app.jobs.get(job.id).result == 1
        assert kinds(app, job) == "created started snoozed started snoozed started completed"


@anywhere
def test_reacting_to_deaths_cannot_go_on_for_ever(app):
    @app.task
    def alert():
        raise Permanent("the mail server is down")

    @app.subscriber
    def on_death(event: JobDied):
        alert.enqueue()
        raise Permanent("and so is this")

    alert.enqueue()
    assert app.drain(max_jobs=50) < 50
    assert {record.event.name for record in app.events.list(type=JobDied)} == {alert.name}


@anywhere
def test_a_listener_hears_of_a_death_but_cannot_veto_it(app):
    heard = []

    @app.listener
    def object_to(event: JobDied):
        heard.append(event.job_id)
        raise RuntimeError("too late")

    job = app.task(lambda: 1 / 0, name="divide", retry=Retry(times=0)).enqueue()
    app.drain()
    assert (heard, app.jobs.get(job.id).state) == ([job.id], "dead")


def test_the_log_tells_who_ran_a_job_what_it_said_and_how_it_failed(app, caplog):
    caplog.set_level(logging.INFO, "shop")

    @app.task(retry=Retry(times=1, delay=0))
    def talk():
        logging.getLogger("shop").info("attempt %d", current_job().attempt)
        current_job().log("careful", level="warning")
        if current_job().attempt == 1:
            raise KeyError("sku")

    job = talk.enqueue()
    assert kinds(app, job) == "created"
    app.drain()
    assert kinds(app, job) == "created started log log failed started log log completed"
    _, started, said, warned, failed, *_ = app.jobs.log(job.id)
    assert app.jobs.get(job.id).runner in started.message
    assert (said.message, said.level, said.attempt) == ("attempt 1", "INFO", 1)
    assert (warned.message, warned.level) == ("careful", "WARNING")
    assert 'raise KeyError("sku")' in failed.message


@anywhere
def test_a_chatty_job_is_cut_short_and_a_bad_level_refused(app):
    @app.task
    def chatter():
        with pytest.raises(ConfigurationError, match="level"):
            current_job().log("sent %s", "A-1")
        for n in range(2000):
            current_job().log(n)

    job = chatter.enqueue()
    app.drain()
    said = [line.message for line in app.jobs.log(job.id) if line.kind == "log"]
    assert said == [*map(str, range(1000)), "Only 1,000 lines an attempt are kept."]
