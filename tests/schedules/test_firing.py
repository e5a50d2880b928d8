"""Ticks become jobs."""

import asyncio
import multiprocessing
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import text

import ensue
from ensue.schedules import firing
from support import wait_until

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
on_sqlite = pytest.mark.only("sqlite")


def due_times(t):
    return [job.run_at for job in t.jobs()]


def test_a_schedule_runs_its_task_and_tells_how_it_went(app, t, tick):
    urgent = tick.using(queue="q", priority=3, group="g", meta={"a": 1})
    first = app.schedules.set(" s ", urgent, args=(7,), every=HOUR)
    assert (first.last_outcome, t.drain()) == (None, 0)
    assert first.upcoming(2) == [first.next_run, first.next_run + HOUR]
    t.advance(HOUR)
    assert t.drain() == 1
    (job,), (schedule,) = t.jobs(), app.schedules.list()
    assert (job.result, job.queue, job.priority, job.group, job.meta) == (7, "q", 3, "g", {"a": 1})
    assert (schedule.name, schedule.args, schedule.every) == ("s", {"number": 7}, 3600)
    assert (schedule.last_job_id, schedule.last_outcome) == (job.id, "succeeded")
    assert schedule.last_run == job.run_at == first.next_run


@pytest.mark.pitfall("dst")
def test_a_daily_job_runs_once_in_the_skipped_and_the_repeated_hour(app, t, tick, go_to):
    for month, day, expected in [(3, 25, (1, 0)), (10, 28, (0, 30))]:
        go_to(2040, month, day - 1, 23)
        app.schedules.set("s", tick, cron="30 2 * * *", timezone="Europe/Paris")
        for _ in range(8):
            t.advance(1800)
            t.drain()
        app.schedules.remove("s")
        found = [time for time in due_times(t) if time.month == month]
        assert found == [datetime(2040, month, day, *expected, tzinfo=UTC)]


@pytest.mark.pitfall("cron-days")
def test_sunday_is_0_or_7_and_either_day_field_may_match(app, t, tick, go_to):
    go_to(2040, 1, 2)  # a Monday
    for number, cron in enumerate(["0 9 * * 0", "0 9 * * 7", "0 9 10 * sun"]):
        app.schedules.set(cron, tick, args=[number], cron=cron, missed="all", overlap=True)
    go_to(2040, 1, 16)
    t.drain()
    days = [[job.run_at.day for job in t.jobs() if job.result == n] for n in range(3)]
    assert days == [[8, 15], [8, 15], [8, 10, 15]]


@pytest.mark.pitfall("cron-missed")
def test_the_policy_decides_what_missed_ticks_become(app, t, tick, go_to):
    go_to(2040, 1, 1, 0, 10)
    for number, missed in enumerate(["once", "all", "skip"]):
        app.schedules.set(missed, tick, args=[number], cron="@hourly", missed=missed)
    go_to(2040, 1, 1, 3, 20)
    t.drain()
    hours = [[job.run_at.hour for job in t.jobs() if job.result == n] for n in range(3)]
    assert hours == [[3], [1, 2, 3], []]
    schedules = app.schedules.list()
    assert {s.name: s.skipped for s in schedules} == {"once": 2, "all": 0, "skip": 3}
    assert {s.next_run.hour for s in schedules} == {4}
    assert schedules[-1].last_skipped.hour == 3 and "No worker" in schedules[-1].note
    go_to(2040, 1, 1, 4, 0, 1)
    assert t.drain() == 3


@pytest.mark.pitfall("drift")
def test_run_n_is_due_at_the_anchor_plus_n_intervals(app, t):
    @app.task(every=DAY)
    def slow():
        t.advance(300)

    anchor = app.schedules.get("slow").next_run
    for _ in range(3):
        t.advance(DAY)
        t.drain()
    assert due_times(t) == [anchor, anchor + DAY, anchor + 2 * DAY]


@pytest.mark.pitfall("skew")
def test_the_databases_clock_decides(app, t, tick):
    t.advance(DAY)  # this host is now a day behind
    before = app.status().time
    due = app.schedules.set("s", tick, every=HOUR).next_run
    assert before + HOUR <= due <= app.status().time + HOUR
    assert t.drain() == 0
    t.advance(HOUR)
    assert t.drain() == 1


def test_a_tick_is_skipped_while_the_last_job_is_unfinished(app, t, tick):
    for name, options in {"a": {}, "b": {"overlap": True}, "c": {"missed": "all"}}.items():
        app.schedules.set(name, tick.using(queue=name), every=HOUR, **options)
    for _ in range(3):
        t.advance(HOUR)
        t.drain(queues="other")
    assert [app.jobs.count(queue=name) for name in "abc"] == [1, 3, 1]
    assert (app.schedules.get("a").skipped, app.schedules.run_now("a").duplicate) == (2, True)
    t.drain()
    assert [app.jobs.count(queue=name) for name in "abc"] == [1, 3, 3]


