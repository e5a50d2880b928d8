"""`site.actions`: rows for PHP to run."""

import asyncio
import hashlib
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from tempfile import TemporaryDirectory

import pytest

import ensue
from ensue.errors import ConfigurationError, InvalidPayload, SchemaMismatch
from ensue.testing import Isolated, isolated
from ensue.wordpress import Site
from support import scheduler
from support.proxy import proxied
from support.scheduler import LATER, NEVER

NAIVE = LATER.replace(tzinfo=None)


@contextmanager
def connected(url):
    with TemporaryDirectory() as folder, closing(ensue.App(f"sqlite:///{folder}/a.db")) as app:
        app.include(site := Site(url, outbox=False))
        yield site.actions, Isolated(app, f"sqlite:///{folder}/a.db")


@pytest.fixture
def connection(queue):
    with connected(queue.url) as connection:
        yield connection


@pytest.fixture
def actions(connection):
    return connection[0]


@pytest.fixture
def t(connection):
    return connection[1]


def results(t):
    t.drain(concurrency=1)
    return [job.result for job in t.jobs()]


def test_each_kind_is_stored_as_php_would(queue, actions, t):
    queue.install(timezone_string="Asia/Kolkata")
    actions.schedule_single(LATER, "sync", {"url": "a/é", "n": 1.0}, group="shop", order=3)
    actions.schedule_recurring(LATER, timedelta(hours=1), "poll", group="shop", order=999)
    actions.schedule_cron(LATER, "@daily", "report", order=-1)
    asyncio.run(actions.aenqueue_async("100% :now {x}"))
    assert (queue.rows(), results(t)) == ([], [1, 2, 3, 4])

    single, interval, cron, at_once = queue.rows()
    assert single == {
        "action_id": 1,
        "hook": "sync",
        "status": "pending",
        "scheduled_date_gmt": NAIVE,
        "scheduled_date_local": NAIVE + timedelta(hours=5.5),
        "priority": 3,
        "args": r'{"url":"a\/\u00e9","n":1}',
        "schedule": scheduler.single(LATER),
        "group_id": 1,
        "attempts": 0,
        "last_attempt_gmt": NEVER,
        "last_attempt_local": NEVER,
        "claim_id": 0,
        "extended_args": None,
    }
    assert (interval["schedule"], interval["priority"]) == (scheduler.interval(3600), 255)
    midnight = datetime(2040, 1, 3, tzinfo=UTC)
    daily = scheduler.cron("0 0 * * *", midnight, first=LATER.replace(second=0))
    assert (cron["schedule"], cron["priority"]) == (daily, 0)
    assert cron["scheduled_date_gmt"] == midnight.replace(tzinfo=None)
    assert (at_once["hook"], at_once["schedule"]) == ("100% :now {x}", scheduler.ASYNC)
    assert at_once["scheduled_date_local"] == at_once["scheduled_date_gmt"]
    assert [row["group_id"] for row in queue.rows()] == [1, 1, 2, 2]
    assert [row["slug"] for row in queue.rows("groups")] == ["shop", ""]
    assert [row["message"] for row in queue.rows("logs")] == ["action created"] * 4
    assert queue.run_batch() == ["[]"]


@pytest.mark.parametrize("zone", ["", "Nowhere/Known"])
def test_with_no_usable_zone_local_dates_are_utc(queue, actions, t, zone):
    queue.install(timezone_string=zone, gmt_offset="5.5")
    actions.schedule_single(LATER, "sync")
    t.drain()
    assert queue.rows()[0]["scheduled_date_local"] == NAIVE


def test_long_arguments_are_indexed_by_their_digest(queue, actions, t):
    queue.install()
    texts = [f'["{"a" * (size - 4)}"]' for size in (191, 192, 8000)]
    for each in texts:
        actions.enqueue_async("sync", [each[2:-2]])
    results(t)
    assert [(row["args"], row["extended_args"]) for row in queue.rows()] == [
        (texts[0], None),
        *((hashlib.md5(each.encode()).hexdigest(), each) for each in texts[1:]),
    ]


