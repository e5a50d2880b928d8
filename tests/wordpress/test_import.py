"""Moving in: what each of Action Scheduler's rows becomes."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from threading import Event

import pytest

from ensue.errors import ConfigurationError, DatabaseUnavailable, NotFound, SchemaMismatch
from ensue.testing import isolated
from ensue.wordpress import stored_actions
from ensue.wordpress.importing import Import
from ensue.wordpress.tables import Tables
from support import scheduler
from support.proxy import proxied
from support.scheduler import ASYNC, LATER, NEVER, Queue, cron, instance, interval, single

EARLIER = datetime(2020, 1, 2, tzinfo=UTC)
HOUR = timedelta(hours=1)
on_sqlite = pytest.mark.only("sqlite")


@pytest.fixture
def t(app, url):
    with isolated(app, url) as t:
        yield t


@pytest.fixture
def bring(app, queue):
    def bring(url=queue.url, prefix=None, **options):
        with closing(Tables(url, prefix)) as tables:
            work = Import(app._core, tables, **options)
            assert work.total() == max(work.pages(), default=0)
            return work.summary

    return bring


@pytest.fixture
def calls(app):
    calls = []
    app.hooks.add_action("sync", lambda *args: calls.append(args))
    return calls


def test_pending_actions_keep_their_arguments_group_order_and_time(app, t, queue, bring, calls):
    queue.install()
    long = ["é🎉\0" * 100]
    queue.add(args='{"b":2,"a":{"url":"a\\/b"}}', due=EARLIER, group="Shop", priority=20)
    queue.add(args="0" * 32, extended_args=json.dumps(long), due=EARLIER, group="0", priority=0)
    queue.add(args='["undated"]', due=NEVER, group="")
    queue.add(args="[1.5,null]", schedule=single(LATER))
    queue.add("odd hook %é")
    assert bring().imported == {"waiting": 5}
    found = {each.job_id: each for each in app.actions.get_scheduled()}
    first, second, _, later, odd = (found[job_id] for job_id in sorted(found))
    assert (first.group, first.order, first.run_at, first.state) == ("Shop", 20, EARLIER, "ready")
    assert (second.group, second.order, odd.hook) == (None, 0, "odd hook %é")
    assert app.actions.next_scheduled("sync", [1.5, None]) == later.run_at == LATER
    t.drain(concurrency=1)
    assert calls == [tuple(long), ("undated",), (2, {"url": "a/b"})]
    t.advance(LATER - app.status().time)
    t.drain()
    assert calls[3:] == [(1.5, None)]
    assert queue.statuses() == ["pending"] * 5


def test_recurring_actions_keep_their_future_runs(app, t, queue, bring, calls):
    queue.install()
    old, tenth = "ActionScheduler_{}Schedule".format, datetime(2040, 1, 10, tzinfo=UTC)
    version_2 = {
        "Interval": {f"\0{old('Interval')}\0interval_in_seconds": "i:3600;"},
        "Cron": {f"\0{old('Cron')}\0cron": scheduler.cron_expression("0 0 */10 * *")},
    }
    hourly = [interval(each) for each in (3600, 's:4:"3600";', "d:3600.5;")]
    for number, schedule in enumerate([*hourly, instance(old("Interval"), version_2["Interval"])]):
        queue.add(args=f"[{number}]", schedule=schedule, group="shop", priority=7)
    for schedule in (cron("0 0 */10 * *", tenth), instance(old("Cron"), version_2["Cron"])):
        queue.add("report", schedule=schedule, due=tenth)
    assert bring().imported == {"recurring": 6}
    runs = [each.upcoming(4) for each in app.schedules.list()]
    assert runs[:2] == [[tenth + timedelta(days) for days in (0, 10, 20, 31)]] * 2
    assert runs[2:] == [[LATER + n * HOUR for n in range(4)]] * 4
    assert {(a.group, a.order) for a in app.actions.get_scheduled("sync")} == {("shop", 7)}
    t.advance(LATER - app.status().time)
    t.drain()
    assert sorted(calls) == [(0,), (1,), (2,), (3,)]


@on_sqlite
def test_an_overdue_recurring_action_runs_once(t, queue, bring, calls):
    queue.install().add(schedule=interval(86_400 * 365, EARLIER), due=EARLIER)
    bring()
    t.drain()
    assert calls == [()]


def test_failures_are_dead_letters_and_history_comes_on_request(app, t, queue, bring, calls):
    queue.install(9)
    ended = {"due": EARLIER, "attempts": 1, "last_attempt_gmt": EARLIER + HOUR, "claim_id": 4}
    failure = ["action created", "action failed via WP Cron: card\0 declined"]
    queue.add(args="[7]", status="failed", schedule=interval(60), logs=failure, **ended)
    queue.add(status="complete", logs=["action complete via WP Cron"], **ended)
    queue.add(status="canceled")
    assert bring().imported == {"dead": 1}
    (dead,) = t.jobs()
    assert (dead.attempts, dead.finished_at) == (1, EARLIER + HOUR) and "declined" in dead.error
    assert "action created" not in [line.message for line in app.jobs.log(dead.id)]

    again = bring(history=True, logs=True)
    assert (again.imported, again.already) == ({"succeeded": 1, "cancelled": 1}, 1)
    (done,) = t.jobs(state="succeeded")
    assert (done.runner, done.finished_at) == ("WordPress", EARLIER + HOUR)
    lines = [(line.time, line.message) for line in app.jobs.log(done.id)]
    assert (EARLIER, "action complete via WP Cron") in lines
    assert (t.drain(), app.schedules.list()) == (0, [])
    app.jobs.retry(dead.id)
    t.drain()
    assert calls == [(7,)]


def test_importing_again_doubles_nothing(app, t, queue, bring, calls):
    queue.install(8)
    for _ in range(2):
        queue.add(due=EARLIER)
    recurring = queue.add("poll", schedule=interval(3600))
    assert bring().imported == {"waiting": 2, "recurring": 1}
    assert (bring().already, t.drain()) == (3, 2)
    t.advance(timedelta(days=400))
    app.clean()
    assert t.jobs() == []
    queue.sql("UPDATE @actions SET status = 'complete' WHERE action_id = %s", recurring)
    queue.add("poll", schedule=interval(3600, LATER + HOUR, first=LATER), due=LATER + HOUR)
    again = bring(move=True)
    assert (again.imported, again.already, again.moved) == ({}, 3, 3)
    assert bring(move=True, history=True).imported == {"succeeded": 1}
    assert (t.drain(), len(app.schedules.list())) == (0, 1)


def test_imports_at_the_same_time_double_nothing(app, queue, bring, monkeypatch):
    monkeypatch.setattr(stored_actions, "PAGE", 10)
    queue.install().add_many(("sync", "[]", LATER, ASYNC) for _ in range(100))
    app.migrate()
    with ThreadPoolExecutor() as pool:
        summaries = [*pool.map(lambda _: bring(), range(2))]
    assert sum(each.imported.total() for each in summaries) == app.jobs.count() == 100


@on_sqlite
def test_rows_that_cannot_come_are_listed_and_left_alone(app, queue, bring):
    queue.install()
    cases = [
        ("claimed", {"claim_id": 3}),
        ("claimed", {"status": "in-progress"}),
        ("status is 'odd'", {"status": "odd"}),
        *(("arguments", {"args": args}) for args in ("[1,", "7", None, r'["\ud800"]')),
        ("arguments", {"extended_args": "[" * 4000 + "]" * 4000}),
        ("hook", {"hook": ""}),
        ("too long", {"hook": "h%" * 95}),
        ("group", {"group": "a\nb"}),
        *(("cannot be read", {"schedule": each}) for each in (None, "", single(LATER)[:-9])),
        ("only PHP", {"schedule": instance("Shop_LunarSchedule", {})}),
        ("only PHP", {"schedule": "i:1;"}),
        *(("no interval", {"schedule": interval(each)}) for each in ("N;", "d:INF;", "a:0:{}")),
        ("more than zero", {"schedule": interval(0)}),
        ("nearest weekday", {"schedule": cron("0 0 15W * *")}),
        ("both a day", {"schedule": cron("0 0 13 * 5")}),
        ("certain years", {"schedule": cron("0 0 1 1 * 2100")}),
        ("no run", {"schedule": cron("0 0 30 2 *")}),
        ("year 10000", {"schedule": cron("0 0 1 1 *"), "due": "9999-06-01"}),
    ]
    for _, columns in cases:
        queue.add(**columns)
    before, left = queue.rows(), []
    queue.add("fine")
    summary = bring(move=True, on_left=left.append)
    assert [each.id for each in left] == [row["action_id"] for row in before]
    for (reason, _), each in zip(cases, left, strict=True):
        assert reason in each.reason
    assert (summary.left, summary.moved, queue.rows()[:-1]) == (len(cases), 1, before)
    assert [each.hook for each in app.actions.get_scheduled()] == ["fine"]


@on_sqlite
def test_filters(queue, bring):
    queue.install()
    for hook, group in [("a", "x"), ("a", "y"), ("b", "x"), ("c", "x"), ("it's", None)]:
        queue.add(hook, group=group)
    assert not bring(hooks=["IT'S"], dry_run=True).hooks
    assert bring(hooks=["it's"], dry_run=True).hooks == {"it's"}
    assert bring(groups=["x"], dry_run=True).hooks == {"a", "b", "c"}
    assert bring(hooks=["a", "b"], groups=["x"], move=True).moved == 2
    assert queue.statuses() == ["canceled", "pending", "canceled", "pending", "pending"]


@on_sqlite
def test_the_prefix_is_found_when_there_is_only_one(app, queue, bring):
    with pytest.raises(NotFound, match="has Action Scheduler"):
        bring()
    with closing(Queue(queue.url, "shop_2_")) as other:
        other.install().add()
        assert bring().imported.total() == 1
    with pytest.raises(NotFound, match="one of these prefixes: shop_2_"):
        bring(prefix="wp_")
    queue.install().add()
    with pytest.raises(ConfigurationError, match="Give a prefix: shop_2_, wp_"):
        bring()
    assert (bring(prefix="wp_").imported.total(), app.jobs.count()) == (1, 2)
    queue.sql("ALTER TABLE @actions DROP priority")
    with pytest.raises(SchemaMismatch, match="Update Action Scheduler"):
        bring(prefix="wp_")


@on_sqlite
@pytest.mark.parametrize("schema", [7, 8, 9])
def test_a_move_cancels_on_the_site_and_frees_the_unique_key(app, queue, bring, schema):
    queue.install(schema).add(due=EARLIER, **({"unique_key": "v1:a"} if schema == 9 else {}))
    queue.add(schedule=interval(60))
    queue.add(status="failed")
    assert bring(move=True).moved == 2
    assert queue.statuses() == ["canceled", "canceled", "failed"]
    assert not any(row.get("unique_key") for row in queue.rows())
    assert [row["message"] for row in queue.rows("logs")] == ["action canceled: moved to Ensue"] * 2
    assert (queue.run_batch(), len(app.actions.get_scheduled())) == ([], 2)


@on_sqlite
def test_what_a_broken_move_has_canceled_comes_with_the_next_import(app, queue, bring):
    queue.install().add()
    queue.add(schedule=interval(60))
    with proxied(queue.url) as proxy, pytest.raises(DatabaseUnavailable):
        proxy.lose_reply = lambda: "canceled" in queue.statuses()
        bring(proxy.url, move=True)
    assert (queue.statuses(), app.actions.get_scheduled()) == (["canceled"] * 2, [])
    assert NEVER not in [row["last_attempt_gmt"] for row in queue.rows()], "PHP would delete them"
    logs = queue.rows("logs")
    assert (bring().imported, queue.rows("logs")) == ({"waiting": 1, "recurring": 1}, logs)
    assert (bring(move=True).already, bring().already) == (2, 0)


def test_beside_a_runner_each_action_runs_once_on_one_side(app, t, queue, calls, monkeypatch):
    monkeypatch.setattr(stored_actions, "PAGE", 20)
    queue.install().add_many(("sync", f"[{n}]", EARLIER, ASYNC) for n in range(200))
    ran, stop = queue.run_batch(5), Event()

    def php():
        while not stop.is_set():
            ran.extend(queue.run_batch(5))

    app.migrate()
    with closing(Tables(queue.url, None)) as tables, ThreadPoolExecutor() as pool:
        pages = Import(app._core, tables, move=True).pages()
        next(pages)
        runner = pool.submit(php)
        try:
            list(pages)
        finally:
            stop.set()
        runner.result()
    t.drain()
    assert calls
    assert sorted([*map(json.loads, ran), *map(list, calls)]) == [[n] for n in range(200)]


@on_sqlite
def test_an_action_claimed_after_it_was_read_stays_with_php(app, queue, bring):
    queue.install().add(due=EARLIER)
    queue.add(status="odd")  # listing it is a moment between the reading and the canceling
    summary = bring(move=True, on_left=lambda _: queue.sql("UPDATE @actions SET claim_id = 9"))
    assert (summary.left, summary.moved, app.jobs.count()) == (2, 0, 0)
    assert queue.statuses()[0] == "pending"
