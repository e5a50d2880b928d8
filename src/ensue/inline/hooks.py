"""Named actions and filters, with WordPress's rules."""

import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping
from contextvars import ContextVar
from types import CoroutineType
from typing import Any, Literal, TypeVar, cast, overload

from ensue.errors import ConfigurationError
from ensue.inline.callbacks import (
    Callback,
    Chain,
    Function,
    bridge,
    callback,
    check_hook_name,
    check_order,
)
from ensue.inline.catalogue import HookInfo, check_fits, declaration, with_callbacks
from ensue.signatures import label

F = TypeVar("F", bound=Function)
T = TypeVar("T")

_NOTHING = Chain()

# The innermost dispatch's frame: [hooks, name, the frame around it]. `hooks` is set to None when it
# ends, because a task that a callback started has a copy of the context and may outlive it.
_running: ContextVar[list[Any] | None] = ContextVar("ensue_hook", default=None)


class Hooks:
    """Actions and filters in one registry: lower order first, and ties in the order added.

    Callbacks may be added and removed at any time, from any thread. A dispatch that is under way
    sees the changes to orders that it has not yet begun.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._chains: dict[str, Chain] = {}
        self._declared: dict[str, HookInfo] = {}
        self._actions_done: dict[str, int] = {}
        self._filters_done: dict[str, int] = {}

    @overload
    def add_action(
        self, name: str, fn: F, order: int = 10, accepted_args: int | None = None
    ) -> F: ...
    @overload
    def add_action(
        self, name: str, *, order: int = 10, accepted_args: int | None = None
    ) -> Callable[[F], F]: ...
    def add_action(
        self, name: str, fn: Any = ..., order: int = 10, accepted_args: int | None = None
    ) -> Any:
        """Call `fn` with as many arguments as it takes, up to `accepted_args`. Also a decorator.

        A function that is added again at the same order keeps its place.
        """
        check_hook_name(name)

        def add(fn: F) -> F:
            self._attach(name, callback(name, fn, order, accepted_args))
            return fn

        return add if fn is ... else add(fn)

    def remove_action(self, name: str, fn: Function, order: int = 10) -> bool:
        """Detach `fn` from this order. Return whether it was there."""
        check_order(order)
        return self._detach(name, lambda each: each.order == order and each.fn == fn)

    def remove_all_actions(self, name: str, order: int | None = None) -> None:
        """Detach every callback, or those of one order."""
        if order is not None:
            check_order(order)
        self._detach(name, lambda each: order is None or each.order == order)

    @overload
    def has_action(self, name: str) -> bool: ...
    @overload
    def has_action(self, name: str, fn: Function) -> int | Literal[False]: ...
    def has_action(self, name: str, fn: Function | None = None) -> int:
        """Whether anything is attached. With `fn`: its lowest order, which may be 0, or False."""
        if fn is None:
            return name in self._chains
        return next((each.order for each in self._callbacks(name) if each.fn == fn), False)

    def do_action(self, name: str, *args: Any) -> None:
        """Call the callbacks. What one raises stops the rest, and propagates."""
        self._run(name, args, False)

    def apply_filters(self, name: str, value: T, *args: Any) -> T:
        """Pass `value` through the callbacks, each getting what the one before returned."""
        return cast("T", self._run(name, (value, *args), True)[0])

    async def ado_action(self, name: str, *args: Any) -> None:
        """Like `do_action`, and awaits async callbacks, one at a time."""
        await self._arun(name, args, False)

    async def aapply_filters(self, name: str, value: T, *args: Any) -> T:
        """Like `apply_filters`, and awaits async callbacks."""
        return cast("T", (await self._arun(name, (value, *args), True))[0])

    def did_action(self, name: str) -> int:
        """How many times the action has begun."""
        return self._actions_done.get(name, 0)

    def did_filter(self, name: str) -> int:
        """How many times the filter has begun."""
        return self._filters_done.get(name, 0)

    def doing_action(self, name: str | None = None) -> bool:
        """Whether the caller is inside this hook, at any depth. With no name: inside any."""
        return any(name in (None, each) for each in self._stack())

    def current_action(self) -> str | Literal[False]:
        """The innermost hook that the caller is inside, or False."""
        return next(self._stack(), None) or False

    add_filter = add_action
    remove_filter = remove_action
    remove_all_filters = remove_all_actions
    has_filter = has_action
    doing_filter = doing_action
    current_filter = current_action

    def add_bridge(
        self,
        name: str,
        fn: Function,
        order: int,
        deliver: Callable[[Any], object],
        adeliver: Callable[[Any], Awaitable[object]] | None = None,
    ) -> None:
        """Give `deliver` what `fn` makes of the hook's arguments: the work of every `bridge()`."""
        self._attach(name, bridge(name, fn, order, deliver, adeliver))

    def declare_action(self, name: str, description: str, arguments: Mapping[str, str]) -> None:
        """Offer an action. `arguments` maps each one's name to its meaning, in order."""
        self._declare(declaration("action", name, description, arguments))

    def declare_filter(self, name: str, description: str, arguments: Mapping[str, str]) -> None:
        """Offer a filter. The first of its `arguments` is the value."""
        self._declare(declaration("filter", name, description, arguments))

    def catalogue(self) -> list[HookInfo]:
        """Every hook that is declared or has callbacks, by name."""
        with self._lock:
            return [
                with_callbacks(self._declared.get(name, HookInfo(name)), self._callbacks(name))
                for name in sorted(self._declared.keys() | self._chains.keys())
            ]

    def _declare(self, hook: HookInfo) -> None:
        with self._lock:
            earlier = self._declared.get(hook.name, hook)
            if (earlier.kind, *earlier.arguments) != (hook.kind, *hook.arguments):
                raise ConfigurationError(
                    f"The {earlier.kind} {hook.name}({', '.join(earlier.arguments)}) is already "
                    "declared. Give this hook another name."
                )
            for each in self._callbacks(hook.name):
                check_fits(hook, each)
            self._declared[hook.name] = hook

    def _attached(self) -> list[str]:
        """The names of the hooks that have a callback."""
        with self._lock:
            return list(self._chains)

    def _callbacks(self, name: str) -> tuple[Callback, ...]:
        return self._chains.get(name, _NOTHING).callbacks

    def _attach(self, name: str, added: Callback) -> None:
        with self._lock:
            if declared := self._declared.get(check_hook_name(name)):
                check_fits(declared, added)
            self._chains[name] = self._chains.get(name, _NOTHING).plus(added)

    def _detach(self, name: str, unwanted: Callable[[Callback], bool]) -> bool:
        with self._lock:
            before = self._callbacks(check_hook_name(name))
            if kept := [each for each in before if not unwanted(each)]:
                self._chains[name] = Chain(kept)
            else:
                self._chains.pop(name, None)
            return len(kept) < len(before)

    def _stack(self) -> Iterator[str]:
        frame = _running.get()
        while frame:
            hooks, name, frame = frame
            if hooks is self:
                yield name

    def _count(self, name: str, filtering: bool) -> None:
        done = self._filters_done if filtering else self._actions_done
        with self._lock:
            done[name if name in done else check_hook_name(name)] = done.get(name, 0) + 1

    def _run(self, name: str, args: tuple[Any, ...], filtering: bool) -> tuple[Any, ...]:
        own, everywhere = self._chains.get(name, _NOTHING), self._chains.get("all", _NOTHING)
        if found := own.first_async or everywhere.first_async:
            raise _needs_awaiting(name, label(found.fn), filtering)
        self._count(name, filtering)
        if own is everywhere is _NOTHING:
            return args
        frame = [self, name, _running.get()]
        token = _running.set(frame)
        try:
            if everywhere is not _NOTHING:
                self._call("all", (name, *args), False)
            return self._call(name, args, filtering)
        finally:
            _end(frame)
            _running.reset(token)

    def _call(self, name: str, args: tuple[Any, ...], filtering: bool) -> tuple[Any, ...]:
        chain, count = self._chains.get(name, _NOTHING), len(args)
        level = chain.first
        while level:
            for call in level.calls if count <= level.fewest_taken else level.calls_taking(count):
                result = call(args[0]) if count == 1 else call(*args)  # The first is faster.
                if type(result) is CoroutineType and _is_new(result, args):
                    result.close()
                    raise _needs_awaiting(name, result.__qualname__, filtering)
                if filtering and result is not args[0]:
                    args = (result, *args[1:])
            before, chain = chain, self._chains.get(name, _NOTHING)
            level = level.following if chain is before else chain.after(level.order)
        return args

    async def _arun(self, name: str, args: tuple[Any, ...], filtering: bool) -> tuple[Any, ...]:
        self._count(name, filtering)
        around = _running.get()
        frame = [self, name, around]
        _running.set(frame)
        try:
            await self._acall("all", (name, *args), False)
            return await self._acall(name, args, filtering)
        finally:
            _end(frame)
            # An abandoned coroutine is closed in some other context, which must be left alone.
            if _running.get() is frame:
                _running.set(around)

    async def _acall(self, name: str, args: tuple[Any, ...], filtering: bool) -> tuple[Any, ...]:
        level = self._chains.get(name, _NOTHING).first
        while level:
            for each in level.callbacks:
                result = each.acall(*args[: each.takes])
                if isinstance(result, Coroutine) and _is_new(result, args):
                    result = await result
                if filtering:
                    args = (result, *args[1:])
            level = self._chains.get(name, _NOTHING).after(level.order)
        return args


def _end(frame: list[Any]) -> None:
    """Also unlinks the ended frames around it, or tasks that start tasks would pile them up."""
    frame[0] = None
    while (around := frame[2]) and around[0] is None:
        frame[2] = around[2]


def _is_new(result: object, args: tuple[Any, ...]) -> bool:
    """A coroutine that was passed in and handed back is a value like any other."""
    return not args or result is not args[0]


def _needs_awaiting(name: str, culprit: str, filtering: bool) -> ConfigurationError:
    cure = "aapply_filters" if filtering else "ado_action"
    return ConfigurationError(
        f"The hook {name!r} has the async callback {culprit}. "
        f"Fire it with `await hooks.{cure}(...)`, or make the callback a `def`."
    )
