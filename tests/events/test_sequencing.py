"""Positions and idempotency keys, with transactions that overlap."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from ensue import App, Event, current_job

servers = pytest.mark.only("postgresql", "mysql")


class Noted(Event):
    text: str


@pytest.fixture
def got(app):
    got = []

    @app.subscriber
    def watch(event: Noted):
        got.append((current_job().event.position, event.text))

    return got


@servers
@pytest.mark.pitfall("pg-commit-order")
def test_an_event_that_commits_late_is_numbered_late_and_not_skipped(app, engine, got):
    with engine.begin() as slow:
        early_id = app.publish(Noted(text="slow"), tx=slow)
        assert app.publish(Noted(text="quick")) > early_id
        app.drain()
        assert got == [(1, "quick")]
    app.drain()
    assert got == [(1, "quick"), (2, "slow")]


@servers
@pytest.mark.pitfall("pg-dead-gap")
def test_a_rollback_leaves_no_gap_while_another_transaction_idles(app, engine, got):
    with engine.connect() as idle, engine.connect() as undone:
        app.publish(Noted(text="never"), tx=idle)
        app.publish(Noted(text="undone"), tx=undone)
        undone.rollback()
        for text in ("a", "b"):
            app.publish(Noted(text=text))
            app.drain()
            app.close()
    assert got == [(1, "a"), (2, "b")]


@pytest.mark.pitfall("my-collation")
def test_a_key_publishes_once_and_similar_keys_stay_distinct(app, got):
    keys = ["key", "KEY", "key ", "kéy"]
    ids = [app.publish(Noted(text=key), idempotency_key=key) for key in keys]
    assert app.publish(Noted(text="again"), idempotency_key="key") == ids[0]
    app.drain()
    assert app.publish(Noted(text="again"), idempotency_key="KEY") == ids[1]
    assert app.drain() == 0
    assert [text for _, text in got] == keys


def test_a_key_in_a_callers_transaction_counts_only_if_it_commits(app, engine, got):
    with engine.connect() as connection:
        app.publish(Noted(text="undone"), tx=connection, idempotency_key="k")
        connection.rollback()
        first = app.publish(Noted(text="first"), tx=connection, idempotency_key="k")
        app.publish(Noted(text="second"), tx=connection, idempotency_key="k")
        app.publish(Noted(text="other"), tx=connection, idempotency_key="K")
        connection.commit()
        assert app.publish(Noted(text="before routing"), idempotency_key="k") == first
        app.drain()
        assert app.publish(Noted(text="third"), tx=connection, idempotency_key="k") == first
        connection.commit()
    app.drain()
    assert got == [(1, "first"), (2, "other")]
    assert app.events.count() == 2


@servers
def test_callers_with_one_key_never_wait_for_each_other(app, engine, got):
    with engine.begin() as one, engine.begin() as two:
        for connection, key in [(one, "a"), (two, "b"), (one, "b"), (two, "a"), (None, "a")]:
            app.publish(Noted(text=key), tx=connection, idempotency_key=key)
        app.drain()
    app.drain()
    assert got == [(1, "a"), (2, "b")]


def test_racing_publishers_and_routers_deliver_each_key_once(app, url, engine, got):
    keys, barrier, router = [str(n) for n in range(15)], Barrier(6), App(url)
    app.migrate()

    def publish(number):
        for key in keys:
            barrier.wait(60)
            if number % 2:
                app.publish(Noted(text=key), idempotency_key=key)
            else:
                with engine.begin() as connection:
                    app.publish(Noted(text=key), tx=connection, idempotency_key=key)

    with app.worker(), router.worker(), ThreadPoolExecutor(6) as threads:
        list(threads.map(publish, range(6)))
    router.close()
    app.drain()
    assert sorted(text for _, text in got) == sorted(keys)
    assert sorted(position for position, _ in got) == list(range(1, 16))
