"""Typed events, handed to their listeners at once."""

import enum
import functools
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final, TypeVar, overload

from ensue.errors import ConfigurationError, InvalidPayload
from ensue.inline.hooks import Hooks
from ensue.messages import Event
from ensue.signatures import UnresolvedAnnotation, accepted_types, can_take, is_async, label

Listener = Callable[[Any], object]
Bridge = Callable[..., Event | None]
F = TypeVar("F", bound=Listener)


class Stop(enum.Enum):
    """The type of `STOP`, for a listener's return annotation."""

    STOP = "STOP"


STOP: Final = Stop.STOP
"""Return this from a listener to skip the listeners after it."""


@dataclass(frozen=True)
class Registration:
    """A listener, its priority and the events it takes."""

    fn: Listener
    priority: int
    selectors: tuple[Any, ...]
    """Each `on=` that it was added with. None stands for its annotation."""

    @functools.cached_property
    def types(self) -> tuple[type[Event], ...]:
        selected = (cls for on in self.selectors for cls in accepted_types(self.fn, Event, on))
        return tuple(dict.fromkeys(selected))


class Bus:
    """Calls an event's listeners: higher priority first, and ties in the order they were added.

    Listeners may be added and removed at any time, from any thread. A dispatch that is under way
    keeps the listeners it began with.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._registrations: tuple[Registration, ...] = ()
        self._routes: dict[type, tuple[Listener, ...]] = {}

    @overload
    def listener(self, fn: F, priority: int = 0, on: Any = None) -> F: ...
    @overload
    def listener(self, *, priority: int = 0, on: Any = None) -> Callable[[F], F]: ...
    def listener(self, fn: Any = None, priority: int = 0, on: Any = None) -> Any:
        """Call `fn` with the events that its annotation, or `on`, selects. Also a decorator.

        A function that is added again stays one listener, with the new priority and the events
        of both additions.
        """
        if fn is None:
            return functools.partial(self.listener, priority=priority, on=on)
        _check_listener(fn, priority)
        with suppress(UnresolvedAnnotation):  # Its class may come later in the module.
            accepted_types(fn, Event, on)
        with self._lock:
            entries = list(self._registrations)
            index = next((i for i, each in enumerate(entries) if each.fn == fn), len(entries))
            earlier = entries[index].selectors if index < len(entries) else ()
            selectors = earlier if on in earlier else (*earlier, on)
            entries[index : index + 1] = [Registration(fn, priority, selectors)]
            self._registrations, self._routes = tuple(entries), {}
        return fn

    def remove(self, fn: Callable[..., object]) -> bool:
        """Stop calling `fn`. Return whether it was a listener."""
        with self._lock:
            before = self._registrations
            self._registrations, self._routes = tuple(each for each in before if each.fn != fn), {}
            return len(self._registrations) < len(before)

    def dispatch(self, event: Event) -> bool:
        """Call the listeners. Return False if one returned `STOP`; what one raises propagates."""
        try:
            listeners = self._routes[type(event)]
        except KeyError:
            listeners = None
        if listeners is None:  # Outside the handler, so that no error is chained to the KeyError.
            listeners = self.listeners(type(event))
        for listener in listeners:  # noqa: SIM110 (all() over a generator is slower)
            if listener(event) is STOP:
                return False
        return True

    def bridge(self, hooks: Hooks, name: str, fn: Bridge, order: int = 10) -> None:
        """Dispatch the event that `fn` makes of a hook's arguments, unless it returns None."""
        if not isinstance(hooks, Hooks):
            raise ConfigurationError("A Bus needs the Hooks first: bus.bridge(hooks, name, fn).")
        hooks.add_bridge(name, fn, order, self.dispatch)

    def listeners(self, event_class: type[Event]) -> tuple[Listener, ...]:
        """The functions that an event of this class goes to, in order."""
        if not issubclass(event_class, Event):
            given = "a class" if issubclass(event_class, type) else event_class.__name__
            raise InvalidPayload(f"Expected an instance of an Event subclass, got {given}.")
        with self._lock:
            routes = self._routes
            if event_class not in routes:
                routes[event_class] = tuple(
                    each.fn for each in self._in_order() if issubclass(event_class, each.types)
                )
            return routes[event_class]

    def _in_order(self) -> tuple[Registration, ...]:
        """Every listener, in calling order."""
        return tuple(sorted(self._registrations, key=lambda each: -each.priority))


def _check_listener(fn: Any, priority: int) -> None:
    name = label(fn)
    if isinstance(fn, type):
        raise ConfigurationError(f"The class {name} is no listener. Did you mean on={name}?")
    if is_async(fn) or inspect.isasyncgenfunction(fn):
        raise ConfigurationError(
            f"The listener {name} is an `async def`, but listeners run inline. "
            "Make it a `def`, or a subscriber."
        )
    if inspect.isgeneratorfunction(fn):
        raise ConfigurationError(f"The listener {name} would never run. Remove its `yield`.")
    if not isinstance(priority, int):
        raise ConfigurationError(f"The priority of {name} must be an int, not {priority!r:.60}.")
    if not can_take(fn, 1):
        raise ConfigurationError(
            f"The listener {name} must take the event as its only required argument. "
            "For dependencies, pass the method of an instance or a functools.partial."
        )
