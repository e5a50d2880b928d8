from concurrent.futures import ThreadPoolExecutor

import pytest

from ensue import STOP, Bus
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.messages import Command, Event


class Placed(Event): ...


class Rushed(Placed): ...


class Paid(Event): ...


@pytest.fixture
def bus():
    return Bus()


def test_higher_priority_runs_first_and_ties_keep_their_order(bus):
    calls = []
    for name, priority in [("c", 0), ("e", -1), ("a", 5), ("d", 0), ("b", 5)]:
        bus.listener(lambda event, name=name: calls.append(name), priority, on=Placed)
    assert bus.dispatch(Placed()) is True
    assert calls == list("abcde")
    assert [each.priority for each in bus._in_order()] == [5, 5, 0, 0, -1]


def test_bases_and_unions_match_once(bus):
    @bus.listener
    def either(event: Placed | Rushed): ...

    @bus.listener(priority=1)
    def everything(event: Event): ...

    assert bus.listeners(Rushed) == (everything, either)
    assert bus.listeners(Paid) == (everything,)


def test_only_stop_stops(bus):
    calls = []
    bus.listener(lambda event: False, on=Placed)
    bus.listener(calls.append, on=Placed)
    bus.listener(lambda event: STOP, on=Placed)
    bus.listener(lambda event: calls.append("late"), on=Placed)
    assert bus.dispatch(Placed()) is False
    assert calls == [Placed()]


def test_raising_vetoes(bus):
    calls = []
    bus.listener(lambda event: {}["missing"], on=Placed)
    bus.listener(calls.append, on=Placed)
    for _ in range(2):
        with pytest.raises(KeyError, match="missing") as caught:
            bus.dispatch(Placed())
        assert caught.value.__context__ is None
    assert calls == []


def test_a_function_added_again_is_one_listener(bus):
    calls = []
    bus.listener(calls.append, on=Placed)
    bus.listener(calls.append, on=Placed)
    bus.listener(calls.append, priority=3, on=Paid)
    [entry] = bus._in_order()
    assert (entry.priority, entry.types) == (3, (Placed, Paid))
    bus.dispatch(Placed())
    assert bus.remove(calls.append) is True
    assert bus.remove(calls.append) is False
    bus.dispatch(Placed())
    assert calls == [Placed()]


def test_changes_during_a_dispatch_apply_to_the_next(bus):
    calls = []

    @bus.listener
    def once(event: Placed):
        bus.remove(once)
        bus.listener(calls.append, on=Placed)
        calls.append("once")

    bus.dispatch(Placed())
    bus.dispatch(Placed())
    assert calls == ["once", Placed()]


def test_threads_see_their_own_changes(bus):
    def churn(_):
        calls = []
        for _ in range(100):
            mine = Placed()
            listener = bus.listener(lambda event, mine=mine: calls.append(event is mine), on=Placed)
            bus.dispatch(mine)
            assert bus.remove(listener)
            bus.dispatch(mine)
        return sum(calls)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(churn, range(4))) == [100] * 4
    assert bus._in_order() == ()


async def notify(event: Placed): ...
def needs_more(event: Placed, mailer): ...
def generates(event: Placed):
    yield


@pytest.mark.parametrize(
    ("fn", "priority", "cure"),
    [
        (notify, 0, "notify.*subscriber"),
        (needs_more, 0, "only required argument"),
        (generates, 0, "yield"),
        (Placed, 0, "on=Placed"),
        (lambda event: None, 0, "on="),
        (lambda event: None, "high", "must be an int"),
    ],
)
def test_what_cannot_listen_is_refused_at_once(bus, fn, priority, cure):
    with pytest.raises(ConfigurationError, match=cure):
        bus.listener(fn, priority)
    assert bus._in_order() == ()


def test_an_annotation_that_never_resolves_is_reported_at_dispatch(bus):
    @bus.listener
    def typo(event: "Plaecd"): ...  # noqa: F821

    with pytest.raises(ConfigurationError, match="Plaecd"):
        bus.dispatch(Placed())


@pytest.mark.parametrize("event", [Placed, Command(), "placed", None])
def test_only_events_are_dispatched(bus, event):
    with pytest.raises(InvalidPayload, match="instance of an Event"):
        bus.dispatch(event)
