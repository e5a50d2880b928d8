"""`app.events`, which reads what was published, and `app.subscriptions`, who is given it."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, get_args

from msgspec import structs

from ensue.codec import decode_plain
from ensue.envelope import Envelope
from ensue.errors import ConfigurationError, EnsueError, InvalidState, NotFound
from ensue.events import stored, subscriptions, trace
from ensue.events.publish import Publisher
from ensue.events.stored import StoredEvent
from ensue.events.subscriptions import Subscription
from ensue.events.trace import MOST_NODES, USUAL_NODES, Trace
from ensue.jobs.controls import key_text
from ensue.jobs.core import Core
from ensue.jobs.filters import check_id, several
from ensue.jobs.namespace import Jobs, check_page
from ensue.jobs.run import storable
from ensue.jobs.transitions import BATCH
from ensue.messages import Event, family
from ensue.signatures import label
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import stamp

_FIRST_SINCE = "SELECT MIN(position) FROM ensue_events WHERE created_at >= :since"


class EventRecord(Envelope, frozen=True, kw_only=True):
    event: Event | None
    """None if this process has no class that it fits."""
    data: Any
    """Its fields as plain JSON values."""


class Events:
    def __init__(self, core: Core, publisher: Publisher) -> None:
        self._database, self._publisher = core.database, publisher

    def get(self, event_id: int) -> EventRecord:
        ids = [check_id(event_id, "event")]
        for found in self._database.read(lambda tx: stored.fetch(tx, ids)).values():
            return self._record(found, ())
        raise _missing(event_id)

    def trace(self, event_id: int, *, limit: int = USUAL_NODES) -> Trace:
        """The tree of all that it has caused so far, up to `limit` jobs and events."""
        if type(limit) is not int or not 1 <= limit <= MOST_NODES:
            raise ConfigurationError(f"A trace's limit is 1 to {MOST_NODES:,}, not {limit!r}.")
        checked = check_id(event_id, "event")
        # Not `read`, which leaves PostgreSQL free to choose a scan.
        if found := self._database.run(lambda tx: trace.read(tx, checked, limit)):
            return found
        raise _missing(event_id)

    def list(
        self,
        *,
        type: Any = None,
        stream: str | None = None,
        limit: int | None = 100,
        before: int | None = None,
    ) -> builtins.list[EventRecord]:
        """The newest first. `type` is a class (with subclasses), a name, a union or several.
        `stream` is an aggregate's name and key, as in "Shipment:A-1".
        """
        where, params = _where(type, stream)
        sql = f"""SELECT {stored.COLUMNS} FROM ensue_events WHERE {where} AND id < :before
            ORDER BY id DESC LIMIT :limit"""
        rows = self._database.read(lambda tx: tx.rows(sql, **params, **check_page(limit, before)))
        asked = tuple(each for each in _choices(type) if not isinstance(each, str))
        return [self._record(StoredEvent(*row), asked) for row in rows]

    def count(self, *, type: Any = None, stream: str | None = None) -> int:
        where, params = _where(type, stream)
        sql = f"SELECT COUNT(*) FROM ensue_events WHERE {where}"
        return int(self._database.read(lambda tx: tx.value(sql, **params)))

    aget, alist, acount, atrace = twin(get), twin(list), twin(count), twin(trace)

    def _record(self, found: StoredEvent, asked: tuple[type[Event], ...]) -> EventRecord:
        event = data = None
        with suppress(EnsueError):
            data = decode_plain(found.payload)
            cls = found.class_among((*asked, Event), self._publisher.classes)
            event = found.decode(cls) if cls and cls is not Event else None
        return EventRecord(**structs.asdict(found.envelope()), event=event, data=data)


def _missing(event_id: int) -> NotFound:
    return NotFound(f"There is no event {event_id}. It may have been dropped as a duplicate.")


def _where(types: Any, stream: str | None) -> tuple[str, dict[str, str]]:
    where, params = _of_type(types)
    if stream is None:
        return where, params
    if not isinstance(stream, str) or ":" not in stream:
        raise ConfigurationError(f"A stream is named as in Shipment:A-1, not {stream!r}.")
    return f"{where} AND stream = :stream", params | {"stream": key_text(stream)}


def _choices(types: Any) -> list[Any]:
    return several(get_args(types) or types)


def _of_type(types: Any) -> tuple[str, dict[str, str]]:
    names = {name for each in _choices(types) for name in _names(each)}
    if not names or "Event" in names:
        return "TRUE", {}
    params = {f"name_{index}": name for index, name in enumerate(sorted(names))}
    return f"name IN ({', '.join(f':{key}' for key in params)})", params


def _names(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield storable(given.strip())
    elif isinstance(given, type) and issubclass(given, Event):
        for member in family(given):
            yield from member.__ensue__.names
    else:
        raise ConfigurationError(f"type= takes an Event class or a stored name, not {given!r}.")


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
