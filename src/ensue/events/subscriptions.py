"""Who wants which events. It is kept in the database, so that any worker can route for all."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct

from ensue.events.subscriber import Subscriber
from ensue.storage.transaction import Transaction
from ensue.times import instant


class Subscription(Struct, frozen=True):
    name: str
    events: tuple[str, ...]
    aliases: tuple[str, ...]
    queue: str
    priority: int
    group: str | None
    serial: bool
    """Its jobs keep their events' order, so an event's own priority does not apply."""
    caught_up_to: int | None
    """How far it has got, while it is still being given past events."""
    created_at: datetime


def read(tx: Transaction) -> dict[str, Subscription]:
    sql = """SELECT name, events, aliases, queue, priority, group_name, serial, caught_up_to,
        created_at FROM ensue_subscriptions ORDER BY created_at, name"""
    return {
        name: Subscription(name, tuple(events.split()), tuple(aliases.split()), *rest, instant(at))  # type: ignore[call-arg]
        for name, events, aliases, *rest, at in tx.rows(sql)
    }


def current(tx: Transaction) -> list[Subscription]:
    """Without those that have been renamed, though old code may keep writing them."""
    everything = read(tx)
    replaced = {
        alias
        for each in everything.values()
        for alias in each.aliases
        # A rename that was undone: each names the other, and the first name stands.
        if alias not in everything
        or each.name not in everything[alias].aliases
        or each.created_at < everything[alias].created_at
    }
    return [each for each in everything.values() if each.name not in replaced]


def declare(tx: Transaction, subscribers: Sequence[Subscriber]) -> None:
    """Adds to what is stored and never takes away: older code may still want its events."""
    if _changes(tx, subscribers):
        tx.lock("events")
        for sql, columns in _changes(tx, subscribers):
            tx.execute(sql, **columns)


_ADD = """INSERT INTO ensue_subscriptions
    (name, events, aliases, queue, priority, group_name, serial, caught_up_to, created_at)
    VALUES
    (:name, :events, :aliases, :queue, :priority, :group_name, :serial, :caught_up_to, {now})"""
_AMEND = """UPDATE ensue_subscriptions SET events = :events, aliases = :aliases, queue = :queue,
    priority = :priority, group_name = :group_name, serial = :serial WHERE name = :name"""


def _changes(
    tx: Transaction, subscribers: Sequence[Subscriber]
) -> list[tuple[str, dict[str, object]]]:
    stored, changes = read(tx), []
    for each in subscribers:
        old = stored.get(each.name)
        former = [stored[name] for name in (each.name, *each.aliases) if name in stored]
        wanted = {name for cls in each.types for name in cls.__ensue__.names}
        events = tuple(sorted(wanted.union(*(was.events for was in former))))
        aliases = tuple(sorted({*each.aliases, *(old.aliases if old else ())}))
        filing = each.queue, each.priority, each.group, int(each.controls.serial_by is not None)
        if old and (old.events, old.aliases, old.queue, old.priority, old.group, old.serial) == (
            events,
            aliases,
            *filing,
        ):
            continue
        columns: dict[str, object] = {
            "name": each.name,
            "events": " ".join(events),
            "aliases": " ".join(aliases),
            **dict(zip(("queue", "priority", "group_name", "serial"), filing, strict=True)),
        }
        if old is None:
            from_start = 0 if each.start == "beginning" else None
            columns["caught_up_to"] = former[0].caught_up_to if former else from_start
        changes.append((_AMEND if old else _ADD, columns))
    return changes
