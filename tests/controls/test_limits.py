"""Concurrency and rate limits."""

from collections import Counter
from contextlib import closing

import pytest

from ensue import App, Concurrency, ConfigurationError, Event, Rate
from ensue.jobs import lanes
from support import wait_until

HOUR = 3600


class Charged(Event):
    tenant: str


def test_concurrency_is_per_key_and_shared_by_name(app, gate):
    started = []
    limit = Concurrency(2, by="tenant", name="psp")

    @app.task(concurrency=limit)
    def charge(tenant: str) -> None:
        started.append(tenant)
        gate.wait()

    @app.subscriber(concurrency=limit)
    def receipt(event: Charged) -> None:
        charge(event.tenant)

    plain = app.task(name="plain", priority=-1)(lambda: None)
    charge.enqueue_many([("a",), *[("b",)] * 3])
    app.publish_many([Charged(tenant=tenant) for tenant in "aaab"])
    with app.worker(), app.worker():
        wait_until(lambda: len(started) >= 4)
        app.jobs.wait(plain.enqueue().id, timeout=30)
        assert Counter(started) == {"a": 2, "b": 2}
        gate.set()
        app.drain()
        assert app.jobs.count(state="succeeded") == 9


@pytest.mark.pitfall("key-block")
def test_a_future_job_takes_no_slot(app):
    task = app.task(name="task", concurrency=1)(lambda: None)
    task.using(delay=86_400).enqueue()
    task.enqueue_many([()] * 3)
    assert app.drain(concurrency=4) == 3


def test_a_rate_is_a_sliding_window_that_drain_does_not_wait_for(t):
    task = t.app.task(name="task", rate=Rate(3, per=HOUR))(lambda: None)
    task.enqueue()
    assert t.drain() == 1
    t.advance(HOUR / 2)
    task.enqueue_many([()] * 9)
    counts = []
    for _ in range(4):
        counts.append(t.drain())
        t.advance(HOUR / 2 + 1)
    assert counts == [2, 1, 2, 1]


def test_a_rate_is_per_key_and_shared_by_name(t):
    rate, seen = Rate(2, per=HOUR, by="tenant", name="psp"), []
    charge = t.app.task(name="charge", rate=rate)(lambda tenant: seen.append(tenant))
    t.app.subscriber(name="mail", on=Charged, rate=rate)(lambda event: seen.append(event.tenant))
    charge.enqueue_many([(tenant,) for tenant in "aab"])
    t.app.publish_many([Charged(tenant=tenant) for tenant in "abbc"])
    t.drain()
    assert Counter(seen) == {"a": 2, "b": 2, "c": 1}
    t.advance(HOUR + 1)
    assert t.drain() == 2


def test_a_worker_goes_on_when_its_rate_allows(app):
    task = app.task(name="task", rate=Rate(2, per=0.1), concurrency=1)(lambda: None)
    task.enqueue_many([()] * 6)
    with app.worker():
        wait_until(lambda: app.jobs.count(state="succeeded") == 6)


def test_a_limit_can_be_added_to_and_removed_from_waiting_jobs(app, url):
    def drain(**limits):
        with closing(App(url)) as deployed:
            deployed.task(name="task", **limits)(lambda tenant: None)
            return deployed.drain()

    app.task(name="task")(lambda tenant: None).enqueue_many([(each,) for each in "ab" * 5])
    rate = Rate(1, per=HOUR, by="tenant")
    assert drain(rate=rate) == 2
    assert drain(rate=rate, concurrency=1) == 0
    assert drain() == 8


@pytest.mark.parametrize("limit", [Concurrency(1, by="tenant"), Concurrency(9, by="tenant")])
def test_a_busy_tenant_starves_no_other(app, limit):
    seen = []
    task = app.task(name="task", concurrency=limit)(lambda tenant: seen.append(tenant))
    task.enqueue_many([("busy",)] * 200 + [("quiet",)])
    app.drain(max_jobs=20)
    assert "quiet" in seen


def test_every_one_of_many_pages_of_tenants_gets_a_turn(app, monkeypatch):
    monkeypatch.setattr(lanes, "_TENANTS_PER_SURVEY", 4)
    monkeypatch.setattr(lanes, "_TENANTS_PER_CLAIM", 2)
    seen = []
    task = app.task(name="task", concurrency=Concurrency(1, by="n"))(lambda n: seen.append(n))
    task.enqueue_many([(n,) for n in range(8) for _ in range(100)])
    app.drain(max_jobs=100, batch_size=1)
    assert set(seen) == set(range(8))


def test_drain_serves_thousands_of_tenants_and_leaves_what_is_held(app):
    seen = []
    rate = Rate(1, per=HOUR, by="n")
    task = app.task(name="task", rate=rate)(lambda n: seen.append(n))
    task.enqueue_many([(n,) for n in range(2100)] * 2)
    app.drain(concurrency=64)
    assert sorted(seen) == list(range(2100))


def test_drain_finds_a_tenant_that_its_last_survey_missed(app, monkeypatch):
    monkeypatch.setattr(lanes, "_CHEAP_SURVEY", 0)

    @app.task(rate=Rate(1, per=HOUR, by="n"))
    def chain(n: int) -> None:
        if n < 10:
            chain.enqueue_many([(n + 1,)] * 2)

    chain.enqueue(0)
    assert app.drain() == 11


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(
    "make",
    [
        lambda: {"concurrency": 0},
        lambda: {"concurrency": "5"},
        lambda: {"rate": 5},
        lambda: {"rate": Rate(5, per=0)},
        lambda: {"rate": Rate(5, by=[])},
        lambda: {"concurrency": Concurrency(5, by="missing")},
    ],
)
def test_bad_limits_are_refused(app, make):
    with pytest.raises(ConfigurationError):
        app.task(name="task", **make())(lambda n: None)