@on_sqlite
@pytest.mark.parametrize("missed", ["once", "all"])
def test_a_dead_job_does_not_end_its_schedule(app, t, missed):
    @app.task(every=HOUR, missed=missed, concurrency=1)
    def fails():
        raise ensue.Permanent("no")

    t.drain()
    for _ in range(2):
        t.advance(HOUR)
        assert t.drain(raise_errors=False) == 1
    schedule = app.schedules.get("fails")
    assert (schedule.last_outcome, schedule.last_error) == ("dead", "Permanent: no")


def test_setting_again_moves_the_next_tick_only_with_the_timing(app, t, tick):
    due = app.schedules.set("s", tick, every=HOUR).next_run
    t.advance(HOUR)
    assert app.schedules.set("s", tick, every=3600).next_run == due
    assert app.schedules.set("s", tick, kwargs={"number": 2}, every=HOUR).next_run == due
    t.drain()
    assert [job.result for job in t.jobs()] == [2]
    app.schedules.pause("s")
    assert app.schedules.set("s", tick, every=DAY).paused
    assert app.schedules.resume("s").next_run >= due + DAY


def test_pause_resume_run_now_and_remove(app, t, tick):
    due = app.schedules.set("s", tick, every=HOUR, missed="all").next_run
    assert app.schedules.pause("s").upcoming() == []
    t.advance(2 * HOUR)
    assert t.drain() == 0
    job = app.schedules.run_now("s")
    assert app.schedules.resume("s").next_run == due + 2 * HOUR
    assert (t.drain(), app.schedules.get("s").last_job_id) == (1, job.id)
    assert (app.schedules.remove("s"), app.schedules.remove("s")) == (True, False)
    with pytest.raises(ensue.NotFound, match="'s'"):
        app.schedules.pause("s")


def test_changes_join_a_transaction_and_have_twins(app, tick, engine):
    with pytest.raises(ZeroDivisionError), app.transaction():
        app.schedules.set("ambient", tick, every=HOUR)
        raise ZeroDivisionError
    with engine.connect() as connection:
        app.schedules.set("given", tick, every=HOUR, tx=connection)
        connection.rollback()
    asyncio.run(app.schedules.aset("kept", tick, every=HOUR))
    assert [each.name for each in asyncio.run(app.schedules.alist())] == ["kept"]


@on_sqlite
def test_bad_schedules_are_refused(app, tick):
    with pytest.raises(ensue.InvalidPayload):
        app.schedules.set("s", tick, args=["seven"], every=1)
    for task, options in [(print, {}), (tick.using(delay=1), {}), (tick, {"args": "7"})]:
        with pytest.raises(ensue.ConfigurationError):
            app.schedules.set("s", task, every=1, **options)
    assert app.schedules.list() == []


def test_one_that_cannot_fire_holds_up_no_batch(app, t, tick, engine, monkeypatch):
    monkeypatch.setattr(firing, "BATCH", 3)
    for number in range(8):
        app.schedules.set(f"s{number}", tick, cron="@yearly")
    with engine.begin() as connection:
        connection.execute(text("UPDATE ensue_schedules SET timezone = 'X' WHERE name = 's0'"))
    t.advance(366 * DAY)
    assert t.drain() == 7
    assert "no time zone 'X'" in app.schedules.get("s0").note


def test_an_idle_worker_fires_on_time(app, tick):
    with app.worker():
        app.schedules.set("s", tick, every=0.05)
        wait_until(lambda: app.jobs.count(state="succeeded") >= 3)


RACERS = """
    import ensue
    app = ensue.App()
    timing = dict(every=0.02, missed="all", overlap=True)

    @app.task(**timing)
    def declared(): ...

    @app.task
    def dynamic(): ...

    def race(barrier, enough):
        barrier.wait()
        app.schedules.set("dynamic", dynamic, **timing)
        app.actions.schedule_recurring(None, 3600, "hook", [1], unique=True)
        app.actions.enqueue_async("hook", [1], unique=True)
        with app.worker():
            barrier.wait()
            enough.wait()
"""


@pytest.mark.pitfall("cron-twice")
def test_racing_processes_make_one_schedule_and_one_job_a_tick(project):
    module, spawn = project.write(RACERS), multiprocessing.get_context("spawn")
    barrier, enough = spawn.Barrier(4), spawn.Event()
    racers = [spawn.Process(target=module.race, args=(barrier, enough)) for _ in range(3)]
    for racer in racers:
        racer.start()
    try:
        barrier.wait(60), barrier.wait(60)
        target = module.app.jobs.count() + 60
        wait_until(lambda: module.app.jobs.count() > target)
    finally:
        enough.set()
        for racer in racers:
            racer.join(30)
            racer.kill()
    assert [racer.exitcode for racer in racers] == [0, 0, 0]
    assert len(module.app.schedules.list()) == 3
    assert module.app.jobs.count(name="action:hook") == 1
    for name in ("declared", "dynamic"):
        ticks = sorted(job.run_at for job in module.app.jobs.list(name=name, limit=None))
        assert ticks == [ticks[0] + timedelta(seconds=0.02) * n for n in range(len(ticks))]
