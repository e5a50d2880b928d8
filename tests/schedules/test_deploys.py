"""Schedules in code, as that code changes."""

from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

import ensue
from ensue.testing import isolated
from support import wait_until

HOUR = timedelta(hours=1)


class Site:
    """Versions of an app that share a database, and a clock that starts at 00:10."""

    def __init__(self, url, stack):
        self._url, self._stack, self._clocks = url, stack, []
        self._ahead = datetime(2040, 1, 1, 0, 10, tzinfo=UTC) - datetime.now(UTC)

    def deploy(self, name=None, **timing):
        app = ensue.App(name=name)
        app.task(name=f"{name or ''}report", **timing)(lambda: None)
        self._clocks.append(self._stack.enter_context(isolated(app, self._url)))
        self._clocks[-1].advance(self._ahead)
        app.migrate()
        return app

    def advance(self, duration):
        self._ahead += duration
        for clock in self._clocks:
            clock.advance(duration)


@pytest.fixture
def site(url):
    with ExitStack() as stack:
        yield Site(url, stack)


def test_one_deleted_from_the_code_stops_and_a_rollback_brings_it_back(site):
    old, new = site.deploy(cron="@hourly"), site.deploy()
    site.advance(HOUR)
    assert (new.drain(), old.drain()) == (0, 1)
    site.advance(HOUR)
    assert new.drain() == 0
    schedule = new.schedules.get("report")
    assert (schedule.state, schedule.next_run) == ("dormant", None)
    assert site.deploy(cron="@hourly").drain() == 1
    assert new.schedules.remove("report")
    assert (new.drain(), new.schedules.list()) == (0, [])


def test_services_and_bursts_leave_each_others_alone(site):
    shop, mail = site.deploy("shop", cron="@hourly"), site.deploy("mail", cron="@hourly")
    for _ in range(2):
        site.advance(HOUR)
        assert (shop.drain(), mail.drain(), shop.drain()) == (1, 1, 0)


def test_restarts_keep_the_next_tick_and_a_pause(site):
    due = site.deploy(every=HOUR).schedules.get("report").next_run
    site.advance(HOUR)
    app = site.deploy(every=HOUR, queue="moved")
    assert (app.schedules.get("report").next_run, app.drain()) == (due, 1)
    app.schedules.pause("report")
    site.advance(HOUR)
    app = site.deploy(cron="* * * * *")
    site.advance(HOUR)
    assert (app.drain(), app.schedules.get("report").state) == (0, "paused")


def test_old_workers_do_not_fight_a_change_and_take_over_once_it_is_gone(site):
    old, new = site.deploy(cron="0 * * * *"), site.deploy(cron="30 * * * *")
    with new.worker():
        wait_until(lambda: new.status().workers)
        restarted = site.deploy(cron="0 * * * *")
        assert (old.drain(), restarted.drain()) == (0, 0)
        assert old.schedules.get("report").cron == "30 * * * *"
    site.advance(HOUR)
    assert old.drain() == 1
    assert [job.run_at for job in old.jobs.list()] == [datetime(2040, 1, 1, 1, tzinfo=UTC)]


def test_a_rollback_with_no_worker_running_applies_at_once(site):
    site.deploy(cron="0 * * * *"), site.deploy(cron="30 * * * *")
    assert site.deploy(cron="0 * * * *").schedules.get("report").next_run.minute == 0


@pytest.mark.only("sqlite")
def test_the_code_owns_its_schedules(site):
    app = site.deploy(cron="@hourly")
    with pytest.raises(ensue.InvalidState, match="pause it"):
        app.schedules.remove("report")
    with pytest.raises(ensue.InvalidState, match="declared in code"):
        app.schedules.set("report", app.task(name="other")(lambda: None), every=1)
    site.deploy().schedules.remove("report")
    app.drain()
    assert app.schedules.get("report").state == "active"
