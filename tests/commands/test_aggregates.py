import asyncio
from contextlib import suppress
from decimal import Decimal
from typing import Self
from uuid import UUID, uuid4

import pytest
from msgspec import Struct
from sqlalchemy.ext.asyncio import create_async_engine

from ensue import (
    Aggregate,
    AlreadyDone,
    App,
    Command,
    ConfigurationError,
    Conflict,
    Event,
    InvalidPayload,
    InvalidState,
    Module,
    Rejected,
    applies,
    decides,
)
from ensue.testing import isolated

sqlite = pytest.mark.only("sqlite")


class Put(Command):
    basket: str = "b"
    item: str = "x"


class Other(Command):
    pass


class WasPut(Event):
    item: str


def states(app):
    return [job.state for job in reversed(app.jobs.list())]


def test_execute_decides_on_what_came_before(shop):
    app = shop.app
    assert app.execute(shop.Add(units=0)) == []
    assert app.execute(shop.Add()) == [shop.Added(sku="a")]
    assert app.execute(shop.Take()) == [shop.Taken(sku="a", left=0)]
    with pytest.raises(Rejected, match="Sold out"):
        app.execute(shop.Take())
    with pytest.raises(AlreadyDone):
        app.execute(shop.Add(units=-1))
    assert [(e.stream, e.version) for e in app.events.list()] == [("Stock:a", 2), ("Stock:a", 1)]


def test_it_commits_with_the_callers_transaction(shop, engine, async_engine_url):
    app = shop.app

    async def main():
        async_engine = create_async_engine(async_engine_url)
        async with async_engine.connect() as tx:
            for end in (tx.rollback, tx.commit):
                await app.aexecute(shop.Add(units=40), tx=tx, idempotency_key="b")
                assert (await app.aload(shop.Stock, "a", tx=tx)).left == 80
                await end()
        await async_engine.dispose()

    with engine.connect() as tx:
        for end in (tx.rollback, tx.commit):
            app.execute(shop.Add(units=40), tx=tx, idempotency_key="a")
            assert (shop.left(tx=tx), shop.left("b", tx=tx)) == (40, 0)
            end()
    asyncio.run(main())
    with suppress(KeyError), app.transaction():
        app.execute(shop.Take())
        assert shop.left() == 79
        raise KeyError
    assert app.execute(shop.Take()) == [shop.Taken(sku="a", left=79)]


def test_expected_versions(shop):
    app = shop.app
    app.execute(shop.Add(), expected_version=0)
    with pytest.raises(Conflict, match="at version 1, not 0"):
        app.execute(shop.Add(), expected_version=0)
    for way in (app.execute, app.send):
        for bad in ("1", -1, True):
            with pytest.raises(ConfigurationError, match="whole number"):
                way(shop.Add(), expected_version=bad)
    app.send(shop.Add(), expected_version=1)
    app.send(shop.Add(), expected_version=1)
    app.drain()
    assert (states(app), app.aggregates.version(shop.Stock, "a")) == (["succeeded", "dead"], 2)


def test_sent_commands_keep_their_order_past_a_rejection(shop):
    app = shop.app
    for command in (shop.Take, shop.Add, shop.Take, shop.Take, shop.Add, shop.Add):
        for sku in "abc":
            app.send(command(sku=sku))
    app.drain(concurrency=4)
    ends = ["dead", "succeeded", "succeeded", "dead", "succeeded", "succeeded"]
    assert states(app) == [state for state in ends for _ in "abc"]
    app.jobs.retry_all(state="dead")
    app.drain(concurrency=4)
    assert [shop.left(sku) for sku in "abc"] == [0, 0, 0]


def test_order_holds_for_a_sender_without_the_aggregate(shop, app):
    for command in (shop.Take(sku="a"), shop.Add(sku="a"), shop.Add(sku="b"), shop.Take(sku="b")):
        app.send(command)
    shop.app.drain()
    assert states(app) == ["dead", "succeeded", "succeeded", "succeeded"]


