"""What is attached to a hook."""

import inspect
import itertools
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from ensue.errors import ConfigurationError
from ensue.signatures import is_async, label, signature_of

Function = Callable[..., Any]
EVERY_ARGUMENT = sys.maxsize


@dataclass(frozen=True, slots=True)
class Callback:
    """A function on a hook. Only for a bridge do `call` and `acall` differ from `fn`."""

    fn: Function
    order: int
    needs: int
    takes: int
    """The fewest and the most arguments that it is called with."""
    call: Function
    acall: Function
    bridged_to: object = None

    def call_with_fewer(self, *args: Any) -> Any:
        return self.call(*args[: self.takes])

    def is_same_as(self, other: "Callback") -> bool:
        return (self.order, self.fn, self.bridged_to) == (other.order, other.fn, other.bridged_to)


@dataclass(frozen=True, slots=True)
class Level:
    """The callbacks of one order."""

    order: int
    callbacks: tuple[Callback, ...]
    calls: tuple[Function, ...]
    fewest_taken: int
    following: "Level | None"

    def calls_taking(self, count: int) -> list[Function]:
        """The calls, each able to take `count` arguments."""
        return [
            each.call if each.takes >= count else each.call_with_fewer for each in self.callbacks
        ]


class Chain:
    """A hook's callbacks at one moment. It is replaced, never changed, so reading needs no lock."""

    __slots__ = ("callbacks", "first", "first_async")

    def __init__(self, callbacks: Iterable[Callback] = ()) -> None:
        self.callbacks = tuple(sorted(callbacks, key=lambda each: each.order))
        self.first_async = next((each for each in self.callbacks if is_async(each.fn)), None)
        self.first: Level | None = None
        for order, group in itertools.groupby(reversed(self.callbacks), lambda each: each.order):
            level = tuple(group)[::-1]
            calls, fewest = tuple(each.call for each in level), min(each.takes for each in level)
            self.first = Level(order, level, calls, fewest, self.first)

    def after(self, order: int) -> Level | None:
        level = self.first
        while level and level.order <= order:
            level = level.following
        return level

    def plus(self, added: Callback) -> "Chain":
        callbacks = list(self.callbacks)
        same = (index for index, each in enumerate(callbacks) if each.is_same_as(added))
        index = next(same, len(callbacks))
        callbacks[index : index + 1] = [added]
        return Chain(callbacks)


def check_hook_name(name: object) -> str:
    if isinstance(name, str) and name and name == name.strip() and name.isprintable():
        return name
    given = repr(name) if isinstance(name, str) else type(name).__name__
    raise ConfigurationError(
        f'A hook is named by printable text with no space at either end, such as "user_register", '
        f"not {given:.60}."
    )


def check_order(order: object) -> None:
    if not isinstance(order, int):
        raise ConfigurationError(f"An order must be an int, not {type(order).__name__}.")


def callback(name: str, fn: Function, order: int, accepted_args: int | None = None) -> Callback:
    """Check `fn`, and work out how many of the hook's arguments it gets."""
    if not callable(fn):
        raise ConfigurationError(
            f"The callback for {name!r} must be a function, not {type(fn).__name__}. "
            "In a decorator, give the order as order=."
        )
    if inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise ConfigurationError(f"The callback {label(fn)} would never run. Remove its `yield`.")
    check_order(order)
    if accepted_args is not None and (not isinstance(accepted_args, int) or accepted_args < 0):
        raise ConfigurationError(
            f"accepted_args must be None or an int from 0 up, not {accepted_args!r:.60}."
        )
    needs, takes = _arity(fn) or (0, 1 if accepted_args is None else EVERY_ARGUMENT)
    if accepted_args is not None and name != "all":
        if accepted_args < needs:
            raise ConfigurationError(
                f"{label(fn)} needs more arguments ({needs}) than accepted_args={accepted_args} "
                "gives it. Leave accepted_args out."
            )
        takes = min(takes, accepted_args)
    return Callback(fn, order, needs, takes, fn, fn)


def bridge(
    name: str,
    fn: Function,
    order: int,
    deliver: Callable[[Any], object],
    adeliver: Callable[[Any], Awaitable[object]] | None = None,
) -> Callback:
    """A callback that delivers the event `fn` makes, and leaves a filter's value alone."""
    plain = callback(name, fn, order)
    if is_async(fn) or isinstance(fn, type):
        raise ConfigurationError(
            f"{label(fn)} cannot bridge {name!r}. Pass a plain function that takes the hook's "
            "arguments and returns an event or None."
        )

    def call(*args: Any) -> Any:
        if (event := fn(*args[: plain.takes])) is not None:
            deliver(event)
        return args[0] if args else None

    async def acall(*args: Any) -> Any:
        if adeliver is None:
            return call(*args)
        if (event := fn(*args[: plain.takes])) is not None:
            await adeliver(event)
        return args[0] if args else None

    return replace(plain, takes=EVERY_ARGUMENT, call=call, acall=acall, bridged_to=deliver)


def _arity(fn: Function) -> tuple[int, int] | None:
    """The fewest and the most arguments that `fn` takes. Some built-ins do not say."""
    try:
        parameters = signature_of(fn).parameters.values()
    except ConfigurationError:
        return None
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and each.default is each.empty:
            raise ConfigurationError(
                f"Hooks pass arguments by position, so nothing would fill {each.name} of "
                f"{label(fn)}. Give it a default, or use functools.partial."
            )
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    unlimited = any(each.kind is each.VAR_POSITIONAL for each in parameters)
    needs = sum(each.default is each.empty for each in positional)
    return needs, EVERY_ARGUMENT if unlimited else len(positional)
