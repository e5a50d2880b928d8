import dataclasses
import subprocess
import sys

import attrs
import msgspec
import pydantic
import pytest

from ensue.errors import ConfigurationError
from ensue.messages import Change, Command, Event, NamedStructMeta, resolve


class OrderEvent(Event, name="order", aliases=["purchase"], version=3):
    order_id: str
    note: str = ""


class Paid(OrderEvent, aliases=("Settled",)):
    amount: int


def test_messages_are_frozen_and_keyword_only_at_every_level():
    paid = Paid(order_id="A", amount=1)
    with pytest.raises(AttributeError):
        paid.amount = 2
    with pytest.raises(TypeError):
        Paid("A", "", 1)
    assert paid.replace(amount=2) == Paid(order_id="A", amount=2)
    assert paid.amount == 1


def test_options_are_not_inherited_but_make_up_the_lineage():
    info = Paid.__ensue__
    assert (info.name, info.aliases, info.version) == ("Paid", ("Settled",), 1)
    assert info.names == ("Paid", "Settled")
    assert info.lineage == ("Paid", "Settled", "order", "purchase")
    assert OrderEvent.__ensue__.version == 3
    assert Event.__ensue__.name == "Event"


def test_a_single_alias_is_not_split_into_letters():
    class Ship(Command, aliases="Send"):
        name: str
        version: int

    assert Ship.__ensue__.lineage == ("Ship", "Send")


@pytest.mark.parametrize("name", ["", "a b", "a\n", "a\0", "a\xa0b", "\ud800", "x" * 201, 7])
def test_bad_names_are_refused(name):
    for options in ({"name": name}, {"aliases": [name]}):
        with pytest.raises(ConfigurationError, match="1 to 200 characters"):

            class Bad(Event, **options): ...


@pytest.mark.parametrize("version", [0, -1, "2", 1.5, True])
def test_bad_versions_are_refused(version):
    with pytest.raises(ConfigurationError, match="version of Bad"):

        class Bad(Event, version=version): ...


def test_a_field_may_not_hide_a_method():
    with pytest.raises(ConfigurationError, match="hides the method"):

        class Bad(Event):
            replace: bool

    assert resolve([Event], ["Bad"]) is None


def test_the_metaclass_also_makes_mutable_structs():
    class State(msgspec.Struct, metaclass=NamedStructMeta, name="state"):
        count: int = 0

    state = State()
    state.count += 1
    assert (state, State.__ensue__.name) == (State(count=1), "state")


def test_resolve_takes_the_nearest_known_name():
    assert resolve([OrderEvent], Paid.__ensue__.lineage) is Paid
    assert resolve([OrderEvent], ["Settled", "order"]) is Paid
    assert resolve([OrderEvent], ["NotImported", "purchase"]) is OrderEvent
    assert resolve([Paid], ["order"]) is None


def test_resolve_prefers_a_declared_class_and_then_the_latest():
    class First(OrderEvent, name="twin"): ...

    class Second(OrderEvent, name="twin"): ...

    assert resolve([OrderEvent], ["twin"]) is Second
    assert resolve([OrderEvent, First], ["twin"]) is First


@pytest.mark.parametrize(
    "record",
    [
        dict,
        msgspec.defstruct("Order", ["status", "total"]),
        dataclasses.make_dataclass("Order", ["status", "total"]),
        attrs.make_class("Order", ["status", "total"]),
        pydantic.create_model("Order", status=(str, ...), total=(int, ...)),
    ],
)
def test_change_names_the_fields_that_differ(record):
    old, new = record(status="open", total=5), record(status="paid", total=5)
    change = Change(old=old, new=new)
    assert change.fields == {"status"}
    assert change.has_changed("status")
    assert not change.has_changed("total")
    with pytest.raises(ConfigurationError, match=r"'staus'.*status, total"):
        change.has_changed("staus")
    assert Change(old=None, new=new).fields == {"status", "total"}
    assert Change(old=old, new=None).fields == {"status", "total"}


def test_change_tells_a_missing_key_from_none():
    assert Change(old={}, new={"note": None}).fields == {"note"}


def test_a_change_of_scalars_has_no_fields_to_ask_about():
    with pytest.raises(ConfigurationError, match=r"\.old and \.new"):
        Change(old=1, new=2).has_changed("real")


def test_no_database_or_model_library_is_imported():
    script = "import sys, ensue.inline, ensue.codec; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "ensue.codec" in loaded
    assert not {"sqlalchemy", "pydantic", "attrs"}.intersection(loaded)
