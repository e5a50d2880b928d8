"""What a row of the table of operations is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Slot:
    """Stands for a value that the seeding, a preparation or a block gives."""

    name: str


class Slots:
    def __getattr__(self, name):
        return Slot(name)


def twin_of(method):
    """The awaitable form of a bound method, or None."""
    name = "await_" if method.__name__ == "wait" else f"a{method.__name__}"
    return getattr(getattr(method, "__self__", None), name, None)


class Call:
    """A method and its arguments. `using` holds a task's options. `inside` is a call that opens a
    block, which is timed with it, and whose value fills the slot `tx`.
    """

    def __init__(self, method, /, *args, using=None, inside=None, **kwargs):
        self.method, self.args, self.kwargs = method, args, kwargs
        self.using, self.inside = using, inside

    def bound(self, values, *, awaited=False):
        def fill(value):
            return values[value.name] if isinstance(value, Slot) else value

        def filled(named):
            return {name: fill(value) for name, value in named.items()}

        method = self.method
        if self.using:
            method = getattr(method.__self__.using(**filled(self.using)), method.__name__)
        if awaited:
            method = twin_of(method) or method  # `app.worker()` serves both kinds of block.
        return partial(method, *map(fill, self.args), **filled(self.kwargs))


@dataclass(frozen=True)
class Operation:
    """In `cli` and `web`, slots are in braces. `web` is a path to get, or `POST path [form]`."""

    name: str
    call: Call | None = None
    given: Callable | None = None
    cli: str | None = None
    web: str | None = None
