"""Schedules that are changed while they run."""

from datetime import UTC, datetime, timedelta

import pytest

import ensue
from support import wait_until

HOUR = timedelta(hours=1)
MIDNIGHT = datetime(2040, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("timing", [{"cron": "@hourly"}, {"every": HOUR}])
def test_a_new_start_does_not_repeat_a_tick(app, t, tick, go_to, timing):
    go_to(2040, 1, 1, 5, 10)
    for hours in range(2):
        app.schedules.set("s", tick, start=MIDNIGHT + hours * HOUR, **timing)
        t.drain()
    assert [job.run_at for job in t.jobs()] == [MIDNIGHT + 5 * HOUR]
    assert app.schedules.get("s").next_run == MIDNIGHT + 6 * HOUR


@pytest.mark.parametrize("start", [MIDNIGHT, None])
def test_a_new_start_keeps_the_ticks_that_are_owed(app, t, tick, go_to, start):
    go_to(2040, 1, 1, 5, 10)
    app.schedules.set("s", tick, cron="@hourly", missed="all", start=MIDNIGHT + 6 * HOUR)
    go_to(2040, 1, 1, 8, 10)
    app.schedules.set("s", tick, cron="@hourly", missed="all", start=start)
    t.drain()
    assert [job.run_at.hour for job in t.jobs()] == [6, 7, 8]


@pytest.mark.parametrize("owed", [False, True])
def test_a_new_interval_still_counts_from_the_start(app, t, tick, go_to, owed):
    go_to(2040, 1, 1, 5, 10)
    app.schedules.set("s", tick, every=HOUR, start=MIDNIGHT)
    if not owed:
        t.drain()
    app.schedules.set("s", tick, every=4 * HOUR, start=MIDNIGHT)
    t.drain()
    assert (len(t.jobs()), app.schedules.get("s").next_run) == (1, MIDNIGHT + 8 * HOUR)


@pytest.mark.parametrize("year", [1, 1900, 1970])
def test_an_early_start_is_still_the_anchor(app, tick, year):
    start, week = datetime(year, 1, 1, tzinfo=UTC), timedelta(weeks=1)
    assert not (app.schedules.set("s", tick, every=week, start=start).next_run - start) % week
    assert app.schedules.set("c", tick, cron="@daily", timezone="US/Pacific", start=start).next_run


@pytest.mark.only("sqlite")
def test_upcoming_runs_end_with_the_calendar(app, tick):
    start = datetime(9999, 12, 30, tzinfo=UTC)
    for timing in [{"cron": "@daily"}, {"every": 24 * HOUR}]:
        runs = app.schedules.set("s", tick, start=start, **timing).upcoming(5)
        assert runs == [start, start + 24 * HOUR]


@pytest.mark.only("postgresql", "mysql")
def test_an_open_change_to_a_declared_schedule_holds_up_nothing_else(app, url):
    for name in ("changed", "other"):
        app.task(name=name, every=0.05)(lambda: None)
    operator = ensue.App(url)
    with app.worker():
        wait_until(lambda: app.jobs.count(name="other"))
        with operator.transaction():
            operator.schedules.pause("changed")
            enough = app.jobs.count(name="other") + 3
            wait_until(lambda: app.jobs.count(name="other") >= enough)
    operator.close()


def test_one_in_a_running_workers_code_is_not_removed_from_elsewhere(app, url):
    app.task(name="report", every=HOUR)(lambda: None)
    operator = ensue.App(url)
    task = operator.task(name="other")(lambda: None)
    with app.worker():
        wait_until(lambda: app.status().workers)
        with pytest.raises(ensue.InvalidState, match="would come back"):
            operator.schedules.remove("report")
    with pytest.raises(ensue.InvalidState, match="remove it first"):
        operator.schedules.set("report", task, every=HOUR)
    assert operator.schedules.remove("report")
    operator.close()
