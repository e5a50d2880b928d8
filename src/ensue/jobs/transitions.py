"""The changes of state that workers, chores and operators share. Callers hold the rows' locks."""

import logging
from collections.abc import Sequence

from ensue.jobs import log
from ensue.jobs.core import Chore, Core, Death
from ensue.storage.schema import JOB_COLUMNS
from ensue.storage.statements import Move, Select, Update
from ensue.storage.transaction import Transaction

BATCH = 1000

_WAKE = Update("ensue_jobs", "state = 'ready', wake_at = NULL")
_LOCK_DUE = Select("ensue_jobs", "id", "{skip_locked}", where="(wake_at <= {now}) IS TRUE")
_RELEASE = Update("ensue_jobs", "state = 'ready', worker_id = 0, claim = 0")
_BURY = Update("ensue_jobs", "state = 'dead', worker_id = 0, finished_at = {now}")
_DEATHS = Select("ensue_jobs", "id, name, error, attempts, event_id, context")


def to_history(where: str = "TRUE", given: tuple[str, ...] = (), **changes: str) -> Move:
    expressions = {column: column for column in JOB_COLUMNS} | changes
    return Move("ensue_jobs", "ensue_history", tuple(expressions.items()), where=where, given=given)


_CANCEL = to_history(state="'cancelled'", finished_at="{now}")


def release(tx: Transaction, ids: Sequence[int]) -> None:
    tx.made_work |= bool(tx.change(_RELEASE, ids))


def bury(tx: Transaction, core: Core, ids: Sequence[int]) -> None:
    """Dead letters stay in the live table: they are few, and a retry is then one UPDATE."""
    if tx.change(_BURY, ids):
        log.write(tx, [log.Entry(i, "dead", "Became a dead letter", logging.ERROR) for i in ids])
        core.outbox.announce(tx, [Death(*row) for row in tx.select(_DEATHS, ids)])


def cancel(tx: Transaction, ids: Sequence[int], message: str = "Cancelled") -> None:
    tx.change(_CANCEL, ids)
    log.write(tx, [log.Entry(job_id, "cancelled", message) for job_id in ids])


def _promote(tx: Transaction) -> int:
    due = tx.column(
        f"SELECT id FROM ensue_jobs WHERE wake_at <= {{now}} ORDER BY wake_at LIMIT {BATCH}"
    )
    return tx.change(_WAKE, [job_id for (job_id,) in tx.select(_LOCK_DUE, due)])


PROMOTE = Chore(
    "promote",
    "SELECT wake_at FROM ensue_jobs WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1",
    _promote,
)
