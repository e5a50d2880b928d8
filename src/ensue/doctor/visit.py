"""What the checks share."""

from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from ensue.codec import decode_plain
from ensue.jobs.handler import Handler
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS

Level = Literal["note", "warning", "error"]
Symptoms = Iterator[tuple[Level, str, str]]
"""Each has a level, a message and a cure."""

SAMPLE = 10_000


class LiveWorker(NamedTuple):
    handlers: frozenset[str]
    queues: list[str] | None


class Visit:
    def __init__(self, tx: Transaction, handlers: Mapping[str, Handler], patience: int) -> None:
        self.tx, self.handlers, self.patience = tx, handlers, patience
        self.now = int(tx.value("SELECT {now}"))
        self.late = self.now - patience
        """What was due by then is overdue."""

    @cached_property
    def workers(self) -> list[LiveWorker]:
        sql = "SELECT handlers, queues FROM ensue_workers WHERE seen_at + lease >= {now}"
        return [
            LiveWorker(frozenset(decode_plain(handlers)), queues and decode_plain(queues))
            for handlers, queues in self.tx.rows(sql)
        ]

    @cached_property
    def known_names(self) -> set[str]:
        """To a live worker or this app. With neither, nothing can be called unknown."""
        return set(self.handlers.keys()).union(*(worker.handlers for worker in self.workers))

    def count(self, source: str, noun: str, **params: object) -> str:
        """How many rows follow FROM, as in "3 jobs" or "over 10,000 jobs"."""
        sql = f"SELECT COUNT(*) FROM (SELECT 1 AS one FROM {source} LIMIT {SAMPLE + 1}) AS sample"
        count = self.tx.value(sql, **params)
        return f"{'over ' * (count > SAMPLE)}{min(count, SAMPLE):,} {noun}{'s' * (count != 1)}"


Check = Callable[[Visit], Symptoms]


def span(microseconds: int) -> str:
    return str(timedelta(seconds=max(microseconds, 0) // MICROSECONDS))
