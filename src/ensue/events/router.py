"""The sequencer: it numbers committed events densely, and makes their deliveries.

Numbering after the commit, under one lock, means that a reader by position can never pass an
event that commits late, and never meets a gap.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from ensue.events import subscriptions
from ensue.events.stored import names_of
from ensue.events.subscriptions import Subscription
from ensue.jobs.core import Chore, Core
from ensue.jobs.enqueue import Template
from ensue.jobs.options import PRIORITY_LIMIT
from ensue.storage.statements import Delete, Select, Update
from ensue.storage.transaction import Transaction

_BATCH = 1000
_MOST_DELIVERIES = 20_000

_COLUMNS = "id, name, lineage, priority, {payload_size}, idempotency_key, held_key, deliveries"
_UNROUTED = "FROM ensue_events {position_index} WHERE position IS NULL ORDER BY position, id"
_OLDEST_UNROUTED = f"SELECT id {_UNROUTED} LIMIT 1"
_NUMBER = Update(
    "ensue_events",
    "position = given_position, deliveries = given_deliveries",
    given=("position", "deliveries"),
)
_NOTE_DELIVERIES = Update("ensue_events", "deliveries = given_deliveries", given=("deliveries",))
_HELD_KEYS = Select("ensue_events", "held_key", key="held_key")
_HOLD_KEY = Update("ensue_events", "held_key = idempotency_key")
_DROP = Delete("ensue_events")


class Routed(NamedTuple):
    id: int
    name: str
    lineage: str | None
    priority: int | None
    size: int
    idempotency_key: str | None
    held_key: str | None
    deliveries: str | None


def _route(tx: Transaction, core: Core) -> int:
    last = tx.counter("events")
    live = [each for each in subscriptions.current(tx) if each.caught_up_to is None]
    limit = max(1, min(_BATCH, _MOST_DELIVERIES // max(len(live), 1)))
    found = [Routed(*row) for row in tx.rows(f"SELECT {_COLUMNS} {_UNROUTED} LIMIT :n", n=limit)]
    if events := _drop_duplicates(tx, found):
        positions = list(range(last + 1, last + 1 + len(events)))
        tx.change(
            _NUMBER, [event.id for event in events], positions, deliver(tx, core, events, live)
        )
        tx.execute("UPDATE ensue_meta SET value = :last WHERE name = 'events'", last=positions[-1])
    return len(found)


def _drop_duplicates(tx: Transaction, events: list[Routed]) -> list[Routed]:
    """Settles the idempotency keys of events that were published in callers' transactions."""
    unsettled = [event for event in events if event.idempotency_key and not event.held_key]
    if not unsettled:
        return events
    taken = {key for (key,) in tx.select(_HELD_KEYS, list({e.idempotency_key for e in unsettled}))}
    firsts = {
        e.idempotency_key: e.id for e in reversed(unsettled) if e.idempotency_key not in taken
    }
    duplicates = {event.id for event in unsettled} - set(firsts.values())
    tx.change(_HOLD_KEY, list(firsts.values()))
    tx.change(_DROP, list(duplicates))
    return [event for event in events if event.id not in duplicates]


def deliver(
    tx: Transaction, core: Core, events: Sequence[Routed], subscribed: Sequence[Subscription]
) -> list[str | None]:
    """Makes a job for each match, and returns each event's list of deliveries."""
    kinds = {(event.name, event.lineage) for event in events}
    made: dict[int, list[int]] = {event.id: [] for event in events}
    for each in subscribed:
        wanted = {kind for kind in kinds if not set(each.events).isdisjoint(names_of(*kind))}
        by_priority: dict[int | None, list[Routed]] = {}
        for event in events if wanted else ():
            if (event.name, event.lineage) in wanted:
                by_priority.setdefault(None if each.serial else event.priority, []).append(event)
        for priority, alike in by_priority.items():
            chosen = each.priority if priority is None else priority
            chosen = max(-PRIORITY_LIMIT, min(chosen, PRIORITY_LIMIT))
            template = Template(
                each.name, {"queue": each.queue, "group": each.group, "priority": chosen}
            )
            event_ids = [event.id for event in alike]
            job_ids = template.deliver(tx, core, event_ids, [event.size for event in alike])
            for event_id, job_id in zip(event_ids, job_ids, strict=True):
                made[event_id].append(job_id)
    return [
        " ".join([*(event.deliveries or "").split(), *map(str, made[event.id])]) or None
        for event in events
    ]


def _catch_up(tx: Transaction, core: Core) -> int:
    """Gives past events to subscriptions that asked for them. New ones wait, to keep the order."""
    last = tx.counter("events")
    behind = [each for each in subscriptions.read(tx).values() if each.caught_up_to is not None]
    current = subscriptions.current(tx)
    for each in behind:
        after = each.caught_up_to or 0
        sql = f"""SELECT {_COLUMNS} FROM ensue_events {{position_index}}
            WHERE position > :after AND position <= :after + {_BATCH} ORDER BY position"""
        events = [Routed(*row) for row in tx.rows(sql, after=after)]
        if each in current:
            tx.change(_NOTE_DELIVERIES, [e.id for e in events], deliver(tx, core, events, [each]))
        tx.execute(
            "UPDATE ensue_subscriptions SET caught_up_to = :reached WHERE name = :name",
            name=each.name,
            reached=after + _BATCH if after + _BATCH < last else None,
        )
    return len(behind)


def route_all(core: Core) -> int:
    """Routes what has been committed, without waiting for a worker. Returns the last position."""
    read = core.database.read
    newest = read(lambda tx: tx.value("SELECT MAX(id) FROM ensue_events")) or 0
    while (oldest := read(lambda tx: tx.value(_OLDEST_UNROUTED))) and oldest <= newest:
        core.database.run(partial(_route, core=core))
    return core.database.run(lambda tx: tx.counter("events"))


def chores(core: Core) -> list[Chore]:
    behind = "SELECT 0 FROM ensue_subscriptions WHERE caught_up_to IS NOT NULL LIMIT 1"
    return [
        Chore("catch up", behind, partial(_catch_up, core=core)),
        Chore("route", f"SELECT 0 {_UNROUTED} LIMIT 1", partial(_route, core=core)),
    ]
