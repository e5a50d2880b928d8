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
from ensue.jobs.run import storable
from ensue.jobs.transitions import BATCH
from ensue.signatures import label
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import stamp

_FIRST_SINCE = "SELECT MIN(position) FROM ensue_events WHERE created_at >= :since"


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
        name = self._name_of(subscriber)
        if type(after) is not int or after < 0:
            raise ConfigurationError(f"after= is a position, from 0, not {after!r}.")
        if since is not None:  # a scan, so the router is not kept waiting for it
            moment = stamp(since, "since=")
            first = self._database.read(lambda tx: tx.value(_FIRST_SINCE, since=moment))
            after = max(after, first - 1 if first else 2**62)
        self._database.run(lambda tx: _rewind(tx, name, after))

    def _name_of(self, given: Any) -> str:
        handlers = self._core.handlers
        if isinstance(given, str):
            found = handlers.get(name := storable(given.strip()))
            if found is None:
                return name  # it may be another service's
        else:
            found = next((each for each in handlers.values() if each.fn == given), None)
        if found is None or found.kind != "subscriber":
            raise ConfigurationError(
                f"{found.name if found else label(given)} is no subscriber of this app. "
                "A projection is rebuilt instead, and a saga cannot take events again."
            )
        return found.name

    alist, aremove, areplay = twin(list), twin(remove), twin(replay)


def _rewind(tx: Transaction, name: str, after: int) -> None:
    last = tx.counter("events")
    found = next((s for s in subscriptions.current(tx) if name in (s.name, *s.aliases)), None)
    if found is None:
        raise NotFound(f"There is no subscription {name!r}. See: ensue subscriptions")
    if tx.rows("SELECT 1 FROM ensue_sagas WHERE name = :name LIMIT 1", name=found.name):
        raise InvalidState(f"{name} is a saga. It would take each event for a new one.")
    behind = last if found.caught_up_to is None else found.caught_up_to
    sql = "UPDATE ensue_subscriptions SET caught_up_to = :after WHERE name = :name"
    tx.execute(sql, after=min(after, behind), name=found.name)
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