def test_a_delayed_command_holds_up_no_other(shop, url):
    with isolated(shop.app, url) as t:
        shop.app.send(shop.Take(), delay=600, idempotency_key="k")
        shop.app.send(shop.Add())
        t.drain()
        assert shop.left() == 1
        t.advance(601)
        t.drain()
        assert shop.left() == 0


def test_a_command_sent_before_its_handler_became_an_aggregate(shop, app):
    app.command(lambda command: None, on=shop.Add, name="Add", serial_by="units")
    app.send(shop.Add(units=1))
    app.send(shop.Add(units=2))
    shop.app.drain()
    assert shop.left() == 3


@sqlite
def test_a_jobs_args_have_their_own_types(shop):
    sent = shop.app.send(shop.Add(price=Decimal("9.90")))
    assert shop.app.jobs.get(sent.id).args == {"sku": "a", "units": 1, "price": Decimal("9.90")}


@pytest.mark.pitfall("my-collation")
def test_alike_keys_are_distinct_streams(shop):
    skus = ["a", "A", "a ", "á", "", "a\0", "😀", "x" * 500, "x" * 501]
    for units, sku in enumerate(skus, 1):
        shop.app.execute(shop.Add(sku=sku, units=units), idempotency_key=f"k{sku[:1]}{units // 3}")
        shop.app.send(shop.Add(sku=sku, units=units))
    shop.app.drain()
    assert [shop.left(sku) for sku in skus[2:]] == [2 * n for n in range(3, len(skus) + 1)]
    assert (shop.left("a"), shop.left("A")) == (2, 4)


class Lining(Struct, frozen=True):
    items: list[str] = []


@sqlite
def test_careless_methods_cannot_corrupt_state(app):
    @app.aggregate(key="basket")
    class Basket(Aggregate):
        lining: Lining = Lining()

        @decides
        def put(self, command: Put) -> list[WasPut]:
            self.lining.items.append("stray")
            with pytest.raises(AttributeError):
                self.lining = Lining()
            return [WasPut(item=command.item)] * 40

        @applies
        def was_put(self, event: WasPut) -> Self:
            self.lining.items.append(event.item)
            return self

    app.execute(Put(item="x"))
    app.load(Basket, "b").lining.items.clear()
    app.execute(Put(item="y"))
    app.listener(lambda event: 1 / (event.item != "vetoed"), on=WasPut)
    with pytest.raises(ZeroDivisionError):
        app.execute(Put(item="vetoed"))
    app.execute(Put(item="z"))
    assert app.load(Basket, "b").lining.items == ["x"] * 40 + ["y"] * 40 + ["z"] * 40
    assert app.load(Basket, "another").lining.items == []


@sqlite
def test_an_event_that_cannot_be_applied_is_not_stored(app):
    @app.aggregate(key="basket")
    class Basket(Aggregate):
        @decides
        def put(self, command: Put):
            return WasPut(item="x") if command.item else Other()

        @applies
        def was_put(self, event: WasPut) -> Self:
            self.replace()

    with pytest.raises(InvalidState, match="returns the next state"):
        app.execute(Put())
    with pytest.raises(InvalidPayload, match="only events"):
        app.execute(Put(item=""))
    assert app.events.count() == 0


@sqlite
def test_an_aggregate_cannot_call_another(shop):
    app, calls = shop.app, []
    app.command(calls.append, on=Other, name="other")
    app.execute(shop.Add())
    for call in (
        lambda: app.execute(shop.Add(sku="b")),
        lambda: app.execute(Other()),
        lambda: app.send(shop.Add(sku="b")),
        lambda: app.publish(WasPut(item="x")),
        lambda: shop.left("b"),
    ):
        shop.meanwhile.append(call)
        with pytest.raises(InvalidState, match="cannot reach another"):
            app.execute(shop.Take())
    assert (calls, app.events.count(), app.jobs.count()) == ([], 1, 0)


