"""Settling the keys of new jobs, once they have committed.

A caller's transaction only inserts, so a job with a key arrives blocked and with `wake_at` 0.
"""

from collections.abc import Collection, Sequence
from functools import partial

from ensue.jobs import serial, transitions
from ensue.jobs.core import Chore, Core
from ensue.storage.statements import Select, Update
from ensue.storage.transaction import Row, Transaction

_BATCH = 2000
_ARRIVED = "FROM ensue_jobs {wake_index} WHERE wake_at = 0 ORDER BY wake_at, id"

HOLDERS = Select("ensue_jobs", "held_key, id", key="held_key")
_LOCK = Select(
    "ensue_jobs",
    "id, serial_key, unique_key, held_key",
    "{for_update}",
    where="(wake_at = 0) IS TRUE",
)
_LOCK_UNSTARTED = Select("ensue_jobs", "id", "{for_update}", where="(state <> 'running') IS TRUE")
_HOLD_AND_UNBLOCK = Update("ensue_jobs", f"held_key = unique_key, {serial.UNBLOCK}")
_HOLD_AND_QUEUE = Update("ensue_jobs", "held_key = unique_key, wake_at = NULL")


def chore(core: Core) -> Chore:
    return Chore("admit", f"SELECT wake_at {_ARRIVED} LIMIT 1", partial(_admit_oldest, core=core))


def _admit_oldest(tx: Transaction, core: Core) -> int:
    tx.lock("keys")
    return admit(tx, core, tx.column(f"SELECT id {_ARRIVED} LIMIT {_BATCH}"))


def admit(tx: Transaction, core: Core, ids: Sequence[int]) -> int:
    """The caller holds the keys' lock."""
    rows = sorted(map(tuple, tx.select(_LOCK, ids)))
    dropped = _duplicates(tx, rows)
    dropped |= _superseded(tx, {row[1] for row in rows if row[1] and row[0] not in dropped})
    kept = [row for row in rows if row[0] not in dropped]
    heads = serial.heads(tx, {key for _, key, _, _ in kept if key})
    free = {job_id for job_id, key, _, _ in kept if not key or heads[key] == job_id}
    tx.change(_HOLD_AND_UNBLOCK, sorted(free))
    tx.change(_HOLD_AND_QUEUE, [row[0] for row in kept if row[0] not in free])
    transitions.cancel(tx, core, dropped)
    tx.made_work = True
    return len(rows)


def _duplicates(tx: Transaction, rows: Sequence[Row]) -> dict[int, str]:
    wanted = [(job_id, key) for job_id, _, key, held in rows if key and not held]
    holders = dict(map(tuple, tx.select(HOLDERS, list({key for _, key in wanted}))))
    return {
        job_id: f"Cancelled as a duplicate of job {holders[key]}"
        for job_id, key in wanted
        if holders.setdefault(key, job_id) != job_id
    }


def _superseded(tx: Transaction, keys: Collection[str]) -> dict[int, str]:
    debounced = [key for key in keys if key.startswith(serial.DEBOUNCED)]
    members = sorted(map(tuple, tx.select(serial.MEMBERS, debounced)))
    newest = {key: job_id for job_id, key, _ in members}
    older = {
        job_id: f"Replaced by job {newest[key]}"
        for job_id, key, state in members
        if job_id != newest[key] and state != "running"
    }
    return {job_id: older[job_id] for (job_id,) in tx.select(_LOCK_UNSTARTED, list(older))}
