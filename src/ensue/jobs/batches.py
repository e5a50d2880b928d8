"""Batches: jobs that are counted as they end, and a task that runs once they all have."""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

import msgspec

from ensue.jobs.core import Core
from ensue.jobs.enqueue import Template
from ensue.storage.statements import Insert, Select, Update, bound
from ensue.storage.transaction import Row, Transaction
from ensue.times import instant

_TALLIES = ("succeeded", "dead", "cancelled")
COLUMNS = f"id, name, total, {', '.join(_TALLIES)}, created_at, finished_at"

_OPEN = Insert(
    "ensue_batches", (("created_at", "{now}"), *bound("total", "callback")), varying=("name",)
)
_COUNT = Update(
    "ensue_batches", ", ".join(f"{tally} = {tally} + given_{tally}" for tally in _TALLIES),
    given=_TALLIES,
)  # fmt: skip
_COMPLETE = Select(
    "ensue_batches", "id", where=f"finished_at IS NULL AND {' + '.join(_TALLIES)} >= total"
)
_CLOSE = Update("ensue_batches", "finished_at = {now}")
_CLOSED = Select("ensue_batches", f"{COLUMNS}, callback")


class Batch(msgspec.Struct, frozen=True):
    id: int
    name: str
    """The task's."""
    total: int
    succeeded: int
    dead: int
    cancelled: int
    created_at: datetime
    finished_at: datetime | None
    """When all its jobs were first final."""

    @property
    def pending(self) -> int:
        return self.total - self.succeeded - self.dead - self.cancelled


class Callback(msgspec.Struct, frozen=True):
    """How to enqueue `then=`, kept with the batch so that any worker can."""

    name: str
    parameter: str
    options: dict[str, Any]


def batch_of(row: Row) -> Batch:
    *counts, created_at, finished_at = row
    return Batch(*counts, instant(created_at), finished_at and instant(finished_at))  # type: ignore[call-arg]


def begin(tx: Transaction, core: Core, name: str, total: int, callback: Callback | None) -> Batch:
    stored = callback and msgspec.json.encode(callback).decode()
    ids = list(tx.insert(_OPEN, {"total": total, "callback": stored}, [name]))
    if not total:
        _finish(tx, core, ids)
    return batch_of(tx.select(_CLOSED, ids)[0][:-1])


def count(tx: Transaction, core: Core, moves: Iterable[tuple[int | None, str, str]]) -> None:
    """Takes each job's batch, if any, with the state that it leaves and the one that it enters."""
    changes: Counter[tuple[int, str]] = Counter()
    for batch_id, before, after in moves:
        if batch_id:
            changes[batch_id, before] -= 1
            changes[batch_id, after] += 1
    if ids := sorted({batch_id for batch_id, _ in changes}):
        tx.change(_COUNT, ids, *([changes[i, tally] for i in ids] for tally in _TALLIES))
        _finish(tx, core, [batch_id for (batch_id,) in tx.select(_COMPLETE, ids)])


def _finish(tx: Transaction, core: Core, ids: Sequence[int]) -> None:
    tx.change(_CLOSE, ids)
    for *row, stored in tx.select(_CLOSED, ids):
        if stored:
            callback = msgspec.json.decode(stored, type=Callback)
            payload = msgspec.json.encode({callback.parameter: batch_of(row)}).decode()
            Template(callback.name, callback.options).store(tx, core, [payload])  # type: ignore[arg-type]
