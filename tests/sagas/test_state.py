"""Keys, state across restarts and deploys, and what a saga may not do."""

from contextlib import closing
from datetime import date
from enum import Enum
from uuid import UUID

import pytest

from ensue import (
    App,
    Command,
    ConfigurationError,
    Event,
    InvalidPayload,
    InvalidState,
    Retry,
    Saga,
    handles,
    starts,
)


class Size(Enum):
    LARGE = "large"


class Keyed(Event):
    number: int = 7
    uuid: UUID = UUID(int=1)
    day: date = date(2030, 1, 2)
    size: Size = Size.LARGE
    text: str = "é\0\n" * 200
    nothing: str | None = None


class Began(Keyed): ...


class Rang(Keyed): ...


class Ping(Command): ...


def test_a_key_keeps_its_type_in_every_step(app, t):
    event, seen = Began(), {}
    keys = {
        "Int": ("number", 7),
        "Uuid": ("uuid", event.uuid),
        "Text": ("text", event.text),
        "Several": (("day", "size", "number"), (event.day, Size.LARGE, 7)),
        "Computed": (lambda e: e.uuid, event.uuid),
        "Absent": ("nothing", None),
    }
    for name, (by, _) in keys.items():

        @app.saga(key=by)
        class Timed(Saga, name=name):
            @starts
            def began(self, event: Began):
                self.timeout(Rang(), after=0)

            @handles
            def rang(self, event: Rang):
                seen[self.__ensue__.name] = self.key

    app.publish(event)
    t.drain()
    t.advance(1)
    t.drain()
    expected = {name: key for name, (_, key) in keys.items() if key is not None}
    assert seen == expected == {saga.name: saga.key for saga in app.sagas.list()}
    assert all(app.sagas.get(name, key).key == key for name, key in expected.items())


def test_an_instance_outlives_its_process_and_its_class(url):
    with closing(App(url)) as old:

        @old.saga(key="number")
        class Stay(Saga):
            weeks: int = 0

            @starts
            def began(self, event: Began):
                self.weeks = 2
                self.on_abort(Ping())
                self.timeout(Rang(), after=900)

            @handles
            def rang(self, event: Rang): ...

        old.publish(Began())
        old.drain()

    with closing(App(url)) as new:
        assert new.sagas.get("Stay", 7).state == {"weeks": 2}
        pings = []

        @new.saga(key="number")
        class Visit(Saga, name="Stay", version=2):
            nights: int = 0
            guests: int = 1

            @classmethod
            def upcast(cls, data, version):
                return {"nights": data["weeks"] * 7}

            @starts
            def began(self, event: Began): ...

            @handles
            def rang(self, event: Rang):
                self.nights += 1
                self.abort()

        @new.command
        def ping(command: Ping):
            pings.append(command)

        new.jobs.retry(new.sagas.get(Visit, 7).timeouts["Rang"])
        new.drain()
        saga = new.sagas.get(Visit, 7)
        assert (saga.status, saga.state, pings) == ("aborted", Visit(nights=15), [Ping()])

    with closing(App(url)) as old_again:
        old_again.saga(key="number")(Stay)
        assert old_again.sagas.get(Stay, 7).state == {"nights": 15, "guests": 1}


MISTAKES = {
    "publish": (lambda self, app: app.publish(Rang()), InvalidState, "cannot call Ensue"),
    "send": (lambda self, app: app.send(Ping()), InvalidState, "cannot call Ensue"),
    "abort": (lambda self, app: app.sagas.abort("Bad", 7), InvalidState, "cannot call Ensue"),
    "typo": (lambda self, app: setattr(self, "cuont", 1), InvalidState, "cuont"),
    "type": (lambda self, app: setattr(self, "count", "one"), InvalidPayload, "count"),
    "return": (lambda self, app: "done", InvalidPayload, "not a command or an event"),
    "undo": (lambda self, app: self.on_abort(Rang()), InvalidPayload, "takes a command"),
    "timeout": (lambda self, app: self.timeout(Rang(), 1), ConfigurationError, "no @handles"),
}


@pytest.mark.only("sqlite")
@pytest.mark.parametrize(("mistake", "error", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_named_and_stores_nothing(app, t, mistake, error, words):
    @app.saga(key="number", retry=Retry(times=0))
    class Bad(Saga):
        count: int = 0

        @starts
        def began(self, event: Began):
            self.count = 1
            return mistake(self, app)

    app.publish(Began())
    with pytest.raises(error, match=words):
        t.drain()
    saga = app.sagas.get(Bad, 7)
    assert (saga.status, saga.state.count, t.events(Rang)) == ("stuck", 0, [])
    assert [job.name for job in t.jobs()] == ["Bad"]


@pytest.mark.only("sqlite")
def test_a_class_that_cannot_work_is_refused(app):
    class Idle(Saga): ...

    class Sound(Saga):
        @starts
        def began(self, event: Began): ...

    class Needy(Sound):
        nights: int

    class Renamed(Sound, aliases=["Old"]): ...

    for cls, words in [(Idle, "never begin"), (Needy, "needs a default"), (Renamed, "name=")]:
        with pytest.raises(ConfigurationError, match=words):
            app.saga(key="number")(cls)
    app.saga(key="nubmer")(Sound)
    with pytest.raises(ConfigurationError, match="nubmer"):
        app.drain()
