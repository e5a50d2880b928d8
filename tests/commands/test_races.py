from contextlib import suppress

import pytest
from sqlalchemy import text

from ensue import Conflict, Rejected
from support.waiting import wait_until


def sold(shop):
    return sorted(each.event.left for each in shop.app.events.list(type=shop.Taken))


def test_threads_never_oversell(shop, together):
    def buy():
        with suppress(Rejected):
            while True:
                shop.app.execute(shop.Take())

    together(lambda: shop.app.execute(shop.Add(units=10)))
    together(buy)
    assert sold(shop) == list(range(40))


def test_processes_that_execute_and_send_never_oversell(shop, project):
    app = shop.app
    app.execute(shop.Add(units=40))
    with app.transaction():
        for _ in range(45):
            app.send(shop.Take())
    project.worker("--processes", 2)
    wait_until(lambda: shop.left() < 40, 60)
    with suppress(Rejected):
        while True:
            app.execute(shop.Take())
    wait_until(lambda: app.jobs.count(state=["succeeded", "dead"]) == 45, 60)
    assert sold(shop) == list(range(40))


def test_racing_twins_get_one_result(shop, together):
    for key in "vwxyz":
        shop.app.execute(shop.Add())
        results = together(lambda key=key: shop.app.execute(shop.Take(), idempotency_key=key))
        assert results == [[shop.Taken(sku="a", left=0)]] * 4
    assert sold(shop) == [0] * 5


@pytest.mark.parametrize("way", ["execute", "send"])
def test_an_overtaken_command_is_decided_again(shop, elsewhere, way):
    app = shop.app
    app.execute(shop.Add(units=2))
    shop.meanwhile.append(lambda: elsewhere(lambda: app.execute(shop.Take())))
    getattr(app, way)(shop.Take(), idempotency_key="k")
    app.drain()
    assert sold(shop) == [0, 1]


def test_listeners_never_hear_of_a_decision_that_lost(shop, elsewhere):
    app, heard = shop.app, []
    app.listener(lambda event: heard.append(event.left), on=shop.Taken)
    app.execute(shop.Add(units=2))
    shop.meanwhile.append(lambda: elsewhere(lambda: app.execute(shop.Take())))
    app.execute(shop.Take())
    assert heard == [1, 0]


def test_another_apps_commands_are_always_seen(shop, app):
    app.aggregate(key="sku")(shop.Stock)
    shop.app.execute(shop.Add())
    shop.app.execute(shop.Take())
    app.execute(shop.Add(units=3))
    assert shop.app.execute(shop.Take(), expected_version=5) == [shop.Taken(sku="a", left=2)]
    app.execute(shop.Take())
    assert shop.app.execute(shop.Take()) == [shop.Taken(sku="a", left=0)]


def test_a_database_that_was_emptied_is_not_mistaken_for_the_old_one(shop, engine):
    shop.app.execute(shop.Add(units=2))
    with engine.begin() as connection:
        connection.execute(text("DELETE FROM ensue_events"))
    with pytest.raises(Rejected):
        shop.app.execute(shop.Take())


@pytest.mark.only("postgresql", "mysql")
@pytest.mark.parametrize("key", [None, "k"])
def test_repeatable_read_raises_conflict(shop, engine, key):
    app = shop.app
    app.execute(shop.Add(units=2))
    with engine.connect().execution_options(isolation_level="REPEATABLE READ") as tx:
        assert shop.left(tx=tx) == 2
        app.execute(shop.Take(), idempotency_key=key)
        with pytest.raises(Conflict):
            app.execute(shop.Take(), tx=tx, idempotency_key=key)
        tx.rollback()
        app.execute(shop.Take(), tx=tx, idempotency_key=key)
        tx.commit()
    assert sold(shop) == ([1] if key else [0, 1])


@pytest.mark.only("postgresql", "mysql")
def test_a_caller_that_lost_at_read_committed_carries_on(shop, engine, elsewhere):
    app = shop.app
    app.execute(shop.Add(units=2))
    shop.meanwhile.append(lambda: elsewhere(lambda: app.execute(shop.Take())))
    with engine.execution_options(isolation_level="READ COMMITTED").begin() as tx:
        app.execute(shop.Take(), tx=tx, idempotency_key="k")
    assert sold(shop) == [0, 1]
