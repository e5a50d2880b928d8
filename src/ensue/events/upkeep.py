"""`app.subscriptions`: what an operator can do to them."""

import builtins
from datetime import datetime
from functools import partial
from typing import Any

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.events import stored, subscriptions
from ensue.events.subscriptions import Subscription
from ensue.jobs.core import Core
from ensue.jobs.namespace import Jobs
from ensue.jobs.transitions import BATCH
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import stamp


class Subscriptions:
    def __init__(self, core: Core) -> None:
        self._core, self._database, self._jobs = core, core.database, Jobs(core)

    def list(self) -> builtins.list[Subscription]:
        """Those of every service that uses this database."""
        return self._database.read(subscriptions.current)

    def remove(self, name: str, event: str | None = None) -> int:
        """Ends a subscription, or only its interest in one event name, and returns how many
        waiting jobs that cancelled. Code that still has the subscriber declares it again.
        """
        names, kept = self._database.run(lambda tx: _narrow(tx, name.strip(), event))
        sql = """SELECT id, event_id FROM ensue_jobs
            WHERE name = :name AND state IN ('scheduled', 'blocked', 'ready')"""
        waiting = self._database.read(lambda tx: [r for n in names for r in tx.rows(sql, name=n)])
        cancelled = 0
        for start in range(0, len(waiting), BATCH):
            jobs = dict(map(tuple, waiting[start : start + BATCH]))
            ids = self._database.read(partial(_unwanted, jobs=jobs, kept=kept))
            cancelled += self._jobs.change("cancel", ids, by="with its subscription")
        return cancelled

    def replay(self, subscriber: Any, *, after: int = 0, since: datetime | None = None) -> None:
        """Gives one subscriber past events again, in order: those after a position, and from a
        time. New ones wait until workers have caught it up.
        """
        name = next((h.name for h in self._core.handlers.values() if h.fn == subscriber), None)
        name = name or str(subscriber).strip()
        if type(after) is not int or after < 0:
            raise ConfigurationError(f"after= is a position, from 0, not {after!r}.")
        moment = None if since is None else stamp(since, "since=")
        self._database.run(lambda tx: _rewind(tx, name, after, moment))

    areplay = twin(replay)
    alist, aremove = twin(list), twin(remove)


def _rewind(tx: Transaction, name: str, after: int, since: int | None) -> None:
    last = tx.lock("events")
    if (found := subscriptions.read(tx).get(name)) is None:
        raise NotFound(f"There is no subscription {name!r}. See: ensue subscriptions")
    if tx.rows("SELECT 1 FROM ensue_sagas WHERE name = :name LIMIT 1", name=name):
        raise InvalidState(f"{name} is a saga. It would take each event for a new one.")
    if since is not None:
        sql = "SELECT MIN(position) - 1 FROM ensue_events WHERE created_at >= :since"
        first = tx.value(sql, since=since)
        after = max(after, last if first is None else first)
    behind = last if found.caught_up_to is None else found.caught_up_to
    sql = "UPDATE ensue_subscriptions SET caught_up_to = :after WHERE name = :name"
    tx.execute(sql, after=min(after, behind), name=name)
    tx.made_work = True


def _narrow(tx: Transaction, name: str, event: str | None) -> tuple[list[str], set[str]]:
    """Returns the names that it has had, and the event names that it still wants."""
    tx.lock("events")
    everything = subscriptions.read(tx)
    found = everything.get(name)
    if found is None:
        raise NotFound(f"There is no subscription {name!r}. See: ensue subscriptions")
    if event is not None and event not in found.events:
        raise NotFound(f"{name} takes {', '.join(found.events)}, not {event!r}.")
    names = [name, *found.aliases]
    kept = set() if event is None else set(found.events) - {event}
    change = (
        "UPDATE ensue_subscriptions SET events = :events"
        if kept
        else "DELETE FROM ensue_subscriptions"
    )
    for each in names:
        tx.execute(f"{change} WHERE name = :name", name=each, events=" ".join(sorted(kept)))
    return names, kept


def _unwanted(tx: Transaction, jobs: dict[int, int], kept: set[str]) -> list[int]:
    events = stored.fetch(tx, list(set(jobs.values()) - {None})) if kept else {}
    wanted = {
        e.id for e in events.values() if kept.intersection(stored.names_of(e.name, e.lineage))
    }
    return [job_id for job_id, event_id in jobs.items() if event_id and event_id not in wanted]
