"""The changes of state that workers, chores and operators share. Callers hold the rows' locks."""

import logging
from collections.abc import Mapping, Sequence

from ensue.jobs import batches, log, serial
from ensue.jobs.core import Chore, Core, Death
from ensue.jobs.lifecycle import JOB_CANCELLED, JOB_FAILED
from ensue.jobs.ties import Ties, ties_of
from ensue.storage.schema import JOB_COLUMNS
from ensue.storage.statements import Move, Select, Update
from ensue.storage.transaction import Transaction

BATCH = 1000

_WAKE = Update("ensue_jobs", "state = 'ready', wake_at = NULL")
_LOCK_DUE = Select(
    "ensue_jobs", "id", "{skip_locked}", where="(wake_at BETWEEN 1 AND {now}) IS TRUE"
)
_WAITING = "FROM ensue_jobs {wake_index} WHERE wake_at > 0"
_RELEASE = Update("ensue_jobs", "state = 'ready', worker_id = 0, claim = 0")
_BURY = Update("ensue_jobs", "state = 'dead', worker_id = 0, held_key = NULL, finished_at = {now}")
_DEATHS = Select("ensue_jobs", "id, name, error, attempts, event_id, context")
_LET_GO = Update("ensue_jobs", "serial_key = NULL")


def moved(tx: Transaction, core: Core, jobs: Sequence[Ties], state: str) -> None:
    """Tells their batches, and the layers above, that these jobs are entering `state`."""
    batches.count(tx, core, [(job.batch_id, job.state, state) for job in jobs])
    for watcher in core.watchers:
        watcher(tx, jobs, state)


def to_history(where: str = "TRUE", given: tuple[str, ...] = (), **changes: str) -> Move:
    expressions = {column: column for column in JOB_COLUMNS} | changes
    return Move("ensue_jobs", "ensue_history", tuple(expressions.items()), where=where, given=given)


_CANCEL = to_history(state="'cancelled'", finished_at="{now}")


def release(tx: Transaction, ids: Sequence[int]) -> None:
    tx.made_work |= bool(tx.change(_RELEASE, ids))


def bury(tx: Transaction, core: Core, ids: Sequence[int]) -> None:
    """Dead letters stay in the live table: they are few, and a retry is then one UPDATE."""
    ties = ties_of(tx, ids)
    tx.change(_BURY, ids)
    log.write(tx, [log.Entry(i, "dead", "Became a dead letter", logging.ERROR) for i in ids])
    yielding = {
        t.id: key for t in ties if (key := t.serial_key) and key.startswith(serial.YIELDING)
    }
    tx.change(_LET_GO, list(yielding))
    serial.advance(tx, set(yielding.values()))
    moved(tx, core, ties, "dead")
    serial.reconsider(tx, {each.serial_key for each in ties if each.serial_key})
    if deaths := [Death(*row) for row in tx.select(_DEATHS, ids)]:
        core.outbox.announce(tx, deaths)
        core.lifecycle.fire_after(tx, JOB_FAILED, [(*death[:3], True) for death in deaths])


def cancel(tx: Transaction, core: Core, reasons: Mapping[int, str]) -> None:
    ties = ties_of(tx, sorted(reasons))
    tx.change(_CANCEL, sorted(reasons))
    log.write(tx, [log.Entry(job_id, "cancelled", reason) for job_id, reason in reasons.items()])
    moved(tx, core, ties, "cancelled")
    serial.advance(tx, {each.serial_key for each in ties if each.serial_key})
    core.lifecycle.fire_after(tx, JOB_CANCELLED, [(each.id, each.name) for each in ties])


def _promote(tx: Transaction) -> int:
    due = tx.column(f"SELECT id {_WAITING} AND wake_at <= {{now}} ORDER BY wake_at LIMIT {BATCH}")
    return tx.change(_WAKE, [job_id for (job_id,) in tx.select(_LOCK_DUE, due)])


PROMOTE = Chore("promote", f"SELECT wake_at {_WAITING} ORDER BY wake_at LIMIT 1", _promote)
