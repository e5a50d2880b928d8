"""Applying events to a projection, in the transaction that moves its checkpoint."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import starmap
from time import perf_counter
from typing import TYPE_CHECKING, Any

from ensue.codec import NewerVersion
from ensue.commands.purity import pure
from ensue.errors import ConfigurationError, NotFound
from ensue.events import stored
from ensue.events.stored import StoredEvent
from ensue.jobs.context import current_run
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.messages import Command, Event
from ensue.methods import Method, Methods, handles
from ensue.signatures import returned_types, signature_of
from ensue.storage.database import Database
from ensue.storage.joined import Ambient

if TYPE_CHECKING:
    from sqlalchemy import Connection

_FIRST_PAGE, _PAGE, _SMALL = 50, 2000, 4000
_SECONDS_PER_TRANSACTION = 0.25
_WAIT_FOR_NEWER_CODE = 5
_COLUMNS = stored.COLUMNS.replace(
    "{raw_payload}", f"CASE WHEN {{payload_size}} <= {_SMALL} THEN {{raw_payload}} END"
)
_BETWEEN = f"""SELECT {_COLUMNS} FROM ensue_events {{position_index}}
    WHERE position > :after AND position <= :last ORDER BY position"""
HEAD = "SELECT value FROM ensue_meta WHERE name = 'events'"
_CHECKPOINT = "SELECT position FROM ensue_projections WHERE name = :name {for_update}"
_MOVE = "UPDATE ensue_projections SET position = :position, updated_at = {now} WHERE name = :name"
_ONLY_WRITES = "A projection only writes through tx. Send messages from a subscriber."

Reader = tuple[type[Event], Callable[..., object], bool]
"""An event's class, the method for it, and whether that takes the envelope."""


class Projection:
    """Each `@handles` method takes an event and `tx`, and `envelope` if it wants that."""

    def reset(self, tx: "Connection") -> None:
        """Override this to delete all that the projection has written, for a rebuild."""
        raise ConfigurationError(f"{type(self).__name__} needs a reset(self, tx) to be rebuilt.")


class _FailedAt(Exception):
    def __init__(self, position: int, error: Exception) -> None:
        self.position, self.error = position, error


class Projector(Handler):
    """A job moves a projection on for a moment. So it has a job's retries, log and dead letter."""

    kind = "projection"

    def __init__(
        self,
        projection: Projection,
        options: HandlerOptions,
        database: Database,
        familiar: Callable[[], Sequence[type[Event]]],
    ) -> None:
        super().__init__(self._run, "", options | {"transactional": True})
        self.projection, self._database, self._familiar = projection, database, familiar
        self.methods = Methods(type(projection), handles, Event)
        self._readers: dict[tuple[str, str | None], Reader | None] = {}
        if not self.methods:
            raise ConfigurationError(f"The projection {self.name} has no @handles method.")
        self._calls = {method: _in_our_order(method) for method in self.methods}

    def decode(self, run: Run) -> tuple[Any, ...]:
        return ()

    def _run(self) -> None:
        run = current_run.get()
        assert run is not None and run.shared is not None
        try:
            self.advance(run.shared)
        except NewerVersion as error:  # during a deploy, another worker may do better
            raise Snooze(_WAIT_FOR_NEWER_CODE, str(error)) from None

    def advance(self, tx: Ambient) -> int:
        """Returns the position reached. It stops before an event that fails, unless that is the
        first.
        """
        start, head = self._lock(tx), tx.value(HEAD)
        try:
            with tx.savepoint():
                reached = self._apply(tx, start, head, perf_counter() + _SECONDS_PER_TRANSACTION)
        except _FailedAt as failure:
            if failure.position <= start + 1 or tx.connection.invalidated:
                raise failure.error from failure.error.__cause__
            try:
                reached = self._apply(tx, start, failure.position - 1, math.inf)
            except _FailedAt as earlier:
                raise earlier.error from earlier.error.__cause__
        tx.execute(_MOVE, name=self.name, position=reached)
        return reached

    def rewind(self, tx: Ambient) -> None:
        self._lock(tx)
        tx.execute(_MOVE, name=self.name, position=0)  # first, as a TRUNCATE commits on MySQL
        with pure(self._database):
            self.projection.reset(tx.connection)

    def _lock(self, tx: Ambient) -> int:
        if (position := tx.value(_CHECKPOINT, name=self.name)) is None:
            raise NotFound(f"{self.name} has been removed. Restart this process to add it again.")
        return int(position)

    def _apply(self, tx: Ambient, after: int, head: int, deadline: float) -> int:
        connection, readers = tx.connection, self._readers
        # Whatever a projection sent would be sent again by a rebuild.
        with pure(self._database):
            for event in _events(tx, after, head):
                kind, position = (event.name, event.lineage), event.position or 0
                if reader := readers[kind] if kind in readers else self._reader(event):
                    cls, method, wants_envelope = reader
                    if event.payload is None:
                        event = stored.fetch(tx, [event.id])[event.id]
                    try:
                        if wants_envelope:
                            method(self.projection, event.decode(cls), connection, event.envelope())
                        else:
                            method(self.projection, event.decode(cls), connection)
                    except Exception as error:
                        error.add_note(f"(at position {position}: {event.name}, event {event.id})")
                        raise _FailedAt(position, error) from None
                if perf_counter() > deadline:
                    return position
        return head

    def _reader(self, event: StoredEvent) -> Reader | None:
        cls, reader = event.class_among(tuple(self.methods.by_type), self._familiar()), None
        if cls and (method := self.methods.taking(cls)):
            if any(issubclass(each, Event | Command) for each in returned_types(method.bound)):
                raise ConfigurationError(f"{method.name} returns a message. {_ONLY_WRITES}")
            reader = cls, *self._calls[method]
        self._readers[event.name, event.lineage] = reader
        return reader


def _in_our_order(method: Method[Event]) -> tuple[Callable[..., object], bool]:
    """Lets `envelope` come before `tx`, and either be a keyword. Tells if it has `envelope`."""
    fn, rest = method.fn, list(signature_of(method.bound).parameters.values())[1:]
    names = [each.name for each in rest]
    if len(names) not in (1, 2) or names == ["envelope"]:
        raise ConfigurationError(f"Write {method.name}(self, event, tx), with or without envelope.")
    if inspect.isgeneratorfunction(fn):
        raise ConfigurationError(f"{method.name} yields, so it would never run. {_ONLY_WRITES}")
    if swapped := names[0] == "envelope" or names[1:] == ["tx"]:
        names.reverse()

    def by_keyword(self: Projection, event: Event, *values: object) -> object:
        return fn(self, event, **dict(zip(names, values, strict=True)))

    keywords = swapped or any(each.kind is each.KEYWORD_ONLY for each in rest)
    return by_keyword if keywords else fn, len(names) == 2


def _events(tx: Ambient, after: int, head: int) -> Iterator[StoredEvent]:
    """Large payloads are left out, to be fetched one at a time.

    Pages start small and double, since what is unapplied at the deadline has to be read again.
    """
    page = _FIRST_PAGE
    while after < head:
        last = min(head, after + page)
        yield from starmap(StoredEvent, tx.rows(_BETWEEN, after=after, last=last))
        after, page = last, min(2 * page, _PAGE)