def test_a_listener_can_veto_and_can_follow_up(shop):
    app = shop.app

    @app.listener(on=shop.Taken)
    def restock(event):
        app.execute(shop.Add(sku=event.sku))
        if event.sku == "b":
            raise PermissionError

    for sku in "ab":
        app.execute(shop.Add(sku=sku))
    app.execute(shop.Take())
    with pytest.raises(PermissionError):
        app.execute(shop.Take(sku="b"))
    assert [app.aggregates.version(shop.Stock, sku) for sku in "ab"] == [3, 1]
    sent = app.send(shop.Take())
    app.drain()
    assert "cannot execute a command on Stock:a" in app.jobs.get(sent.id).error


@sqlite
def test_an_aggregate_in_a_module(app):
    store = Module("store")

    @store.aggregate(key=("basket", "item"))
    class Basket(Aggregate):
        @decides
        def put(self, command: Put) -> WasPut:
            return WasPut(item=command.item)

    app.include(store)
    store.execute(Put())
    store.send(Put())
    app.drain()
    assert app.aggregates.version(Basket, ("b", "x")) == 2
    assert app.events.list()[0].stream.startswith("store.Basket:")


def test_bad_definitions_are_refused():
    class Required(Aggregate):
        size: int

    class Renamed(Aggregate, aliases=["Old"]):
        pass

    class Keyless(Aggregate):
        @decides
        def other(self, command: Other) -> None: ...

    for cls, cure in [(Required, "a default"), (Renamed, "name='Old'"), (Keyless, "not have")]:
        with pytest.raises(ConfigurationError, match=cure):
            App().aggregate(key="basket")(cls)


@pytest.mark.only("postgresql", "mysql")
def test_a_callers_open_append_holds_up_only_its_own_aggregate(shop, engine):
    app = shop.app
    app.migrate()
    with app.worker():
        with engine.begin() as tx:
            app.execute(shop.Add(sku="a"), tx=tx)
            held_up, other = app.send(shop.Add(sku="a")), app.send(shop.Add(sku="b"))
            assert app.jobs.wait(other.id, timeout=30).state == "succeeded"
        job = app.jobs.wait(held_up.id, timeout=30)
    assert (job.state, job.attempts, shop.left("a")) == ("succeeded", 1, 2)


@pytest.mark.only("sqlite")
def test_an_override_keeps_its_role_and_a_key_needs_all_its_fields(app):
    class Visit(Command):
        site: str = "a"
        page: int = 1

    class Visited(Event): ...

    class Counter(Aggregate):
        total: int = 0

        @decides
        def visit(self, command: Visit):
            return Visited()

        @applies
        def visited(self, event: Visited):
            return self.replace(total=self.total + 1)

    @app.aggregate(key=("site", "page"))
    class Doubler(Counter):
        def visited(self, event: Visited):
            return self.replace(total=self.total + 2)

    app.execute(Visit())
    assert app.load(Doubler, ("a", 1)).total == 2
    for key in ("a", ("a",), {"site": "a", "page": 1}):
        with pytest.raises(ConfigurationError, match=r"tuple of \(site, page\)"):
            app.load(Doubler, key)


@pytest.mark.only("sqlite")
@pytest.mark.parametrize("key", ["till", ("shop", "till")])
def test_a_uuid_key_is_found_however_it_is_spelled(app, key):
    class OpenTill(Command):
        shop: str
        till: UUID

    class TillOpened(Event): ...

    @app.aggregate(key=key)
    class Till(Aggregate):
        @decides
        def open(self, command: OpenTill) -> TillOpened:
            return TillOpened()

    till = uuid4()
    app.execute(OpenTill(shop="North", till=till))
    for typed in (till, str(till).upper(), f" {till.hex}\n"):
        assert app.aggregates.version(Till, typed if key == "till" else ("North", typed)) == 1
