"""Carrying out a command here and now."""

import asyncio
from collections.abc import Sequence
from functools import partial

from ensue.commands import receipts
from ensue.commands.aggregate import as_list
from ensue.commands.appending import Appender
from ensue.commands.deciding import Decider
from ensue.commands.dispatch import Dispatcher, check_expected
from ensue.commands.handler import CommandHandler
from ensue.commands.joining import UNSEEN, all_or_nothing, conflicts_named
from ensue.commands.purity import refuse_if_pure
from ensue.commands.refusals import Conflict
from ensue.commands.standin import standing_in
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.events import publish
from ensue.events.publish import Publisher
from ensue.jobs.core import Core
from ensue.messages import Command, Event, Message
from ensue.storage.transaction import Transaction
from ensue.storage.twins import off_loop, on_new_loop


class Executor:
    def __init__(self, core: Core, publisher: Publisher, dispatcher: Dispatcher) -> None:
        self._database, self._publisher, self._dispatcher = core.database, publisher, dispatcher
        self._appender = Appender(core.database, publisher)

    def execute(
        self, command: Command, tx: object, key: str | None, expected: int | None
    ) -> list[Event]:
        handler, key = self._admit(command, key, expected)
        if isinstance(handler, Decider):
            earlier = partial(self._earlier, key, tx)
            return self._appender.execute(handler, command, tx, key, expected, earlier)
        if (events := self._earlier(key, tx)) is not None:
            return events
        if handler.transactional:
            return self._transact(handler, command, tx, key)
        with standing_in(handler, key):
            returned = _run_to_end(handler, command) if handler.is_async else handler.fn(command)
        return self._conclude(handler, returned, tx, key)

    async def aexecute(
        self, command: Command, tx: object, given_key: str | None, expected: int | None
    ) -> list[Event]:
        handler, key = self._admit(command, given_key, expected)
        if isinstance(handler, Decider) or handler.transactional:
            return await off_loop(lambda t: self.execute(command, t, given_key, expected), tx)
        if (events := await off_loop(partial(self._earlier, key), tx)) is not None:
            return events
        with standing_in(handler, key):
            call = handler.fn if handler.is_async else partial(off_loop, handler.fn)
            returned = await call(command)
        return await off_loop(lambda t: self._conclude(handler, returned, t, key), tx)

    def _admit(
        self, command: Command, key: str | None, expected: int | None
    ) -> tuple[CommandHandler, str | None]:
        refuse_if_pure(self._database)
        handler = self._dispatcher.require_handler(command)
        check_expected(handler, expected)
        return handler, self._dispatcher.scoped_key(command, key)

    def _earlier(self, key: str | None, tx: object) -> list[Event] | None:
        """What came of this key, if it has been used. A bad `tx` is refused either way."""
        if key is None and tx is None:
            return None
        return self._database.run(lambda t: self._events_of(t, key), tx, atomic=False)

    def _events_of(self, tx: Transaction, key: str | None) -> list[Event] | None:
        return receipts.events_of(tx, key, self._publisher.classes) if key else None

    def _twins_events(self, tx: Transaction, key: str) -> list[Event]:
        if (events := self._events_of(tx, key)) is None:
            raise Conflict(f"Another command has just used this idempotency key. {UNSEEN}")
        return events

    def _transact(
        self, handler: CommandHandler, command: Command, tx: object, key: str | None
    ) -> list[Event]:
        """The key is taken first, so a twin waits here, and never makes the handler's writes."""
        database = self._database
        with all_or_nothing(database, tx) as shared:
            with conflicts_named(database):
                reserved = database.run(lambda t: receipts.reserve(t, key)) if key else ()
            if key and not reserved:
                return database.run(lambda t: self._twins_events(t, key))
            with standing_in(handler, key, shared.connection):
                returned = handler.fn(command)
            return self._conclude(handler, returned, None, None, reserved)

    def _conclude(
        self,
        handler: CommandHandler,
        returned: object,
        tx: object,
        key: str | None,
        reserved: Sequence[int] = (),
    ) -> list[Event]:
        """Stores what a plain handler has returned."""
        values = as_list(returned)
        messages = [value for value in values if isinstance(value, Message)]
        if messages and len(messages) < len(values):
            raise InvalidPayload(f"{handler.name} returned events mixed with other values.")
        events = [each for each in messages if isinstance(each, Event)]
        sendings = [self._dispatcher.draft(m) for m in messages if isinstance(m, Command)]
        drafts = self._publisher.vet(events, tx=tx)

        def commit(t: Transaction) -> list[Event]:
            receipt = receipts.reserve(t, key) if key else reserved
            if key and not receipt:
                return self._twins_events(t, key)
            receipts.fill(t, receipt, publish.store(t, drafts))
            self._dispatcher.store(t, sendings)
            return events

        with conflicts_named(self._database):
            return self._database.run(commit, tx) if messages or key else []


def _run_to_end(handler: CommandHandler, command: Command) -> object:
    if asyncio._get_running_loop():
        raise ConfigurationError(f"{handler.name} is async. In an event loop, await aexecute().")
    return on_new_loop(lambda: handler.fn(command))
