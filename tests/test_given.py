"""`given(...).when(...)`."""

import pytest

from ensue import (
    Aggregate,
    App,
    Command,
    CommandFailed,
    ConfigurationError,
    Event,
    InvalidPayload,
    Rejected,
    Saga,
    applies,
    decides,
    handles,
    starts,
)
from ensue.testing import given, isolated


class Take(Command):
    id: str = "A"
    seats: int = 1


class Release(Command):
    id: str = "A"
    seats: int = 1


class Taken(Event):
    id: str = "A"
    seats: int = 1


class Asked(Event):
    id: str = "A"


class Expired(Event):
    id: str = "A"


class Paid(Event):
    id: str = "A"


class Confirmed(Event):
    id: str = "A"


class Bench(Aggregate):
    free: int = 2

    @decides
    def take(self, command: Take) -> Taken | None:
        if command.seats > self.free:
            raise Rejected("full")
        return Taken(seats=command.seats) if command.seats else None

    @applies
    def taken(self, event: Taken):
        return self.replace(free=self.free - event.seats)


app = App()


@app.saga(key="id")
class Outing(Saga):
    seats: int = 0

    @starts
    def asked(self, event: Asked):
        self.on_abort(Release(id=self.key))
        self.timeout(Expired(id=self.key), after=900)
        return Take(id=self.key)

    @handles(once=True)
    def taken(self, event: Taken):
        self.seats += event.seats
        self.on_abort(Release(id=self.key, seats=2))

    @handles
    def paid(self, event: Paid):
        self.finish()
        return Confirmed(id=self.key)

    @handles
    def expired(self, event: Expired):
        self.abort("too slow")


def test_an_aggregates_decision_is_its_events():
    bench = given(Bench, Taken())
    for _ in range(2):
        result = bench.when(Take())
        assert result == result.events == [Taken()]
        assert result.state == Bench(free=0)
    assert bench.when(Take(seats=0)) == []
    with pytest.raises(Rejected, match="full"):
        bench.when(Take(seats=2))


def test_an_applier_that_changes_a_list_in_place_touches_no_other_scenario():
    class Row(Aggregate):
        taken: tuple[list[int]] = ([],)

        @decides
        def take(self, command: Take) -> Taken:
            return Taken(seats=command.seats)

        @applies
        def note(self, event: Taken):
            self.taken[0].append(event.seats)
            return self

    row = given(Row, Taken(seats=1))
    assert row.when(Take(seats=2)).state.taken == ([1, 2],)
    assert row.when(Take(seats=3)).state.taken == ([1, 3],)
    assert given(Row).state.taken == ([],)


def test_a_sagas_reaction_is_its_messages():
    started = given(Outing).when(Asked(id="B"))
    assert started == started.commands == [Take(id="B")]
    assert (started.status, started.state.key, started.events) == ("running", "B", [])
    assert started.timeouts == {"Expired": (Expired(id="B"), 900)}

    outing = given(Outing, Asked(), Taken())
    expired, paid = outing.when(Expired()), outing.when(Paid())
    assert (expired, expired.status, expired.reason) == ([], "aborted", "too slow")
    assert (expired.compensations, expired.timeouts) == ([Release(seats=2), Release()], {})
    assert (paid.events, paid.status, paid.compensations) == ([Confirmed()], "finished", [])


def test_a_failure_that_it_does_not_handle_aborts_it():
    result = given(Outing, Asked()).when(CommandFailed(command="Take", job_id=1, error="full"))
    assert (result.status, result.reason) == ("aborted", "Take failed: full")


@pytest.mark.parametrize(
    "classes",
    [
        (Taken,),
        (Taken, Taken, Asked),
        (Asked, Asked, Taken, Taken),
        (Expired, Taken, Asked),
        (Asked, Paid, Taken, Asked),
    ],
    ids=lambda classes: "-".join(cls.__name__ for cls in classes),
)
def test_it_agrees_with_the_engine(classes):
    *earlier, last = events = [cls() for cls in classes]
    expected = given(Outing, *earlier).when(last)
    with isolated(app) as t:
        app.publish_many(events)
        t.drain()
        saga = app.sagas.get(Outing, "A")
    # No worker takes the compensations here.
    assert saga.status.replace("compensating", "aborted") == expected.status
    assert (saga.state, saga.reason) == (expected.state, expected.reason)
    assert list(saga.timeouts) == list(expected.timeouts)


def test_a_saga_in_no_app_is_told_its_key():
    class Loose(Saga):
        @starts
        def asked(self, event: Asked):
            return Take(id=self.key)

    assert given(Loose, key="K").when(Asked()) == [Take(id="K")]
    with pytest.raises(ConfigurationError, match="key="):
        given(Loose)


@pytest.mark.parametrize(
    ("mistake", "error", "words"),
    [
        (lambda: given(Bench()), ConfigurationError, "class first"),
        (lambda: given(Bench, Taken), InvalidPayload, "instance of Event"),
        (lambda: given(Bench).when(Take(seats="1")), InvalidPayload, "seats"),
        (lambda: given(Bench).when(Release()), ConfigurationError, "no @decides"),
        (lambda: given(Outing).when(Take()), InvalidPayload, "instance of Event"),
        (lambda: given(Outing).when(Confirmed()), ConfigurationError, "no method"),
        (lambda: given(Outing, Asked()).when(Paid(id="B")), ConfigurationError, "instance 'A'"),
    ],
)
def test_a_mistaken_test_is_refused(mistake, error, words):
    with pytest.raises(error, match=words):
        mistake()


class Noticed(Event):
    id: str | None = "A"


def saga_that(act):
    @App().saga(key="id")
    class Acting(Saga):
        @starts
        def noticed(self, event: Noticed):
            return act(self)

        @handles
        def expired(self, event: Expired):
            self.abort()

    return Acting


def test_an_event_whose_key_is_none_is_passed_over():
    result = given(saga_that(lambda saga: Take())).when(Noticed(id=None))
    assert (result, result.status) == ([], "waiting")


def test_a_timeout_goes_to_the_instance_that_set_it():
    cls = saga_that(lambda saga: saga.timeout(Expired(id="other"), after=1))
    assert given(cls, Noticed()).when(Expired(id="other")).status == "aborted"


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda saga: saga.on_abort(Release), "the class Release itself"),
        (lambda saga: saga.timeout(Expired, after=1), "the class Expired itself"),
        (lambda saga: Take, "the class Take itself"),
        (lambda saga: saga.timeout(Expired(id=1), after=1), "id"),
    ],
)
def test_what_a_worker_would_refuse_is_named(act, words):
    with pytest.raises(InvalidPayload, match=words):
        given(saga_that(act)).when(Noticed())


def test_an_event_without_the_sagas_key_is_refused():
    @App().saga(key="trip_id")
    class Keyless(Saga):
        @starts
        def asked(self, event: Asked): ...

    with pytest.raises(ConfigurationError, match="'trip_id', which Asked does not have"):
        given(Keyless)
