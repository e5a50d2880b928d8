"""Given, when, then: an aggregate's or a saga's own rules, with no database."""

from collections.abc import Iterable
from typing import Any, Generic, TypeVar, cast, overload

from ensue.app import LARGEST_PAYLOAD
from ensue.codec import decode_message, decode_state, encode_message, encode_state
from ensue.commands.aggregate import Aggregate, Rules
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.jobs.controls import fields_in
from ensue.messages import Command, Event, Message
from ensue.sagas.keys import key_of
from ensue.sagas.saga import CommandFailed, Saga, Script, Step

A = TypeVar("A", bound=Aggregate)
S = TypeVar("S", bound=Saga)
M = TypeVar("M", bound=Message)


class Decided(list[Event], Generic[A]):
    """The events that a command gave, with the state after them."""

    def __init__(self, events: list[Event], state: A) -> None:
        super().__init__(events)
        self.events, self.state = events, state


class GivenAggregate(Generic[A]):
    def __init__(self, cls: type[A], events: Iterable[Event]) -> None:
        self._rules = rules = Rules(cls)
        self.state = cast("A", rules.evolve(rules.initial(), _as_stored(events, Event)))

    def when(self, command: Command) -> Decided[A]:
        """Raises what the aggregate raises, such as Rejected."""
        (command,) = _as_stored([command], Command)
        events = _as_stored(self._rules.decide(self.state, command), Event)
        after = self._rules.evolve(self._rules.own_copy(self.state), events)
        return Decided(events, cast("A", after))


class Reacted(list[Message], Generic[S]):
    """The messages that a saga returned for an event, with where that left it."""

    def __init__(self, cls: type[S], key: object) -> None:
        self.state = cls()
        self.status = "waiting"
        """As it will be once any compensations have run."""
        self.reason: str | None = None
        self.compensations: list[Command] = []
        """In the order in which an abort sends them."""
        self.timeouts: dict[str, tuple[Event, float]] = {}
        """By name, each with the seconds that it was set for."""
        self._script, self._key = Script(cls), key
        self._parked: list[Event] = []
        self._done_once: list[str] = []

    @property
    def commands(self) -> list[Command]:
        return [each for each in self if isinstance(each, Command)]

    @property
    def events(self) -> list[Event]:
        return [each for each in self if isinstance(each, Event)]

    def _take(self, event: Event) -> None:
        self.clear()
        script, starting = self._script, self.status == "waiting"
        starts = script.starters.taking(type(event))
        handled = starts or script.handlers.taking(type(event))
        if not handled and not isinstance(event, CommandFailed):
            name = type(event).__name__
            raise ConfigurationError(f"{script.cls.__name__} has no method for {name}.")
        fired = next((name for name, timer in self.timeouts.items() if timer[0] == event), None)
        if not (fired or self._is_addressed(event)) or self.status in ("finished", "aborted"):
            return
        if starting and not starts:
            self._parked.append(event)
            return
        step = Step(self._key, self._done_once)
        if isinstance(event, CommandFailed) and not handled:
            step.abort_reason = f"{event.command} failed: {event.error}"
        else:
            script.play(self.state, [event, *self._parked], step, starting=starting)
        if fired:
            del self.timeouts[fired]
        self._keep(step)

    def _is_addressed(self, event: Event) -> bool:
        """False if its key is None, so that it belongs to no instance."""
        cls = self._script.cls
        if cls.__ensue_key__ is None or isinstance(event, CommandFailed):
            return True
        key = key_of(event, cls.__ensue_key__)
        self._key = key if self._key is None else self._key
        if key not in (None, self._key):
            raise ConfigurationError(f"{event!r} is not for the instance {self._key!r}.")
        return key is not None

    def _keep(self, step: Step) -> None:
        self.state = decode_state(type(self.state), encode_state(self.state, LARGEST_PAYLOAD))
        vars(self.state)["step_in_progress"] = Step(self._key)
        self.extend(_as_stored(step.messages, Message))
        self.compensations[:0] = _as_stored(reversed(step.compensations), Command)
        _as_stored((timer[0] for timer in step.timers.values() if timer), Event)  # only to check
        timers = {**self.timeouts, **step.timers}
        self.timeouts = {name: timer for name, timer in timers.items() if timer and not step.ends}
        self.status, self.reason, self._parked = "running", step.abort_reason, []
        if step.abort_reason is not None:
            self.status = "aborted"
        elif step.finished:
            self.status, self.compensations = "finished", []


class GivenSaga(Generic[S]):
    def __init__(self, cls: type[S], events: Iterable[Event], key: object) -> None:
        if key is None and cls.__ensue_key__ is None:
            raise ConfigurationError(f"{cls.__name__} is in no app yet, so give its key with key=.")
        if (by := cls.__ensue_key__) and not callable(by):
            _require_fields(cls, [field.partition(".")[0] for field in fields_in(by)])
        self._cls, self._events, self._key = cls, list(events), key

    def when(self, event: Event) -> Reacted[S]:
        """The event may be a timeout's, or a CommandFailed."""
        reacted = Reacted(self._cls, self._key)
        for each in _as_stored([*self._events, event], Event):
            reacted._take(each)
        return reacted


@overload
def given(cls: type[A], /, *events: Event) -> GivenAggregate[A]: ...
@overload
def given(cls: type[S], /, *events: Event, key: object = None) -> GivenSaga[S]: ...
def given(cls: Any, /, *events: Event, key: object = None) -> Any:
    """An aggregate or saga that has seen these events. Each `when` starts from there."""
    if isinstance(cls, type) and issubclass(cls, Saga):
        return GivenSaga(cls, events, key)
    if isinstance(cls, type) and issubclass(cls, Aggregate):
        return GivenAggregate(cls, events)
    raise ConfigurationError(f"given() takes an Aggregate or Saga class first, not {cls!r}.")


def _require_fields(cls: type[Saga], fields: list[str]) -> None:
    for event in Script(cls).types:
        for field in fields:
            if event is not CommandFailed and not hasattr(event, field):
                raise ConfigurationError(
                    f"{cls.__name__} goes by {field!r}, which {event.__name__} does not have."
                )


def _as_stored(messages: Iterable[M], base: type[M]) -> list[M]:
    """Through the codec, so that what the engine would refuse fails here too."""
    stored = []
    for each in messages:
        if not isinstance(each, base):
            raise InvalidPayload(f"Expected an instance of {base.__name__}, not {each!r}.")
        payload = encode_message(each, LARGEST_PAYLOAD)
        stored.append(decode_message(type(each), payload, each.__ensue__.version))
    return stored
