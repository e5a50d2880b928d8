"""A page costs the same however much is stored. Limits are lowered, so that little is a lot."""

from datetime import UTC, datetime
from queue import SimpleQueue
from threading import Event

import pytest

from ensue import Permanent
from ensue.storage.dialects.sqlite import SQLite
from ensue.web import background
from ensue.web.background import Background
from support.waiting import wait_until


@pytest.fixture
def counting(monkeypatch, gate):
    """The background does no work until this is set."""
    work = Background._work
    monkeypatch.setattr(Background, "_work", lambda *args: gate.wait() and work(*args))
    monkeypatch.setattr(background, "_REST", 0)
    return gate


@pytest.mark.pitfall("ui-scale")
def test_a_request_counts_only_a_few_and_the_background_the_rest(
    app, charge, reader, tune, counting
):
    def tabs():
        return {each.label for each in reader.open("/jobs").links}

    tune(FEW=20)
    charge.enqueue_many([()] * 70 + [("no",)] * 20)
    app.drain()
    charge.using(at=datetime(2020, 1, 1, tzinfo=UTC)).enqueue_many([()] * 90)
    charge.using(delay=600).enqueue_many([()] * 21)
    assert tabs() >= {"Succeeded 20+", "Ready 20+", "Scheduled 20+", "Dead 20", "Overdue …"}
    assert reader.open("/").row("default").startswith("default … 0 … 0 20")
    assert 'state="ready"' not in reader.open("/metrics").text
    counting.set()
    wait_until(lambda: tabs() >= {"Succeeded ~70", "Ready ~90", "Scheduled ~21", "Overdue ~90"})
    assert reader.open("/").row("default").startswith("default ~90 0 ~21 0 20")
    assert 'ensue_jobs{queue="default",state="ready"} 90.0' in reader.open("/metrics").text
    wait_until(lambda: "overdue by" in reader.open("/").text)
    app.jobs.cancel_all(state="ready")
    assert tabs() >= {"Ready 0", "Overdue 0"}


@pytest.mark.pitfall("ui-scale")
@pytest.mark.only("sqlite")
def test_no_page_works_harder_for_three_times_the_rows(
    app, shop, charge, reader, tune, counting, monkeypatch
):
    """SQLite says how many instructions it has run, which no load on the machine changes."""
    steps, configure = [], SQLite.configure

    def watched(dialect, connection):
        configure(dialect, connection)
        connection.set_progress_handler(lambda: steps.append(None), 100)

    def cost(path):
        reader.open(path)
        steps.clear()
        reader.open(path)
        return len(steps)

    def grow(count):
        charge.enqueue_many([(), ("no",)] * count)
        app.publish_many([shop.Packed(order_id="A", items=1)] * count)
        app.drain(concurrency=20)
        for delay in (None, 600):
            charge.using(queue="idle", delay=delay).enqueue_many([()] * count)

    monkeypatch.setattr(SQLite, "configure", watched)
    app.close()
    tune(FEW=100, _MOST_READ=50, BROWSING=0, SEARCHING=0)
    shop.order("A-1")
    paths = [
        *("/", "/dead", "/jobs/1", "/events", "/events/1", "/events?name=none", "/streams"),
        *("/subscriptions", "/projections", "/sagas", "/sagas/1", "/map", "/metrics"),
        *(f"/jobs?state={tab}" for tab in ("all", "ready", "scheduled", "succeeded", "dead")),
        *(f"/jobs?{name}=none" for name in ("name", "group", "search")),
        "/jobs/all/delete",
    ]
    app.queues.pause("idle")
    grow(1000)
    before = {path: cost(path) for path in paths}
    grow(2000)
    assert all(before.values())
    assert {p: (before[p], n) for p in paths if (n := cost(p)) > 1.2 * before[p] + 5} == {}


def test_a_flood_of_one_dead_letter_hides_no_other(app, charge, reader, tune):
    @app.task
    def rare() -> None:
        raise Permanent("a rare fault")

    tune(_MOST_READ=20)
    charge.enqueue_many([("declined",)] * 60)
    rare.enqueue()
    app.drain()
    page = reader.open("/dead")
    assert "from a sample of 11" in page.text
    assert "a rare fault" in page.rows[1][1]
    assert "applies to 60 jobs" in reader.open(page.link("Retry…")).text


def test_the_background_never_keeps_a_request_waiting_and_rests_between_counts(monkeypatch):
    monkeypatch.setattr(background, "_REST", 10**9)
    counts, release, calls = Background(), Event(), SimpleQueue()

    def count():
        calls.put(None)
        return release.wait() and 7

    assert [counts.latest("jobs", count) for _ in range(5)] == [None] * 5
    release.set()
    assert wait_until(lambda: counts.latest("jobs", count)) == 7
    assert wait_until(lambda: counts.latest("events", lambda: 8)) == 8
    assert calls.qsize() == 1


def test_a_count_that_fails_is_logged_and_tried_again(monkeypatch, caplog):
    monkeypatch.setattr(background, "_REST", 0)
    counts, divisors = Background(), iter([0])
    assert wait_until(lambda: counts.latest("jobs", lambda: 6 // next(divisors, 2))) == 3
    assert "could not work out: jobs" in caplog.text
