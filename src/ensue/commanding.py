"""The half of a module that deals in commands, aggregates, sagas and projections."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar, Unpack, cast, overload

from ensue.commands.aggregate import Aggregate, Registered
from ensue.commands.handler import CommandOptions
from ensue.errors import ConfigurationError
from ensue.jobs.controls import fields_in
from ensue.jobs.intake import Enqueued
from ensue.jobs.options import HandlerOptions, StepOptions, refuse_unknown
from ensue.messages import Command, Event
from ensue.projections.projection import Projection
from ensue.sagas.saga import Saga
from ensue.signatures import label, remember_scope
from ensue.storage.joined import Tx
from ensue.storage.twins import twin
from ensue.times import Duration
from ensue.wiring import Wiring

F = TypeVar("F", bound=Callable[[Any], object])
A = TypeVar("A", bound=Aggregate)
S = TypeVar("S", bound=Saga)
R = TypeVar("R", bound=type[Projection] | Projection)

Key = str | Sequence[str] | Callable[[Any], object]
"""A field's name, several, or a function of the message."""


class ProjectionOptions(StepOptions, total=False):
    name: str


class Commanding(ABC):
    _prefix: str

    @property
    @abstractmethod
    def _wired(self) -> Wiring: ...

    @abstractmethod
    def _add(self, part: Callable[[Wiring], object]) -> None: ...

    @overload
    def command(self, fn: F, /, **options: Unpack[CommandOptions]) -> F: ...
    @overload
    def command(self, /, **options: Unpack[CommandOptions]) -> Callable[[F], F]: ...
    def command(self, fn: Any = None, /, **options: Unpack[CommandOptions]) -> Any:
        """Makes a function the one handler of the command that its annotation names."""
        refuse_unknown(options, CommandOptions, "A command handler")

        def register(fn: F) -> F:
            if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
                raise ConfigurationError(f"{label(fn)} yields. Return a list of its messages.")
            remember_scope(fn)
            self._add(lambda wiring: wiring.add_command_handler(fn, self._prefix, options))
            return fn

        return register if fn is None else register(fn)

    def aggregate(
        self, *, key: Key, **options: Unpack[StepOptions]
    ) -> Callable[[type[A]], type[A]]:
        """`key` picks, from each command, the aggregate that it is for."""
        _check(key, options, "An aggregate")

        def register(cls: type[A]) -> type[A]:
            aggregate = Registered(cls, self._prefix, key)
            self._add(lambda wiring: wiring.add_aggregate(aggregate, options))
            return cls

        return register

    def saga(self, *, key: Key, **options: Unpack[StepOptions]) -> Callable[[type[S]], type[S]]:
        """`key` picks, from each event, the instance that it is for."""
        _check(key, options, "A saga")

        def register(cls: type[S]) -> type[S]:
            self._add(lambda wiring: wiring.add_saga(cls, self._prefix, key, options))
            return cls

        return register

    @overload
    def projection(self, given: R, /, **options: Unpack[ProjectionOptions]) -> R: ...
    @overload
    def projection(self, /, **options: Unpack[ProjectionOptions]) -> Callable[[R], R]: ...
    def projection(self, given: Any = None, /, **options: Unpack[ProjectionOptions]) -> Any:
        """Takes a Projection class, or an instance that has its dependencies."""
        refuse_unknown(options, ProjectionOptions, "A projection")

        def register(given: R) -> R:
            projection = given() if isinstance(given, type) else given
            if not isinstance(projection, Projection):
                raise ConfigurationError(f"{given!r} is not a subclass of Projection.")
            name = self._prefix + type(projection).__name__
            named = cast("HandlerOptions", {"name": name, **options})
            self._add(lambda wiring: wiring.add_projection(projection, named))
            return given

        return register if given is None else register(given)

    def execute(
        self,
        command: Command,
        *,
        tx: Tx | None = None,
        idempotency_key: str | None = None,
        expected_version: int | None = None,
    ) -> list[Event]:
        """Carries out a command now, and returns its events; for a key used before, that one's."""
        return self._wired.executor.execute(command, tx, idempotency_key, expected_version)

    async def aexecute(
        self,
        command: Command,
        *,
        tx: Tx | None = None,
        idempotency_key: str | None = None,
        expected_version: int | None = None,
    ) -> list[Event]:
        """An async handler runs on the caller's event loop."""
        return await self._wired.executor.aexecute(command, tx, idempotency_key, expected_version)

    def send(
        self,
        command: Command,
        *,
        tx: Tx | None = None,
        idempotency_key: str | None = None,
        expected_version: int | None = None,
        delay: Duration | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> Enqueued:
        """Stores a command as a job, for whichever worker has its handler."""
        return self._wired.dispatcher.send(
            command, tx, idempotency_key, expected_version, delay, meta
        )

    def load(
        self,
        cls: type[A],
        key: object,
        *,
        version: int | None = None,
        at: datetime | None = None,
        tx: Tx | None = None,
    ) -> A:
        """An aggregate's state: now, at a version, or at a time."""
        return self._wired.aggregates.load(cls, key, version=version, at=at, tx=tx)

    asend, aload = twin(send), twin(load)


def _check(key: Key, options: StepOptions, owner: str) -> None:
    refuse_unknown(options, StepOptions, owner)
    if not (fields_in(key) or callable(key)):
        raise ConfigurationError(f"{owner} needs key=: a field's name, several, or a function.")
