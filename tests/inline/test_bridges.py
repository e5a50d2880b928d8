"""From hooks to typed events."""

import asyncio

import pytest

from ensue import Bus, ConfigurationError, Event, Hooks, InvalidPayload, Module


class UserRegistered(Event):
    user_id: int


def registered(user_id):
    return UserRegistered(user_id=user_id) if user_id else None


def test_a_bridge_dispatches_on_each_bus_and_leaves_the_value():
    hooks, heard = Hooks(), []
    for bus in (Bus(), Bus()):
        bus.listener(heard.append, on=UserRegistered)
        bus.bridge(hooks, "user", registered)
        bus.bridge(hooks, "user", registered)
    hooks.do_action("user", 1, "more than it takes")
    assert hooks.apply_filters("user", 2) == 2
    assert asyncio.run(hooks.aapply_filters("user", 3)) == 3
    assert hooks.apply_filters("user", 0) == 0
    assert [event.user_id for event in heard] == [1, 1, 2, 2, 3, 3]

    assert hooks.remove_action("user", registered)
    assert not hooks.has_action("user")


def test_a_bridge_that_takes_nothing_still_leaves_the_value():
    hooks = Hooks()
    Bus().bridge(hooks, "title", lambda: registered(1))
    assert hooks.apply_filters("title", "kept") == "kept"
    hooks.do_action("title")


def test_bad_bridges_are_refused():
    hooks, bus = Hooks(), Bus()

    async def awaited(): ...

    for fn in (awaited, UserRegistered):
        with pytest.raises(ConfigurationError, match=r"plain function|by position"):
            bus.bridge(hooks, "user", fn)
    with pytest.raises(ConfigurationError, match="Hooks first"):
        bus.bridge("user", registered, hooks)
    hooks.declare_action("tick", "A tick.", {})
    with pytest.raises(ConfigurationError, match="registered needs more"):
        bus.bridge(hooks, "tick", registered)
    bus.bridge(hooks, "user", lambda: "no event")
    with pytest.raises(InvalidPayload):
        hooks.do_action("user")


def test_a_modules_bridge_publishes_once_it_is_included(app):
    users = Module("users")
    users.bridge("user", registered)
    app.include(users)
    app.hooks.do_action("user", 1)
    app.hooks.do_action("user", 0)
    assert asyncio.run(app.hooks.aapply_filters("user", 2)) == 2
    assert sorted(each.event.user_id for each in app.events.list(type=UserRegistered)) == [1, 2]


def test_a_bridged_event_rolls_back_with_the_transaction(app):
    app.bridge("user", registered)
    app.hooks.add_action("user", lambda: 1 / 0, 20)

    async def register():
        async with app.atransaction():
            await app.hooks.ado_action("user", 2)

    with pytest.raises(ZeroDivisionError), app.transaction():
        app.hooks.do_action("user", 1)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(register())
    assert app.events.list(type=UserRegistered) == []


@pytest.mark.only("sqlite")
def test_a_module_sets_up_its_apps_hooks(app):
    prices = Module("prices")
    prices.with_hooks(lambda hooks: hooks.add_filter("price", lambda price: price * 2))
    with pytest.raises(ConfigurationError, match="in no app yet"):
        prices.hooks.apply_filters("price", 2)
    app.include(prices)
    assert prices.hooks is app.hooks
    assert prices.hooks.apply_filters("price", 2) == 4
