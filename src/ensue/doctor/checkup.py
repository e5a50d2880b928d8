"""What the checks share."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Literal

from ensue.jobs.handler import Handler
from ensue.jobs.status import WorkerStatus, read_workers
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS
from ensue.wording import counted, elapsed

Level = Literal["note", "warning", "error"]
Symptoms = Iterator[tuple[Level, str, str]]
"""Each has a level, a message and a cure."""

SAMPLE = 10_000


class Checkup:
    """What one check has to go on. Times and `patience` are in microseconds."""

    def __init__(
        self, tx: Transaction, handlers: Mapping[str, Handler], patience: int, now: int
    ) -> None:
        self.tx, self.handlers, self.patience, self.now = tx, handlers, patience, now
        self.late = now - patience
        """What was due by then is overdue."""

    @cached_property
    def workers(self) -> list[WorkerStatus]:
        """Those that are alive."""
        return [worker for worker in read_workers(self.tx) if worker.alive]

    def is_unknown(self, name: str) -> bool:
        """To every live worker and to this app. With no handlers to go by, nothing is."""
        return bool(self._names) and name not in self._names

    def count(self, source: str, noun: str) -> str:
        """As in "3 jobs" or "over 10,000 jobs"."""
        count = count_up_to(self.tx, source, SAMPLE + 1)
        return f"{'over ' * (count > SAMPLE)}{counted(min(count, SAMPLE), noun)}"

    @cached_property
    def _names(self) -> set[str]:
        return set(self.handlers.keys()).union(*(worker.handlers for worker in self.workers))


Check = Callable[[Checkup], Symptoms]


def count_up_to(tx: Transaction, source: str, most: int, **params: object) -> int:
    """`source` is the SQL that follows FROM."""
    sql = f"SELECT COUNT(*) FROM (SELECT 1 AS one FROM {source} LIMIT {most}) AS some_rows"
    return int(tx.value(sql, **params))


def span(microseconds: int) -> str:
    return elapsed(max(microseconds, 0) // MICROSECONDS)  # it may have begun after `now`
