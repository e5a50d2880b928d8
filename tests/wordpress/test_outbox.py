"""Workers read the site's outbox: one event for each row, in order, whatever goes wrong."""

import asyncio
import json
import socket
import subprocess
import sys
import uuid
from contextlib import closing

import httpx
import pytest
from sqlalchemy import create_engine, make_url, text

from ensue import App
from ensue.doctor import CHECKS, diagnose
from ensue.testing import isolated
from ensue.web import dashboard
from ensue.wordpress import HookFired, Site
from support import wait_until
from support.databases import end_sessions, sync_url
from support.proxy import proxied
from support.watching import reaches
from support.wordpress import installed, stored

INSERT = text("INSERT INTO wp_ensue_outbox (uid, hook, payload) VALUES (:uid, 'step', :payload)")


@pytest.fixture(scope="module")
def shared_site(mariadb):
    with installed(mariadb) as wordpress:
        site = Site()
        site.forward("step", args="number")
        wordpress.install_plugin(site.plugin())
        wordpress.php("")
        yield wordpress


@pytest.fixture
def wordpress(shared_site):
    shared_site.sql("DELETE FROM wp_ensue_outbox")
    return shared_site


@pytest.fixture
def page(wordpress):
    """A connection that writes to the outbox as a page would."""
    engine = create_engine(sync_url(wordpress.url))
    with engine.connect() as connection:
        yield connection
    engine.dispose()


def write(page, *numbers):
    payloads = (json.dumps({"args": {"number": number}}) for number in numbers)
    page.execute(INSERT, [{"uid": uuid.uuid4().hex, "payload": each} for each in payloads])


def numbers(app):
    return [event.args["number"] for event in stored(app)]


def test_two_workers_store_each_row_once_and_in_order(app, url, wordpress, page):
    write(page, *range(1100))
    page.commit()
    with closing(App(url)) as other:
        app.include(Site(wordpress.url))
        other.include(Site(wordpress.url))
        with app.worker(), other.worker():
            wordpress.php("for ( $n = 1100; $n < 1200; $n++ ) do_action( 'step', $n );")
            wait_until(lambda: not wordpress.outbox())
    app.drain()
    records = sorted(app.events.list(limit=None), key=lambda record: record.position)
    assert [record.data["args"]["number"] for record in records] == list(range(1200))


def test_a_row_that_commits_late_is_not_missed_and_holds_up_nothing(app, wordpress, page):
    app.include(Site(wordpress.url))
    write(page, 0)
    wordpress.php("for ( $n = 1; $n < 30; $n++ ) do_action( 'step', $n );")
    app.drain()
    assert (numbers(app), wordpress.outbox()) == (list(range(1, 30)), [])
    page.commit()
    app.drain()
    assert numbers(app) == [*range(1, 30), 0]


def test_a_crash_between_our_commit_and_the_delete_doubles_nothing(app, url, wordpress, page):
    crash = """if True:
        import os, sys, ensue.wordpress
        app = ensue.App(sys.argv[1])
        app.include(ensue.wordpress.Site(sys.argv[2]))
        app.listener(lambda event: os._exit(9), on=ensue.wordpress.HookFired)
        app.drain()
    """
    write(page, 0, 1)
    page.commit()
    assert subprocess.run([sys.executable, "-c", crash, url, wordpress.url]).returncode == 9
    assert (numbers(app), len(wordpress.outbox())) == ([0, 1], 2)
    write(page, 2)
    page.commit()
    app.include(Site(wordpress.url))
    app.drain()
    assert (numbers(app), wordpress.outbox()) == ([0, 1, 2], [])


def test_odd_rows_hold_up_nothing(app, wordpress, page):
    app.include(Site(wordpress.url))
    odd = ["{", "[]", '{"args":{},"time":1e30}', '{"args":{"a":"\\ud800"}}', "[" * 5000]
    page.execute(INSERT, [{"uid": str(n), "payload": each} for n, each in enumerate(odd)])
    write(page, "nul \x00 and 🎉", 10**30)
    page.commit()
    app.drain()
    assert [event.args for event in stored(app)] == [
        *({"unreadable": each} for each in odd),
        {"number": "nul \x00 and 🎉"},
        {"number": 10**30},
    ]


def test_jobs_run_while_the_site_is_away_and_reading_recovers(app, wordpress, page, monkeypatch):
    monkeypatch.setattr("ensue.worker.errands._PAUSE_AFTER_FAILURE", 0.05)
    chore, work = "read the outbox of wordpress", app.task(lambda: None, name="work")

    def complaints():
        return [each.message for each in diagnose(app, skip=CHECKS.keys() - {"chores"})]

    def probe():
        pages = httpx.ASGITransport(dashboard(app, authorize=lambda request: True))
        return asyncio.run(httpx.AsyncClient(transport=pages).get("http://127.0.0.1/health"))

    def health():
        return probe().json()["chores"][chore]

    with proxied(wordpress.url) as proxy, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        app.include(Site(proxy.url))
        with app.worker():
            wait_until(lambda: health()["ok"])
            real, proxy.target = proxy.target, deaf.getsockname()
            end_sessions(page, page.engine.url.database)
            write(page, 0)
            page.commit()
            reaches(app, work.enqueue(), "succeeded")
            (complaint,) = wait_until(complaints)
            assert chore in complaint
            assert make_url(wordpress.url).database in health()["error"]
            assert probe().status_code == 503
            proxy.target = real
            wait_until(lambda: health()["ok"])
            assert (numbers(app), complaints()) == ([0], [])


@pytest.mark.only("sqlite")
def test_an_isolated_app_leaves_the_real_outbox_alone(app, wordpress, page):
    app.include(Site(wordpress.url))
    write(page, 0)
    page.commit()
    with isolated(app) as test:
        test.drain()
        app.drain()
        assert test.events() == []
    assert len(wordpress.outbox()) == 1
    app.drain()
    assert stored(app) == [HookFired(hook="step", args={"number": 0})]


@pytest.mark.only("sqlite")
def test_a_wrong_prefix_is_explained(app, wordpress, caplog):
    app.include(Site(wordpress.url, prefix="blog_"))
    app.drain()
    assert "has no table blog_ensue_outbox. Give one of these prefixes: wp_." in caplog.text
