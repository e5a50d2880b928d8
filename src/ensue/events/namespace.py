"""`app.events`: reading what was published."""

import builtins
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from msgspec import structs

from ensue.codec import decode_plain
from ensue.envelope import Envelope
from ensue.errors import ConfigurationError, EnsueError, NotFound
from ensue.events import stored, trace
from ensue.events.publish import Publisher
from ensue.events.stored import StoredEvent
from ensue.events.trace import MOST_NODES, USUAL_NODES, Trace
from ensue.jobs.controls import key_text
from ensue.jobs.core import Core
from ensue.jobs.filters import check_id, several
from ensue.jobs.namespace import check_page
from ensue.jobs.run import storable
from ensue.messages import Event, family
from ensue.storage.twins import twin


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
