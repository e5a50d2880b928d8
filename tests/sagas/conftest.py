"""A saga that does whatever each event tells it to, and commands that a test can steer."""

from collections import defaultdict
from threading import Event as Gate

import pytest

from ensue import Command, Event, Retry, Saga, handles, starts
from ensue.testing import isolated


class Do(Command):
    id: str
    what: str


class Undo(Command):
    id: str
    what: str


class Order(Event):
    id: str
    do: tuple[str, ...] = ()
    say: str | None = None
    timeout: int | None = None
    then: str | None = None


class Begun(Order): ...


class Told(Order): ...


class Expired(Event):
    id: str


class World:
    Do, Undo, Begun, Told, Expired = Do, Undo, Begun, Told, Expired

    def __init__(self, app, t):
        self.app, self.t = app, t
        self.done, self.broken, self.gates = [], set(), {}
        self.entered = defaultdict(Gate)
        world = self

        @app.saga(key="id", retry=Retry(times=0))
        class Flow(Saga):
            seen: int = 0

            @starts
            def begun(self, event: Begun):
                return self.obey(event)

            @handles
            def told(self, event: Told):
                return self.obey(event)

            @handles
            def expired(self, event: Expired):
                self.abort("too slow")

            def obey(self, event):
                self.seen += 1
                world.attempt(f"step {event.then}")
                for what in event.do:
                    self.on_abort(Undo(id=self.key, what=what))
                if event.timeout:
                    self.timeout(Expired(id=self.key), after=event.timeout)
                if event.then == "finish":
                    self.finish()
                elif event.then == "abort":
                    self.abort("told to")
                elif event.then == "cancel timeout":
                    self.cancel_timeout(Expired)
                return [Do(id=self.key, what=w) for w in (*event.do, event.say) if w]

        @app.command(retry=Retry(times=1, delay=10), queue="commands")
        def do(command: Do):
            world.attempt(command.what)
            world.done.append(command.what)

        @app.command(retry=Retry(times=1, delay=10), queue="commands")
        def undo(command: Undo):
            world.attempt(f"undo {command.what}")
            world.done.append(f"undo {command.what}")

        self.Flow = Flow

    def attempt(self, what):
        self.entered[what].set()
        if what in self.gates:
            assert self.gates[what].wait(60)
        if what in self.broken:
            raise RuntimeError(f"{what} is broken")

    def hold(self, what):
        return self.gates.setdefault(what, Gate())

    def begin(self, **order):
        return self.app.publish(Begun(id="A", **order))

    def tell(self, **order):
        return self.app.publish(Told(id="A", **order))

    def drain(self, **options):
        self.t.drain(raise_errors=False, **options)
        return self.saga

    def exhaust_retries(self):
        self.drain()
        self.t.advance(60)
        return self.drain()

    @property
    def saga(self):
        return self.app.sagas.get(self.Flow, "A")

    @property
    def history(self):
        return [(each.kind, each.message) for each in self.app.sagas.history(self.Flow, "A")]

    @property
    def kinds(self):
        return [kind for kind, _ in self.history]

    @property
    def unfinished_jobs(self):
        return [job for job in self.t.jobs() if job.state not in ("succeeded", "cancelled")]


@pytest.fixture
def t(app, url):
    with isolated(app, url) as t:
        yield t


@pytest.fixture
def w(app, t):
    world = World(app, t)
    yield world
    for gate in world.gates.values():
        gate.set()
