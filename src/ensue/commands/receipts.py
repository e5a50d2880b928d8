"""The idempotency keys of commands that have been carried out."""

from collections.abc import Sequence

from ensue.events import stored
from ensue.messages import Event
from ensue.storage.statements import Delete, Insert, Select, Update
from ensue.storage.transaction import Transaction

_CREATED = (("created_at", "{now}"),)
_RESERVE = Insert("ensue_receipts", _CREATED, ("idempotency_key",), unless_taken=True)
_RECORD = Insert("ensue_receipts", _CREATED, ("idempotency_key", "job_id"), returns_ids=False)
_USED = Select("ensue_receipts", "idempotency_key", key="idempotency_key")
_FILL = Update("ensue_receipts", "events = :events")
_WITHDRAW = Delete("ensue_receipts")


def used(tx: Transaction, keys: Sequence[str]) -> set[str]:
    return {key for (key,) in tx.select(_USED, list(set(keys)))}


def events_of(tx: Transaction, key: str, familiar: Sequence[type[Event]]) -> list[Event] | None:
    """The events that came of a key, or None if it has not been used."""
    if (ids := _event_ids(tx, key)) is None:
        return None
    found = (event for _, event in sorted(stored.fetch(tx, ids).items()))
    return [event.decode(event.class_among((Event,), familiar) or Event) for event in found]


def _event_ids(tx: Transaction, key: str) -> list[int] | None:
    sql = "SELECT job_id, events FROM ensue_receipts WHERE idempotency_key = :key"
    for job_id, events in tx.rows(sql, key=key):
        if job_id:
            return tx.column(
                "SELECT id FROM ensue_events WHERE job_id = :id ORDER BY id", id=job_id
            )
        return list(map(int, (events or "").split()))
    return None


def reserve(tx: Transaction, key: str) -> Sequence[int]:
    """A new receipt's id, in a list that is empty if the key is taken."""
    return tx.insert(_RESERVE, {}, [key])


def fill(tx: Transaction, reserved: Sequence[int], event_ids: Sequence[int]) -> None:
    tx.change(_FILL, reserved, events=" ".join(map(str, event_ids)))


def withdraw(tx: Transaction, reserved: Sequence[int]) -> None:
    tx.change(_WITHDRAW, reserved)


def record(tx: Transaction, receipts: list[tuple[str, int]]) -> None:
    """Takes the key and the job of each sent command."""
    tx.insert(_RECORD, {}, *zip(*receipts, strict=True))
