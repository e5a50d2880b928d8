"""Registering handlers, in an app or in a part of one."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload

from ensue.commanding import Commanding
from ensue.errors import ConfigurationError
from ensue.events.subscriber import Subscriber, SubscriberOptions
from ensue.inline.bus import Bridge
from ensue.inline.hooks import Hooks
from ensue.jobs.context import JobContext
from ensue.jobs.options import refuse_unknown
from ensue.jobs.task import Task, TaskHandler
from ensue.messages import Event, check_name
from ensue.schedules.declared import TaskOptions, plan_for
from ensue.signatures import can_take, label, remember_scope, signature_of
from ensue.storage.joined import Tx
from ensue.storage.twins import twin
from ensue.wiring import Wiring

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[[Any], object])

Block = Iterable[object] | AbstractContextManager[object]
AsyncBlock = AsyncIterable[object] | AbstractAsyncContextManager[object]
W = TypeVar("W", bound=Callable[[], Block] | Callable[[JobContext], Block])
L = TypeVar("L", bound=Callable[[], Block | AsyncBlock])


class TaskDecorator(Protocol):
    def __call__(self, fn: Callable[P, R], /) -> Task[P, R]: ...


class Module(Commanding):
    """Handlers that belong together. Their stored names begin with the module's."""

    def __init__(self, name: str | None = None) -> None:
        self.name = name if name is None else check_name(name, "A module's name")
        self._prefix = f"{name}." if name else ""
        self._parts: list[Callable[[Wiring], object]] = []
        self._wiring: Wiring | None = None

    def include(self, module: Module) -> None:
        if not isinstance(module, Module) or module is self:
            raise ConfigurationError(f"include() takes another Module, not {module!r}.")
        self._add(module._attach)

    @overload
    def task(self, fn: Callable[P, R], /, **options: Unpack[TaskOptions]) -> Task[P, R]: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> TaskDecorator: ...
    def task(self, fn: Any = None, /, **options: Unpack[TaskOptions]) -> Any:
        """Makes a function one that can also be enqueued, or that runs by `cron=` or `every=`."""
        refuse_unknown(options, TaskOptions, "A task")

        def register(fn: Callable[P, R]) -> Task[P, R]:
            handler = TaskHandler(fn, self._prefix, options)
            schedule = plan_for(handler, options)
            self._add(lambda wiring: wiring.add_task(handler, schedule))
            return Task(handler, lambda: self._wired.core)

        return register if fn is None else register(fn)

    @overload
    def subscriber(self, fn: F, /, **options: Unpack[SubscriberOptions]) -> F: ...
    @overload
    def subscriber(self, /, **options: Unpack[SubscriberOptions]) -> Callable[[F], F]: ...
    def subscriber(self, fn: Any = None, /, **options: Unpack[SubscriberOptions]) -> Any:
        """Runs a function, as a job of its own, for each event that its annotation selects."""
        refuse_unknown(options, SubscriberOptions, "A subscriber")

        def register(fn: F) -> F:
            subscriber = Subscriber(fn, self._prefix, options)
            self._add(lambda wiring: wiring.subscribe(subscriber))
            return fn

        return register if fn is None else register(fn)

    @overload
    def listener(self, fn: F, /, priority: int = 0, on: Any = None) -> F: ...
    @overload
    def listener(self, /, *, priority: int = 0, on: Any = None) -> Callable[[F], F]: ...
    def listener(self, fn: Any = None, /, priority: int = 0, on: Any = None) -> Any:
        """Calls a function in the publisher's thread, before the event is stored."""

        def register(fn: F) -> F:
            remember_scope(fn)
            self._add(lambda wiring: wiring.bus.listener(fn, priority, on))
            return fn

        return register if fn is None else register(fn)

    def bridge(self, name: str, fn: Bridge, order: int = 10) -> None:
        """Publishes the event that `fn` makes of a hook's arguments, unless it returns None."""
        self.with_hooks(lambda on: on.add_bridge(name, fn, order, self.publish, self.apublish))

    def with_hooks(self, fn: Callable[[Hooks], R]) -> Callable[[Hooks], R]:
        """Calls `fn(app.hooks)` once there is an app, to declare hooks and attach callbacks."""
        self._add(lambda wiring: fn(wiring.core.hooks))
        return fn

    @property
    def hooks(self) -> Hooks:
        """The app's actions and filters."""
        return self._wired.core.hooks

    def around(self, fn: W) -> W:
        """Wraps every job in a generator, which may take the job, and yields once to run it."""
        parameters = len(signature_of(fn).parameters)
        if parameters > 1 or not inspect.isgeneratorfunction(inspect.unwrap(fn)):
            raise ConfigurationError(
                f"{label(fn)} cannot wrap jobs. Write it as `def {label(fn)}(job):` with a `yield` "
                "where the job runs; that serves async handlers too."
            )
        manager = _manager(fn)
        wrapper = manager if parameters else lambda job: manager()
        self._add(lambda wiring: wiring.core.wrappers.append(wrapper))
        return fn

    def lifespan(self, fn: L) -> L:
        """Wraps each worker process in a generator, sync or async, that yields once."""
        inner = inspect.unwrap(fn)
        if not (inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)):
            raise ConfigurationError(f"{label(fn)} needs a `yield` between set-up and tear-down.")
        if not can_take(fn, 0):
            raise ConfigurationError(
                f"{label(fn)} is called with no arguments. Remove its parameters."
            )
        self._add(lambda wiring: wiring.core.lifespans.append(_manager(fn)))
        return fn

    def publish(
        self,
        event: Event,
        *,
        tx: Tx | None = None,
        idempotency_key: str | None = None,
        priority: int | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> int:
        """Stores an event for its subscribers, and returns its id. A listener may veto it."""
        return self._wired.publisher.publish([event], tx, priority, meta, idempotency_key)[0]

    def publish_many(
        self,
        events: Iterable[Event],
        *,
        tx: Tx | None = None,
        priority: int | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> list[int]:
        """Stores all of them or none."""
        return list(self._wired.publisher.publish(events, tx, priority, meta))

    apublish, apublish_many = twin(publish), twin(publish_many)

    @property
    def _wired(self) -> Wiring:
        if self._wiring is None:
            raise ConfigurationError(
                f"The module {self.name!r} is in no app yet. Call app.include() with it first."
            )
        return self._wiring

    def _add(self, part: Callable[[Wiring], object]) -> None:
        if self._wiring is not None:
            part(self._wiring)
        self._parts.append(part)

    def _attach(self, wiring: Wiring) -> None:
        if self._wiring is not wiring:
            self._wiring = wiring
            wiring.modules.append(self)
            for part in self._parts:
                part(wiring)


def _manager(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Takes a generator function, or one that `contextmanager` has already wrapped."""
    if inspect.isasyncgenfunction(fn):
        return asynccontextmanager(fn)
    return contextmanager(fn) if inspect.isgeneratorfunction(fn) else fn
