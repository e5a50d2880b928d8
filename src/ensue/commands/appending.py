"""Executing an aggregate's command: load, decide and append, with no lock held in between."""

import random
from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep

from ensue.commands import receipts, streams
from ensue.commands.deciding import Decider, Decision
from ensue.commands.joining import UNSEEN, all_or_nothing, conflicts_named
from ensue.commands.recent import Recent
from ensue.commands.refusals import Conflict
from ensue.errors import InvalidState
from ensue.events import publish
from ensue.events.publish import Publisher
from ensue.jobs.context import current_run
from ensue.messages import Command, Event
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction

_PATIENCE = 60
"""How long a command keeps losing races before it gives up, in seconds."""


class Appender:
    def __init__(self, database: Database, publisher: Publisher) -> None:
        self._database, self._publisher = database, publisher
        self._recent = Recent(database)

    def execute(
        self,
        decider: Decider,
        command: Command,
        tx: object,
        key: str | None,
        expected: int | None,
        earlier: Callable[[], list[Event] | None],
    ) -> list[Event]:
        """Decides again whenever another command has got there first."""
        aggregate = decider.aggregate
        stream, lost_at, pause, began = aggregate.stream_of(command), -1, 0.0005, perf_counter()
        _refuse_own_stream(stream)
        alone = tx is None and not self._database.ambient  # or it might yet be rolled back
        while True:
            now = self._recent.take(stream) if alone else None
            now = now or streams.replay(self._database, aggregate, stream, tx=tx)
            # After the load, or a twin's events could be seen without its receipt.
            if (events := earlier()) is not None:
                return events
            if expected not in (None, now.version):
                raise Conflict(f"{stream} is at version {now.version}, not {expected}. Reload it.")
            if now.version == lost_at:
                raise Conflict(f"Another command has changed {stream}. {UNSEEN}")
            decision = decider.decide(stream, now, command)
            if (ids := self._store(decision, key, tx)) is not None:
                if alone and ids:
                    self._recent.keep(stream, decision, ids[-1])
                return decision.events
            if perf_counter() - began > _PATIENCE:
                raise Conflict(f"{stream} has been too busy for {_PATIENCE} s. Use send().")
            lost_at, pause = now.version, min(pause * 2, 0.05)
            if tx is None:  # an async caller's would be the event loop's thread
                sleep(random.uniform(0, pause))

    def _store(self, decision: Decision, key: str | None, tx: object) -> list[int] | None:
        database, commit = self._database, partial(_commit, decision, key)
        if not self._publisher.has_listeners(decision.events):
            lone_write = len(decision.drafts) < 2 and not (key or decision.snapshots)
            with conflicts_named(database):
                return database.run(commit, tx, atomic=not lone_write)
        # Listeners come after the append, so they never act on a decision that lost its race.
        with conflicts_named(database), all_or_nothing(database, tx):
            if ids := database.run(commit):
                self._publisher.dispatch(decision.events)
            return ids


def _commit(decision: Decision, key: str | None, tx: Transaction) -> list[int] | None:
    """The new events' ids, or None if the race was lost."""
    reserved = receipts.reserve(tx, key) if key else ()
    if key and not reserved:
        return None
    ids = publish.append(tx, decision.drafts)
    if len(ids) < len(decision.drafts):
        receipts.withdraw(tx, reserved)
        return None
    if reserved:
        receipts.fill(tx, reserved, ids)
    streams.save(tx, decision.snapshots)
    return ids


def _refuse_own_stream(stream: str) -> None:
    """It would overtake the sent command that is being decided here, each time that is tried."""
    run = current_run.get()
    if run and isinstance(run.handler, Decider) and run.loaded.stream == stream:
        raise InvalidState(
            f"A listener cannot execute a command on {stream} while a sent one is being decided. "
            "Return the command from a subscriber."
        )
