"""Publishing: inline listeners, then one INSERT with no position and no lock."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from msgspec import structs

from ensue.codec import encode_message
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.events import stored
from ensue.inline.bus import Bus
from ensue.jobs.cause import Cause
from ensue.jobs.context import origin
from ensue.jobs.core import Core, Death
from ensue.jobs.effects import Effect
from ensue.jobs.intake import parts
from ensue.jobs.options import check_label, check_priority
from ensue.messages import Event, Message
from ensue.storage.database import Database
from ensue.storage.schema import KEY_LENGTH
from ensue.storage.statements import Insert, bound
from ensue.storage.transaction import Transaction

log = logging.getLogger("ensue")

_MOST_DEATHS_IN_A_CHAIN = 3
_KEY_HOLDER = """SELECT id FROM ensue_events WHERE idempotency_key = :key
    ORDER BY held_key IS NULL, id LIMIT 1"""


class JobDied(Event):
    """Published by Ensue when a job becomes a dead letter."""

    job_id: int
    name: str
    error: str
    attempts: int


class Draft(NamedTuple):
    """An event that has been checked, as the columns of its row."""

    name: str
    lineage: str | None
    revision: int
    priority: int | None
    job_id: int | None
    context: str | None
    payload: str
    stream: str | None = None
    version: int | None = None


class Publisher:
    def __init__(self, core: Core, bus: Bus) -> None:
        self._core, self._bus = core, bus
        self._classes: dict[str, type[Event]] = {}
        self._headings: dict[type, tuple[str, str | None, int]] = {}
        self.introduce(JobDied)

    def publish(
        self,
        events: Iterable[Event],
        tx: object,
        priority: int | None,
        meta: Mapping[str, Any] | None,
        key: str | None = None,
    ) -> Sequence[int]:
        if isinstance(events, Event):
            raise InvalidPayload("publish_many takes a list of events. For one, use publish.")
        if key is not None:
            key = check_label(key, "idempotency_key", KEY_LENGTH)
        drafts = self.vet(
            list(events), None if priority is None else check_priority(priority), meta, tx
        )
        database = self._core.database
        if key is not None:
            once = partial(_store_once, database, draft=drafts[0], key=key)
            return [database.run(once, tx, atomic=False)]
        if tx is None and len(drafts) == 1 and database.may_gather:
            return [database.pool.gatherer.add(self._store, drafts[0])]
        return self._store(drafts, tx)

    def _store(self, drafts: list[Draft], tx: object = None) -> list[int]:
        return self._core.database.run(partial(store, drafts=drafts), tx, atomic=len(drafts) > 1)

    def prepare(self, messages: Sequence[Message]) -> list[Effect]:
        return [(store, draft) for draft in self.vet(messages)]

    def announce(self, tx: Transaction, deaths: Sequence[Death]) -> None:
        causes = stored.fetch(tx, list({death.event_id for death in deaths if death.event_id}))
        drafts = []
        for job_id, name, error, attempts, event_id, context in deaths:
            cause = Cause.decode(context)
            if source := causes.get(event_id or 0):
                if source.name == JobDied.__ensue__.name:
                    continue  # or a failing JobDied subscriber would feed itself for ever
                cause = Cause.decode(source.context).through(source.id)
            if cause.deaths >= _MOST_DEATHS_IN_A_CHAIN:
                continue  # likewise, by way of the jobs and events that it makes
            cause = structs.replace(cause, deaths=cause.deaths + 1)
            event = JobDied(job_id=job_id, name=name, error=error or "", attempts=attempts)
            payload = encode_message(event)
            drafts.append(Draft(*self.heading(JobDied), None, job_id, cause.encode(), payload))
            tx.after_commit.append(partial(self.tell_listeners, event))
        store(tx, drafts)

    def introduce(self, cls: type[Event]) -> None:
        """Refuses a second class under one stored name."""
        for name in cls.__ensue__.names:
            other = self._classes.setdefault(name, cls)
            if other is not cls and _definition(other) != _definition(cls):
                raise ConfigurationError(
                    f"Two event classes are stored as {name!r}: {_definition(other)} and "
                    f"{_definition(cls)}. Give one of them a name=."
                )

    @property
    def classes(self) -> tuple[type[Event], ...]:
        return tuple(dict.fromkeys(self._classes.values()))

    def heading(self, cls: type) -> tuple[str, str | None, int]:
        if not issubclass(cls, Event):
            given = "a class" if issubclass(cls, type) else f"a {cls.__name__}"
            raise InvalidPayload(f"Only an instance of an Event can be published, not {given}.")
        self.introduce(cls)
        info = cls.__ensue__
        self._headings[cls] = info.name, " ".join(info.lineage[1:]) or None, info.version
        return self._headings[cls]

    def vet(
        self,
        events: Sequence[Any],
        priority: int | None = None,
        meta: Mapping[str, Any] | None = None,
        tx: object = None,
    ) -> list[Draft]:
        """Encodes them all, and only then lets the listeners see them, and perhaps veto."""
        drafts = self.draft(events, priority, meta)
        if tx is None:
            self.dispatch(events)
        elif self.has_listeners(events):
            with self._core.database.borrowing(tx):  # what listeners send commits with the event
                self.dispatch(events)
        return drafts

    def draft(
        self,
        events: Sequence[Any],
        priority: int | None = None,
        meta: Mapping[str, Any] | None = None,
    ) -> list[Draft]:
        if not events:
            return []
        job_id, cause = origin("publish", type(events[0]).__name__)
        context, limit = cause.with_meta(meta).encode(), self._core.max_payload
        return [
            Draft(
                *(self._headings.get(type(event)) or self.heading(type(event))),
                priority,
                job_id,
                context,
                encode_message(event, limit),
            )
            for event in events
        ]

    def has_listeners(self, events: Sequence[Event]) -> bool:
        return any(map(self.listens_to, set(map(type, events))))

    def listens_to(self, cls: type[Event]) -> bool:
        return bool(self._bus.listeners(cls))

    def dispatch(self, events: Sequence[Event]) -> None:
        for event in events:
            self._bus.dispatch(event)

    def tell_listeners(self, event: Event) -> None:
        try:
            self._bus.dispatch(event)
        except Exception:  # it has happened, so there is nothing left to veto
            log.exception("A listener of %s failed", type(event).__name__)


def store(tx: Transaction, drafts: Sequence[Draft]) -> list[int]:
    ids: list[int] = []
    for part in parts([draft.payload for draft in drafts]):
        rows = drafts[part]
        # Columns that are alike in every row, as most are, travel once.
        columns = dict(zip(Draft._fields, zip(*rows, strict=True), strict=True))
        varying = {n: v for n, v in columns.items() if n == "payload" or v.count(v[0]) < len(v)}
        shared = {n: v[0] for n, v in columns.items() if n not in varying and v[0] is not None}
        ids += tx.insert(_shape(tuple(shared), tuple(varying)), shared, *varying.values())
    return ids


def append(tx: Transaction, drafts: Sequence[Draft]) -> list[int]:
    """Adds events to one stream; or none, if another writer has taken the first one's version."""
    if not drafts:
        return []
    columns = {name: value for name, value in drafts[0]._asdict().items() if value is not None}
    payload = columns.pop("payload")
    first = tx.insert(_shape(tuple(columns), ("payload",), unless_taken=True), columns, [payload])
    return [*first, *store(tx, drafts[1:])] if first and len(drafts) > 1 else list(first)


def _store_once(database: Database, tx: Transaction, draft: Draft, key: str) -> int:
    """A unique index could make a caller wait, so in their transaction the router enforces it."""
    columns = {**draft._asdict(), "idempotency_key": key, "held_key": key if tx.own else None}
    payload = columns.pop("payload")
    shape = _shape(tuple(columns), ("payload",), unless_taken=tx.own)
    while not (first := database.read_beside(tx, lambda t: t.value(_KEY_HOLDER, key=key))):
        if ids := tx.insert(shape, columns, [payload]):
            return ids[0]
    return int(first)


@cache
def _shape(shared: tuple[str, ...], varying: tuple[str, ...], unless_taken: bool = False) -> Insert:
    expressions = (("created_at", "{now}"), *bound(*shared))
    return Insert("ensue_events", expressions, varying, wakes=True, unless_taken=unless_taken)


def _definition(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
