"""Carrying out a command here and now."""

import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from time import perf_counter, sleep

from sqlalchemy.exc import DBAPIError

from ensue.commands import receipts, streams
from ensue.commands.aggregate import as_list
from ensue.commands.deciding import Decider, Decision
from ensue.commands.dispatch import Dispatcher
from ensue.commands.handler import CommandHandler
from ensue.commands.refusals import Conflict
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.events import publish, stored
from ensue.events.publish import Publisher
from ensue.jobs.core import Core
from ensue.jobs.effects import apply_all
from ensue.messages import Command, Event, Message
from ensue.storage.transaction import Row, Transaction
from ensue.storage.twins import off_loop

_PATIENCE = 60
"""How long a command keeps losing races before it gives up, in seconds."""


class Executor:
    def __init__(self, core: Core, publisher: Publisher, dispatcher: Dispatcher) -> None:
        self._database, self._publisher, self._dispatcher = core.database, publisher, dispatcher

    def execute(
        self, command: Command, tx: object, key: str | None, expected_version: int | None
    ) -> list[Event]:
        handler = self._dispatcher.require_handler(command)
        key = self._dispatcher.scoped_key(command, key)
        if isinstance(handler, Decider):
            with self._conflicts_named():
                return self._append(handler, command, tx, key, expected_version)
        if expected_version is not None:
            raise ConfigurationError(f"{handler.name} is no aggregate's, so it has no version.")
        if (earlier := self._earlier(key, tx)) is not None:
            return earlier
        if handler.is_async:
            return self._conclude(handler, _run_to_end(handler, command), tx, key)
        if not handler.transactional:
            return self._conclude(handler, handler.fn(command), tx, key)
        with self._inside_transaction(tx):
            return self._conclude(handler, handler.fn(command), None, key)

    async def aexecute(
        self, command: Command, tx: object, key: str | None, expected_version: int | None
    ) -> list[Event]:
        handler = self._dispatcher.require_handler(command)
        if not handler.is_async or expected_version is not None:
            return await off_loop(lambda t: self.execute(command, t, key, expected_version), tx)
        key = self._dispatcher.scoped_key(command, key)
        if key and (earlier := await off_loop(partial(self._earlier, key), tx)) is not None:
            return earlier
        returned = await handler.fn(command)
        return await off_loop(lambda t: self._conclude(handler, returned, t, key), tx)

    def _earlier(self, key: str | None, tx: object) -> list[Event] | None:
        """What came of this key, if it has been used."""
        if key is None:
            return None
        return self._database.run(partial(self._events_of, key=key), tx, atomic=False)

    def _events_of(self, tx: Transaction, key: str) -> list[Event] | None:
        if (ids := receipts.events_of(tx, key)) is None:
            return None
        found = (event for _, event in sorted(stored.fetch(tx, ids).items()))
        known: tuple[type[Event], ...] = (*self._publisher.classes, Event)
        return [event.decode(event.class_among(known) or Event) for event in found]

    def _conclude(
        self, handler: CommandHandler, returned: object, tx: object, key: str | None
    ) -> list[Event]:
        """Stores what a plain handler has returned."""
        values = as_list(returned)
        messages = [value for value in values if isinstance(value, Message)]
        if messages and len(messages) < len(values):
            raise InvalidPayload(f"{handler.name} returned events mixed with other values.")
        events = [each for each in messages if isinstance(each, Event)]
        drafts = self._publisher.vet(events, tx=tx)
        sendings = self._dispatcher.prepare([m for m in messages if isinstance(m, Command)])

        def commit(t: Transaction) -> list[Event]:
            reserved = receipts.reserve(t, key) if key else ()
            if key and not reserved:
                return self._events_of(t, key) or []
            receipts.fill(t, reserved, publish.store(t, drafts))
            apply_all(t, sendings)
            return events

        return self._database.run(commit, tx) if messages or key else []

    def _append(
        self, decider: Decider, command: Command, tx: object, key: str | None, expected: int | None
    ) -> list[Event]:
        """Loads, decides and appends, with no lock held; and again if another got there first."""
        database, aggregate = self._database, decider.aggregate
        stream, lost_at, pause, began = aggregate.stream_of(command), -1, 0.0005, perf_counter()

        def first_page(t: Transaction) -> Sequence[Row]:
            return streams.first_pages(t, [(aggregate, stream)])[0]

        while True:
            page = database.run(first_page, tx, atomic=False)
            now = streams.replay(database, aggregate, stream, page, tx=tx)
            # After the load, or a twin's events could be seen without its receipt.
            if (earlier := self._earlier(key, tx)) is not None:
                return earlier
            if expected not in (None, now.version):
                raise Conflict(f"{stream} is at version {now.version}, not {expected}. Reload it.")
            if now.version == lost_at or perf_counter() - began > _PATIENCE:
                raise Conflict(
                    f"{stream} keeps changing unseen. A transaction at REPEATABLE READ cannot see "
                    "the change: roll it back and try again."
                )
            decision = decider.decide(stream, now, command, tx)
            lone_write = len(decision.drafts) < 2 and not (key or decision.snapshots)
            if database.run(partial(_commit, decision, key), tx, atomic=not lone_write):
                return decision.events
            lost_at, pause = now.version, min(pause * 2, 0.05)
            if tx is None:  # an async caller's would be the event loop's thread
                sleep(random.uniform(0, pause))

    @contextmanager
    def _inside_transaction(self, tx: object) -> Iterator[None]:
        if tx is not None:
            with self._database.borrowing(tx):
                yield
        else:
            with self._database.transaction() as shared, self._database.joining(shared):
                yield

    @contextmanager
    def _conflicts_named(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:  # only a caller's connection raises these
            cause = error.orig
            if (
                isinstance(cause, Exception)
                and self._database.pool.dialect.diagnose(cause) == "conflict"
            ):
                raise Conflict(
                    "Another transaction got there first. Roll back and retry."
                ) from error
            raise


def _commit(decision: Decision, key: str | None, tx: Transaction) -> bool:
    reserved = receipts.reserve(tx, key) if key else ()
    if key and not reserved:
        return False
    ids = publish.append(tx, decision.drafts)
    if len(ids) < len(decision.drafts):
        receipts.withdraw(tx, reserved)
        return False
    receipts.fill(tx, reserved, ids)
    streams.save(tx, decision.snapshots)
    return True


def _run_to_end(handler: CommandHandler, command: Command) -> object:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(handler.fn(command))
    raise ConfigurationError(f"{handler.name} is async. Inside an event loop, await aexecute().")
