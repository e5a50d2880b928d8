"""The message classes that a saga's code names, since annotations show only what it returns."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ensue.messages import Command, Event, Message

_VERBS = ("on_abort", "timeout", "cancel_timeout")


class Mentions(NamedTuple):
    messages: list[tuple[type[Message], str | None]]
    """Each with the saga's own method that it is the first argument of, if any."""
    verbs: set[str]


def mentions(method: Callable[..., Any], owner: type) -> Mentions:
    """Also follows the class's other methods, and the functions of its module, that it names."""
    found, functions = Mentions([], set()), [inspect.unwrap(method)]
    for function in functions:
        verb = None
        for name, value in _loads(function.__code__, _scope(function), owner):
            if name in _VERBS:
                found.verbs.add(verb := name)
            elif not name:
                verb = None
            elif isinstance(value, type) and issubclass(value, Event | Command):
                found.messages.append((value, verb))
                verb = None
            elif isinstance(value, FunctionType | staticmethod | classmethod):
                helper = inspect.unwrap(value)  # type: ignore[arg-type]
                nearby = helper.__module__ in (function.__module__, owner.__module__)
                if nearby and inspect.isfunction(helper) and helper not in functions:
                    functions.append(helper)
    return found


def _scope(function: FunctionType) -> dict[str, Any]:
    scope = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            scope[name] = cell.cell_contents
    return scope


def _loads(code: CodeType, scope: dict[str, Any], owner: type) -> Iterator[tuple[str, object]]:
    """Each name that the code loads, with its value if known. An empty name ends a statement."""
    value: object = None
    for instruction in dis.get_instructions(code):
        operation, name = instruction.opname, instruction.argval
        if operation in ("LOAD_GLOBAL", "LOAD_DEREF"):
            yield name, (value := scope.get(name))
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            holder = value if isinstance(value, ModuleType | type) else owner
            yield name, (value := inspect.getattr_static(holder, name, None))
        elif operation != "EXTENDED_ARG":
            value = None
            if operation == "POP_TOP":
                yield "", None
            elif isinstance(name, CodeType):
                yield from _loads(name, scope, owner)
