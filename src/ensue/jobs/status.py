"""A summary of the whole system."""

from datetime import datetime

from msgspec import Struct

from ensue.codec import decode_plain
from ensue.jobs.core import Core
from ensue.jobs.queues import paused
from ensue.storage.schema.jobs import STATES
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, instant


class QueueStatus(Struct, frozen=True):
    name: str
    jobs: dict[str, int]
    """By state, for those that have not reached history."""
    oldest_wait: float
    """Seconds for which its oldest ready job has been due."""
    paused: bool


class WorkerStatus(Struct, frozen=True):
    name: str
    alive: bool
    started_at: datetime
    seen_at: datetime
    concurrency: int
    queues: list[str] | None
    handlers: list[str]

    def serves(self, name: str, queue: str) -> bool:
        return self.alive and name in self.handlers and queue in (self.queues or [queue])


class Unserved(Struct, frozen=True):
    """Ready jobs that no live worker would take."""

    name: str
    queue: str
    jobs: int
    known: bool
    """Whether the app that is asking has a handler for them."""


class Status(Struct, frozen=True):
    database: str
    time: datetime
    jobs: dict[str, int]
    queues: list[QueueStatus]
    workers: list[WorkerStatus]
    unserved: list[Unserved]
    unrouted_events: int


def read_workers(tx: Transaction) -> list[WorkerStatus]:
    sql = """SELECT name, seen_at + lease >= {now}, started_at, seen_at, concurrency, queues,
        handlers FROM ensue_workers ORDER BY id"""
    return [
        WorkerStatus(
            name,
            bool(alive),
            instant(started),
            instant(seen),
            concurrency,
            queues and decode_plain(queues),
            decode_plain(handlers),
        )
        for name, alive, started, seen, concurrency, queues, handlers in tx.rows(sql)
    ]


def read_status(tx: Transaction, core: Core) -> Status:
    now, unrouted = tx.rows("SELECT {now}, COUNT(*) FROM ensue_events WHERE position IS NULL")[0]
    workers, pauses = read_workers(tx), paused(tx)
    totals: dict[str, int] = dict.fromkeys(STATES, 0)
    by_queue: dict[str, dict[str, int]] = {queue: {} for queue in pauses}
    waits: dict[str, float] = {}
    unserved = []
    for state, count, queue, name, oldest in tx.rows(
        """SELECT state, COUNT(*), queue, name, MIN(run_at) FROM ensue_jobs
        GROUP BY state, queue, name
        UNION ALL SELECT state, COUNT(*), NULL, NULL, NULL FROM ensue_history GROUP BY state"""
    ):
        totals[state] += count
        if queue is not None:
            counts = by_queue.setdefault(queue, {})
            counts[state] = counts.get(state, 0) + count
        if state == "ready":
            waits[queue] = max(waits.get(queue, 0), (now - oldest) / MICROSECONDS)
            if not any(worker.serves(name, queue) for worker in workers):
                unserved.append(Unserved(name, queue, count, name in core.handlers))
    return Status(
        database=core.database.pool.name,
        time=instant(now),
        jobs=totals,
        queues=[
            QueueStatus(q, by_queue[q], waits.get(q, 0), q in pauses) for q in sorted(by_queue)
        ],
        workers=workers,
        unserved=unserved,
        unrouted_events=unrouted,
    )