@pytest.mark.parametrize(
    ("schema", "ids"), [(7, [1, 0, 0, 2, 3]), (8, [1, 0, 2, 3, 4]), (9, [1, 0, 2, 3, 4])]
)
def test_unique_is_as_in_the_sites_version(queue, actions, t, schema, ids):
    queue.install(schema)
    for args, group in [([1], "a/b"), ([1], "a/b"), ([2], "a/b"), ([1], "other")]:
        actions.enqueue_async("sync", args, group=group, unique=True)
    actions.enqueue_async("sync", [1], group="a/b")
    assert results(t) == ids
    if schema == 9:
        digest = hashlib.sha256(rb'{"hook":"sync","args":[1],"group":"a\/b"}').hexdigest()
        assert [row["unique_key"] for row in queue.rows()[::3]] == [f"v1:{digest}", None]
        queue.sql("UPDATE @actions SET unique_key = NULL")
    queue.run_batch()
    actions.enqueue_async("sync", [1], group="a/b", unique=True)
    assert results(t)[-1] == ids[-1] + 1


def test_jobs_that_race_make_one_group_and_one_unique_action(queue, actions, t):
    queue.install()
    for _ in range(12):
        actions.enqueue_async("sync", group="shop", unique=True)
    t.drain(concurrency=4)
    assert (len(queue.rows()), len(queue.rows("groups"))) == (1, 1)


def test_what_php_could_not_use_is_refused_at_the_call(actions, t):
    for args in ("text", [float("nan")], [2**63], ["a" * 7997], [object()]):
        with pytest.raises(InvalidPayload):
            actions.enqueue_async("sync", args)
    for reason, call in {
        "A hook": lambda: actions.enqueue_async("h" * 192),
        "A group": lambda: actions.enqueue_async("sync", group="g" * 256),
        "order=": lambda: actions.enqueue_async("sync", order="1"),
        "priority": lambda: actions.enqueue_async("sync", priority=1),
        "time zone": lambda: actions.schedule_single(NAIVE, "sync"),
        "whole seconds": lambda: actions.schedule_recurring(None, 1.5, "sync"),
        "more than zero": lambda: actions.schedule_recurring(None, 0, "sync"),
        "five fields": lambda: actions.schedule_cron(None, "* *", "sync"),
        "no run": lambda: actions.schedule_cron(None, "0 0 30 2 *", "sync"),
        "miscounts": lambda: actions.schedule_cron(None, "0 0 * * 6#1", "sync"),
        "its database's URL": lambda: Site().actions,
    }.items():
        with pytest.raises(ConfigurationError, match=reason):
            call()
    assert t.jobs() == []


def test_a_rollback_schedules_nothing(queue, actions, t):
    queue.install()
    with t.app._database.pool.engine.connect() as connection:
        for hook, end in [("undone", connection.rollback), ("kept", connection.commit)]:
            connection.begin()
            actions.enqueue_async(hook, tx=connection)
            end()
    t.drain()
    assert [row["hook"] for row in queue.rows()] == ["kept"]


def test_a_retry_after_a_lost_reply_adds_nothing_even_if_php_has_run_and_deleted_it(queue):
    queue.install()
    with proxied(queue.url) as proxy, connected(proxy.url) as (actions, t):
        proxy.lose_reply = lambda: queue.rows() and not proxy.lost
        job = actions.enqueue_async("sync")
        t.drain(raise_errors=False)
        assert (t.app.jobs.get(job.id).state, queue.run_batch()) == ("scheduled", ["[]"])
        queue.sql("DELETE FROM @actions")
        t.advance(3600)
        assert (results(t), queue.rows(), proxy.lost) == ([1], [], 1)


def test_an_unknown_schema_is_not_written_to(queue, actions, t):
    queue.install(10)
    actions.enqueue_async("sync")
    with pytest.raises(SchemaMismatch, match="Upgrade Ensue"):
        t.drain()
    assert queue.rows() == []


def test_an_isolated_app_leaves_the_real_site_alone(queue, connection):
    queue.install()
    actions, real = connection
    with isolated(real.app) as t:
        actions.enqueue_async("sync")
        assert t.drain() == 1
    assert not queue.rows()
