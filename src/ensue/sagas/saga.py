"""What a saga's author writes against. It needs no database."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, dataclass_transform

import msgspec

from ensue.commands.aggregate import as_list, require_state_class
from ensue.errors import ConfigurationError, InvalidPayload, InvalidState
from ensue.jobs.controls import By
from ensue.jobs.options import check_label
from ensue.messages import Command, Event, Message, MessageInfo, NamedStructMeta
from ensue.methods import Method, Methods, handles, starts
from ensue.times import Duration, seconds


class CommandFailed(Event):
    """Given to a saga, and only to it, when one of its commands dies or is cancelled."""

    command: str
    """The stored name of its class."""
    job_id: int
    error: str


@dataclass
class Step:
    """All that handling an event asked for."""

    key: Any
    done_once: list[str] = field(default_factory=list)
    """Events that a `once=True` method has taken, in this step or before."""
    messages: list[Message] = field(default_factory=list)
    compensations: list[Command] = field(default_factory=list)
    timers: dict[str, tuple[Event, float] | None] = field(default_factory=dict)
    """By name. None cancels one."""
    finished: bool = False
    abort_reason: str | None = None

    @property
    def ends(self) -> bool:
        return self.finished or self.abort_reason is not None


@dataclass_transform(kw_only_default=True, field_specifiers=(msgspec.field,))
class Saga(msgspec.Struct, metaclass=NamedStructMeta, dict=True):
    """Its fields, all with defaults, are its stored state. Its methods assign them in place, and
    return the commands to send and the events to publish.
    """

    __ensue__: ClassVar[MessageInfo]
    __ensue_key__: ClassVar[By | None] = None

    @classmethod
    def upcast(cls, data: dict[str, Any], version: int) -> dict[str, Any]:
        """Override this to turn the stored state of an older `version` into the current shape."""
        return data

    @property
    def key(self) -> Any:
        return self._step.key

    def on_abort(self, command: Command) -> None:
        """Adds a compensation. Do so along with the step that it undoes, not after that succeeds:
        a step that fails or times out may have had its effect.
        """
        if not isinstance(command, Command):
            raise InvalidPayload(f"on_abort() takes a command, not {_described(command)}.")
        self._step.compensations.append(command)

    def timeout(self, event: Event, after: Duration, name: str | None = None) -> None:
        """Gives this saga the event later. It replaces a timeout of the same name, which by default
        is the event class's.
        """
        if not isinstance(event, Event):
            raise InvalidPayload(f"timeout() takes an event, not {_described(event)}.")
        name = check_label(name or event.__ensue__.name, "A timeout's name")
        self._step.timers[name] = event, seconds(after, "after=")

    def cancel_timeout(self, name: str | type[Event]) -> None:
        self._step.timers[name if isinstance(name, str) else name.__ensue__.name] = None

    def finish(self) -> None:
        self._step.finished = True

    def abort(self, reason: str = "") -> None:
        """Stops its commands, and then sends its compensations one at a time, the last first."""
        self._step.abort_reason = str(reason)

    @property
    def _step(self) -> Step:
        if step := vars(self).get("step_in_progress"):
            return step  # type: ignore[no-any-return]
        raise InvalidState("A saga can do this only while it handles an event.")


class Script:
    """One saga class."""

    def __init__(self, cls: type[Saga]) -> None:
        require_state_class(cls, Saga)
        self.cls = cls
        self.starters = Methods(cls, starts, Event)
        self.handlers = Methods(cls, handles, Event)
        if not self.starters:
            raise ConfigurationError(f"{cls.__name__} can never begin. Give it a @starts method.")
        if len(cls.__ensue__.names) > 1:
            raise ConfigurationError(
                f"A saga's instances are stored under its name, so {cls.__name__} cannot have "
                "aliases=. Keep the old name with name=."
            )

    @cached_property
    def types(self) -> tuple[type[Event], ...]:
        return tuple({**self.starters.by_type, **self.handlers.by_type})

    def play(
        self, state: Saga, events: Sequence[Event], step: Step, *, starting: bool
    ) -> list[tuple[int, str, str]]:
        """Takes an event, and after a start those that came early. Returns lines for the history,
        each with its event's index.
        """
        notes = []
        for index, event in enumerate(events):
            first, info = starting and not index, event.__ensue__
            method = (self.starters if first else self.handlers).taking(type(event))
            if step.ends:
                notes.append((index, "ignored", f"{info.name} came after the end"))
            elif method is None or (method.once and set(info.names) & set(step.done_once)):
                notes.append((index, "ignored", f"{info.name} came again"))
            else:
                earlier = len(step.messages)
                self._perform(state, method, event, step)
                notes.append((index, "started" if first else "handled", info.name))
                step.done_once += [info.name] * method.once
                if step.abort_reason is not None:
                    notes += [(index, "cancelled", name) for name in _withdraw(step, earlier)]
        return notes

    def _perform(self, state: Saga, method: Method[Event], event: Event, step: Step) -> None:
        """Changes `state` in place, and adds to `step`."""
        vars(state)["step_in_progress"] = step
        try:
            returned = as_list(method.fn(state, event))
        finally:
            vars(state)["step_in_progress"] = Step(step.key)
        for name in vars(state).keys() - {"step_in_progress"}:
            if not hasattr(self.cls, name):
                raise InvalidState(
                    f"{method.name} sets {name}, which would not be stored. "
                    f"Declare it as a field of {self.cls.__name__}."
                )
        for each in returned:
            if not isinstance(each, Message):
                raise InvalidPayload(
                    f"{method.name} returned {_described(each)}, not a command or an event."
                )
        step.messages += returned
        for timer in filter(None, step.timers.values()):
            if not self.handlers.taking(type(timer[0])):
                raise ConfigurationError(
                    f"{method.name} sets a timeout with {type(timer[0]).__name__}, which "
                    f"{self.cls.__name__} has no @handles method for."
                )


def _described(value: object) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__} itself"
    return "None" if value is None else f"a {type(value).__name__}"


def _withdraw(step: Step, count: int) -> list[str]:
    """Drops the commands among the first messages, which would race their own compensations."""
    earlier = step.messages[:count]
    step.messages[:count] = [each for each in earlier if not isinstance(each, Command)]
    return [each.__ensue__.name for each in earlier if isinstance(each, Command)]
