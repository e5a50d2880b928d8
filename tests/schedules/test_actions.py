"""`app.actions`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

import ensue

HOUR = timedelta(hours=1)
on_sqlite = pytest.mark.only("sqlite")


@pytest.fixture
def calls(app):
    calls = []
    app.hooks.add_action("sync", lambda *args: calls.append(args))
    return calls


def test_actions_fire_their_hook_in_order(app, t, calls):
    app.actions.schedule_single(app.status().time + HOUR, "sync", ["later"])
    job = app.actions.enqueue_async("sync", [1, {"b": 1, "a": 2}], group="shop")
    app.actions.enqueue_async("sync", order=1)
    t.drain()
    assert calls == [(), (1, {"b": 1, "a": 2})]
    (found,) = app.jobs.list(search="sync", group="shop")
    assert (found.id, found.name, found.args["args"][0]) == (job.id, "action:sync", 1)
    t.advance(HOUR)
    t.drain()
    assert calls[-1] == ("later",)


@on_sqlite
def test_async_callbacks_are_awaited_and_failures_retried(app, t):
    attempts = []

    @app.hooks.add_action("100% odd")
    async def flaky():
        await asyncio.sleep(0)
        attempts.append(ensue.current_job().attempt)
        assert len(attempts) > 1

    job = asyncio.run(app.actions.aenqueue_async("100% odd"))
    t.drain(raise_errors=False)
    t.advance(HOUR)
    t.drain()
    assert (attempts, app.jobs.get(job.id).state) == ([1, 2], "succeeded")


@pytest.mark.pitfall("unknown-handler")
def test_an_action_with_no_callback_waits_visibly(app, t):
    app.task(name="sync")(lambda args: None)
    job = app.actions.enqueue_async("sync")
    assert t.drain() == 0
    assert [(each.name, each.known) for each in app.status().unserved] == [("action:sync", False)]
    app.hooks.add_action("sync", lambda: None)
    with app.worker():
        assert app.jobs.wait(job.id, timeout=30).attempts == 1
        assert "action:sync" in app.status().workers[0].handlers


@on_sqlite
def test_a_callback_removed_in_mid_batch_leaves_the_rest_waiting(app, t):
    app.hooks.add_action("once", lambda: app.hooks.remove_all_actions("once"))
    for _ in range(3):
        app.actions.enqueue_async("once")
    t.drain()
    assert (app.jobs.count(state="succeeded"), len(app.actions.get_scheduled("once"))) == (1, 2)


def test_unique_goes_by_hook_arguments_and_group(app, t, calls, engine):
    def add(args, hook="sync", **options):
        return app.actions.enqueue_async(hook, args, unique=True, **options)

    first = app.actions.enqueue_async("sync", [{"a": 1, "b": 2}])
    assert add([{"b": 2, "a": 1}]) == ensue.Enqueued(first.id, duplicate=True)
    others = [add([{"a": 2, "b": 1}]), add(["x"]), add(["X"]), add(["x"], group="g")]
    assert not any(each.duplicate for each in [*others, add(["x"], "Sync")])
    with engine.begin() as connection:
        assert [add([9], tx=connection).duplicate for _ in range(2)] == [False, True]
        assert app.actions.has_scheduled("sync", [9], tx=connection)
        assert not app.actions.has_scheduled("sync", ["X"], "g", tx=connection)
    assert t.drain() == 6
    assert not add(["x"]).duplicate


def test_recurring_actions(app, t, calls, go_to):
    go_to(2040, 1, 1, 0, 10)
    midnight = datetime(2040, 1, 1, tzinfo=UTC)
    hourly = app.actions.schedule_recurring(midnight, HOUR, "sync", [1], group="g")
    assert app.actions.schedule_cron(None, "@daily", "sync", [1], group="g", unique=True) == hourly
    app.actions.schedule_cron(midnight + 2 * HOUR, "0 * * * *", "sync", [2])
    for _ in range(2):
        t.drain()
        t.advance(HOUR)
    assert calls == [(1,), (1,)]
    assert app.actions.next_scheduled("sync", [2]) == midnight + 2 * HOUR
    t.drain(queues="other")
    assert app.actions.unschedule("sync", [1]).group == "g"
    assert not app.actions.has_scheduled("sync", [1])
    assert app.actions.unschedule_all("sync") == 2
    t.advance(HOUR)
    assert (t.drain(), app.schedules.list()) == (0, [])


def test_finding_and_unscheduling(app, t, calls):
    actions, now = app.actions, app.status().time
    for hours, group in [(3, "a"), (1, "b"), (2, None)]:
        actions.schedule_single(now + hours * HOUR, "sync", [hours], group=group, order=hours)
    actions.enqueue_async("other", group="a")

    def found(*args, **filters):
        return [each.order for each in actions.get_scheduled(*args, **filters)]

    assert (found(), found("sync", limit=1, offset=1)) == ([10, 1, 2, 3], [2])
    assert (found(group="a"), found(group=""), found(args=[])) == ([10, 3], [2], [10])
    assert found(since=now + HOUR, until=now + 2 * HOUR) == [1, 2]
    assert (actions.next_scheduled("sync"), actions.next_scheduled("no")) == (now + HOUR, None)
    assert (actions.unschedule("sync").args, actions.unschedule("sync", [1])) == ([1], None)
    assert actions.unschedule_all(group="a") == 2
    assert (found(state=" Pending"), found("sync", state="canceled")) == ([2], [1, 3])


def test_a_task_with_a_similar_name_is_no_action(app):
    app.task(name="Action:sync")(lambda: None).using(group="g").enqueue()
    assert (app.actions.get_scheduled(), app.actions.unschedule_all(group="g")) == ([], 0)


def test_actions_join_the_callers_transaction(app, engine):
    app.actions.enqueue_async("kept")
    with engine.connect() as connection:
        app.actions.enqueue_async("sync", tx=connection)
        app.actions.schedule_recurring(None, HOUR, "sync", unique=True, tx=connection)
        assert app.actions.unschedule_all("kept", tx=connection) == 1
        connection.rollback()
    assert [each.hook for each in app.actions.get_scheduled()] == ["kept"]


@on_sqlite
@pytest.mark.parametrize(
    ("call", "problem"),
    [
        (lambda a: a.enqueue_async("sync", "42"), "a list"),
        (lambda a: a.enqueue_async("sync", [object()]), "no form for it"),
        (lambda a: a.enqueue_async("x" * 194), "too long"),
        (lambda a: a.enqueue_async("sync", priority=1), "no option priority="),
        (lambda a: a.enqueue_async("sync", order="1"), "whole number"),
        (lambda a: a.schedule_single(1700000000, "sync"), "datetime"),
        (lambda a: a.schedule_recurring(None, 0, "sync"), "more than zero"),
        (lambda a: a.unschedule(None), "A hook is named"),
        (lambda a: a.unschedule_all(), "a hook or a group"),
        (lambda a: a.get_scheduled(state="late"), "not a state"),
    ],
)
def test_bad_input_is_refused(app, call, problem):
    with pytest.raises(ensue.EnsueError, match=problem):
        call(app.actions)
    assert app.actions.get_scheduled() == []


def test_matches_are_found_behind_others_of_the_same_length(app):
    given = [{"a": 2, "b": 1}, {"a": 1, "b": 3}, {"b": 2, "a": 1}, {"a": 1, "b": 2}]
    ids = [app.actions.enqueue_async("sync", [each]).id for each in given]
    for limit in (0, 1, 2, 3, None):
        found = app.actions.get_scheduled("sync", [{"a": 1, "b": 2}], limit=limit)
        assert [each.job_id for each in found] == ids[2:][:limit]
    assert not app.actions.has_scheduled("sync", [{"a": 9, "b": 9}])


@on_sqlite
def test_the_handlers_include_actions_however_they_are_read(app, t, calls):
    app.task(name="plain")(lambda: None)
    app.hooks.add_action("too long for a job " * 20 + "name", print)
    handlers = app._core.handlers
    assert list(handlers) == [each.name for each in handlers.values()] == ["plain", "action:sync"]
    assert dict(handlers.items()) == dict(handlers) == {name: handlers[name] for name in handlers}
    assert len(handlers) == 2
    app.actions.enqueue_async("sync")
    t.drain()
    assert calls == [()]
    app.hooks.remove_all_actions("sync")
    assert list(handlers.keys()) == ["plain"]
    with pytest.raises(KeyError):
        handlers["action:sync"]
