"""Serial keys. Of the jobs with one key, one holds it and the rest are blocked, oldest first.

The holder keeps the key through its retries and, if it dies, until it is retried or cancelled.
Order is settled here, so a claim never has to look at a blocked job.
"""

from collections.abc import Collection

from ensue.storage.statements import Each, Select, Update
from ensue.storage.transaction import Transaction

DEBOUNCED = "\t"
"""Begins the key of jobs of which only the newest is wanted."""
YIELDING = "\n"
"""Begins a key that a job gives up when it dies."""
SAGA = "\r"
"""Begins the key of a saga instance's steps."""
MARKS = DEBOUNCED + YIELDING + SAGA

UNBLOCK = (
    "state = CASE WHEN run_at > {now} THEN 'scheduled' ELSE 'ready' END, "
    "wake_at = CASE WHEN run_at > {now} THEN run_at END, waiting = 0"
)
FIRST_IN_LINE = """SELECT line.id FROM ensue_jobs AS line {serial_index}
    WHERE line.serial_key = given_serial_key ORDER BY line.waiting, line.id LIMIT 1"""

_HEADS = Each("ensue_jobs", f"({FIRST_IN_LINE}), given_serial_key", key="serial_key")
_PROMOTE = Update("ensue_jobs", UNBLOCK, where="waiting = 1 AND (wake_at IS NULL) IS TRUE")
MEMBERS = Select("ensue_jobs", "id, serial_key, state", key="serial_key")
_READMIT = Update("ensue_jobs", "wake_at = 0", where="waiting = 1")


def heads(tx: Transaction, keys: Collection[str]) -> dict[str, int]:
    """Each key's holder, or else the job that is next to hold it."""
    return {key: job_id for job_id, key in tx.select(_HEADS, list(keys)) if job_id}


def advance(tx: Transaction, keys: Collection[str]) -> None:
    """Gives each key that has no holder to its oldest job."""
    if keys:
        # Without the lock, a holder that ends and a job that arrives could miss each other.
        tx.lock("keys")
        tx.made_work |= bool(tx.change(_PROMOTE, list(heads(tx, keys).values())))


def reconsider(tx: Transaction, keys: Collection[str]) -> None:
    """Has admission look again at debounced jobs, which need not wait behind a failed twin."""
    if debounced := [key for key in keys if key.startswith(DEBOUNCED)]:
        tx.lock("keys")
        tx.change(_READMIT, [row[0] for row in tx.select(MEMBERS, debounced)])
