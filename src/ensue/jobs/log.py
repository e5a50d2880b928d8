"""Writing a job's log. A plain success needs no rows: its lines are derived when read."""

import logging
from collections.abc import Sequence

from msgspec import Struct, structs

from ensue.jobs.run import Line, Run
from ensue.storage.statements import Insert
from ensue.storage.transaction import Transaction

_COLUMNS = ("job_id", "kind", "message", "level", "attempt")
_DATED = Insert("ensue_logs", (), (*_COLUMNS, "logged_at"), returns_ids=False)
_UNDATED = Insert("ensue_logs", (("logged_at", "{now}"),), _COLUMNS, returns_ids=False)


class Entry(Struct, frozen=True):
    job_id: int
    kind: str
    message: str
    level: int = logging.INFO
    attempt: int = 0
    logged_at: int | None = None
    """None for now."""


def write(tx: Transaction, entries: Sequence[Entry]) -> None:
    for shape, dated in ((_DATED, True), (_UNDATED, False)):
        if rows := [structs.astuple(e) for e in entries if (e.logged_at is not None) == dated]:
            tx.insert(shape, {}, *list(zip(*rows, strict=True))[: len(shape.varying)])


def of_run(run: Run, kind: str, message: str, level: int, local_time: float) -> Entry:
    return Entry(run.id, kind, message, level, run.attempts + 1, run.claim.time_of(local_time))


def of_lines(run: Run, lines: Sequence[Line]) -> list[Entry]:
    return [of_run(run, "log", line.message, line.level, line.local_time) for line in lines]


def started_by(runner: str) -> str:
    return f"Started by {runner}"
