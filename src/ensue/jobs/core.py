"""What the parts of one app share: its database, its handlers and its chores."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from ensue.errors import ConfigurationError
from ensue.inline.hooks import Hooks
from ensue.jobs.context import JobContext
from ensue.jobs.effects import Effect
from ensue.jobs.handler import Handler
from ensue.jobs.lifecycle import Lifecycle
from ensue.jobs.ties import Ties
from ensue.messages import Message
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction


class Chore(Struct, frozen=True):
    """Upkeep that any worker may do, one capped batch at a time."""

    name: str
    due: str
    """SQL for the time when it next has work: 0 for now, NULL for never."""
    run: Callable[[Transaction], int]
    """Returns how much it did."""


class Death(NamedTuple):
    job_id: int
    name: str
    error: str
    attempts: int
    event_id: int | None
    context: str | None


class Outbox(Protocol):
    """How jobs reach the layers above them."""

    def prepare(self, messages: Sequence[Message]) -> list[Effect]:
        """The writes that send what the current job has returned."""

    def announce(self, tx: Transaction, deaths: Sequence[Death]) -> None: ...


class Core:
    outbox: Outbox

    def __init__(self, database: Database, max_payload: int) -> None:
        self.database = database
        self.max_payload = max_payload
        self.hooks = Hooks()
        self.lifecycle = Lifecycle(self.hooks)
        self.handlers: dict[str, Handler] = {}
        """By name and by alias."""
        self.chores: list[Chore] = []
        self.errands: list[str] = []
        """The names of chores that run in threads of their own."""
        self.watchers: list[Callable[[Transaction, Sequence[Ties], str], None]] = []
        """Told of deaths, cancellations and retries, and of `watched` handlers' successes."""
        self.wrappers: list[Callable[[JobContext], AbstractContextManager[object]]] = []
        self.thread_endings: list[Callable[[], object]] = []
        """Called by each of a worker's handler threads as it ends."""
        self.lifespans: list[Callable[[], Any]] = []

    def register(self, handler: Handler) -> None:
        names = (handler.name, *handler.aliases)
        for name in names:
            if other := self.handlers.get(name):
                raise ConfigurationError(
                    f"The name {name!r} is taken by a {other.kind} in {other.fn.__module__}. "
                    "Give one of them a name=, or put it in a Module."
                )
        self.handlers.update(dict.fromkeys(names, handler))
