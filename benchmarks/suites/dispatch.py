"""Call listeners inline, with no database. Each listener takes one argument and returns it."""

import timeit
from types import SimpleNamespace

import blinker
import pluggy
import psygnal
import pyee

from benchmarks.report import NO_DATABASE, AtLeast, Measurement, Row, figure
from ensue import Bus, Event, Hooks


class Ping(Event):
    pass


class Contender:
    """Its constructor attaches the listeners; `statement` fires `target` with `event`."""

    label: str
    statement: str


class OurBus(Contender):
    label, statement = "Bus.dispatch", "target.dispatch(event)"

    def __init__(self, listeners):
        self.target = Bus()
        for listener in listeners:
            self.target.listener(listener, on=Ping)


class OurAction(Contender):
    label, statement = "do_action", "target.do_action('ping', event)"

    def __init__(self, listeners):
        self.target = Hooks()
        for listener in listeners:
            self.target.add_action("ping", listener)


class OurFilter(OurAction):
    label, statement = "apply_filters", "target.apply_filters('ping', event)"


class Peer(Contender):
    outside = True


class Psygnal(Peer):
    label, statement = "psygnal emit_fast", "target.emit_fast(event)"

    def __init__(self, listeners):
        self.target = psygnal.SignalInstance((Ping,))
        for listener in listeners:
            self.target.connect(listener)


class Pyee(Peer):
    label, statement = "pyee", "target.emit('ping', event)"

    def __init__(self, listeners):
        self.target = pyee.EventEmitter()
        for listener in listeners:
            self.target.on("ping", listener)


class Blinker(Peer):
    label, statement = "blinker", "target.send(event)"

    def __init__(self, listeners):
        self.target = blinker.Signal()
        for listener in listeners:
            self.target.connect(listener, weak=False)


class Pluggy(Peer):
    label, statement = "pluggy", "target(event=event)"

    def __init__(self, listeners):
        manager, implements = pluggy.PluginManager("bench"), pluggy.HookimplMarker("bench")
        for listener in listeners:
            manager.register(SimpleNamespace(ping=implements(listener)))
        self.target = manager.hook.ping


def rate(contender, listeners, scale):
    """The best of many short runs: on a busy machine, only those go uninterrupted."""
    check(contender, listeners)
    timer = make_timer(contender, [lambda event: event for _ in range(listeners)])
    return 500 / min(timer.repeat(int(400 * scale), 500))


def check(contender, listeners):
    heard = []
    make_timer(contender, [lambda event: heard.append(1) for _ in range(listeners)]).timeit(1)
    if len(heard) != listeners:
        raise RuntimeError(f"{contender.label} called {len(heard)} of {listeners} listeners.")


def make_timer(contender, listeners):
    names = {"target": contender(listeners).target, "event": Ping()}
    return timeit.Timer(contender.statement, globals=names)


@figure("{:,.0f}/s")
def ten_listeners(contender, url, scale):
    return rate(contender, 10, scale)


@figure("{:,.0f}/s")
def one_listener(contender, url, scale):
    return rate(contender, 1, scale)


def row(method, ours, peer, target=None):
    return Row(
        Measurement(method, ours, NO_DATABASE), Measurement(method, peer, NO_DATABASE), target
    )


ROWS = [
    *(row(ten_listeners, OurBus, peer, AtLeast(2)) for peer in (Psygnal, Pyee, Blinker)),
    row(ten_listeners, OurAction, Pluggy, AtLeast(2)),
    row(ten_listeners, OurFilter, Pluggy),
    *(row(one_listener, OurBus, peer) for peer in (Psygnal, Pyee, Blinker)),
    row(one_listener, OurAction, Pluggy),
    row(one_listener, OurFilter, Pluggy),
]
