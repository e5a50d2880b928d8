from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Optional

import pytest

from ensue import Bus
from ensue.codec import Arguments, decode_message, encode_message
from ensue.errors import ConfigurationError
from ensue.messages import Command, Event
from ensue.signatures import accepted_types, handler_name, is_async, remember_scope, returned_types

if TYPE_CHECKING:
    from decimal import Context

early_bus = Bus()


@early_bus.listener
def ship(event: Placed | Paid, context: Context | None = None) -> Ship | None: ...


class Placed(Event): ...


class Paid(Event): ...


class Ship(Command): ...


class Mailer:
    def send(self, event: Paid): ...

    @classmethod
    def build(cls, event: Paid): ...

    async def __call__(self, event: Placed): ...


def wrapped(fn):
    return functools.wraps(fn)(lambda *args: fn(*args))


def test_names():
    assert handler_name(ship) == handler_name(wrapped(ship)) == "ship"
    assert handler_name(Mailer().send) == "Mailer.send"
    assert handler_name(Mailer.build) == "Mailer.build"


@pytest.mark.parametrize("fn", [lambda: None, Mailer(), functools.partial(ship, context="secret")])
def test_nameless_callables_need_a_name(fn):
    with pytest.raises(ConfigurationError, match="name=") as caught:
        handler_name(fn)
    assert "secret" not in str(caught.value)


def test_async_is_seen_through_wrappers():
    async def handler(): ...

    assert all(map(is_async, [handler, functools.partial(handler), wrapped(handler), Mailer()]))
    assert not any(map(is_async, [ship, wrapped(ship), Mailer().send, Mailer]))


def test_the_first_parameter_selects():
    def with_dependency(mailer, event: Annotated[Paid, "note"]): ...

    assert accepted_types(ship, Event) == accepted_types(wrapped(ship), Event) == (Placed, Paid)
    assert accepted_types(Mailer().send, Event) == (Paid,)
    assert accepted_types(Mailer(), Event) == (Placed,)
    assert accepted_types(functools.partial(with_dependency, None), Event) == (Paid,)


def test_a_listener_may_come_before_its_event_class():
    assert early_bus.listeners(Paid) == (ship,)


@pytest.mark.parametrize("on", [Paid | Placed, [Paid, Placed], (Paid, Placed | Paid)])
def test_on_stands_in_for_the_annotation(on):
    assert accepted_types(lambda event: None, Event, on) == (Paid, Placed)


def takes_a_command(command: Ship): ...
def takes_the_unimported(event: Context): ...


@pytest.mark.parametrize(
    ("fn", "on", "cure"),
    [
        (lambda event: None, None, "pass on="),
        (lambda: None, Paid, "positional parameter"),
        (Mailer.send, None, "method of an instance"),
        (takes_a_command, None, "Ship, which is no Event"),
        (takes_the_unimported, None, "TYPE_CHECKING"),
        (ship, [], "empty"),
        (ship, "Paid", "a str value"),
        (42, None, "Pass a function"),
    ],
)
def test_what_selects_nothing_is_refused(fn, on, cure):
    with pytest.raises(ConfigurationError, match=cure):
        accepted_types(fn, Event, on)


def test_returned_types():
    def many() -> Optional[list[Ship | Paid] | tuple[Placed, ...]]: ...  # noqa: UP045
    def unimported() -> Context: ...

    assert returned_types(many) == (Ship, Paid, Placed)
    assert returned_types(ship) == (Ship,)
    assert returned_types(unimported) == returned_types(Mailer().send) == ()


def define_locally():
    @dataclass
    class Address:
        city: str

    class Moved(Event):
        to: Address

    def handler(event: Moved): ...
    def task(address: Address): ...

    return Address, Moved, handler, Arguments(task, "task")


def test_local_classes_resolve_after_their_function_has_returned():
    address, moved, handler, arguments = define_locally()
    assert accepted_types(handler, Event) == (moved,)
    assert arguments.decode(arguments.encode((address("Oslo"),), {})) == (address("Oslo"),)
    event = moved(to=address("Oslo"))
    assert decode_message(moved, encode_message(event), 1) == event


def test_each_call_of_a_factory_keeps_its_own_classes():
    def factory():
        class Local(Event): ...

        def handler(event: Local): ...

        remember_scope(handler)
        return Local, handler

    for cls, handler in [factory(), factory()]:
        assert accepted_types(handler, Event) == (cls,)
