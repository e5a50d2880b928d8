"""What an operator can do to jobs. Each function passes over the ids that it cannot change."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from ensue.jobs import admission, log, transitions
from ensue.jobs.core import Core
from ensue.jobs.ties import TIES, Ties, ties_of
from ensue.storage.schema import JOB_COLUMNS
from ensue.storage.statements import Delete, Move, Select, Update
from ensue.storage.transaction import Transaction

Action = Literal["retry", "cancel", "delete"]

_LOCK = Select("ensue_jobs", "id, state", "{for_update}")
_ASK_TO_STOP = Update("ensue_jobs", "cancelling = 1")
_RUN_NOW = "run_at = {now}, claim = 0"
_HASTEN = Update("ensue_jobs", f"{_RUN_NOW}, state = 'ready', wake_at = NULL")
# Back in the plain lane, a job has its keys worked out again by the code that is now deployed.
_AFRESH = f"""{_RUN_NOW}, failures = 0, crashes = 0, cancelling = 0, finished_at = NULL,
    progress = NULL, held_key = unique_key, lane = {{lane}}, tenant = ''"""
_REVIVE = Update("ensue_jobs", f"{_AFRESH}, state = 'ready'")
_REJOIN_LINE = Update("ensue_jobs", f"{_AFRESH}, state = 'blocked', wake_at = 0, waiting = 1")
_CANCELLED = Select("ensue_history", TIES, "{for_update}", where="(state = 'cancelled') IS TRUE")
_RESTORED = {column: column for column in JOB_COLUMNS}
_EVENT_SIZE = "(SELECT {payload_size} FROM ensue_events AS e WHERE e.id = event_id)"
_RESTORED |= {"lane": "{lane}", "size": f"COALESCE({{payload_size}}, {_EVENT_SIZE}, 0)"}
_RESTORE = Move("ensue_history", "ensue_jobs", tuple(_RESTORED.items()))
_ERASE = Delete("ensue_history")
_LOG_ROWS = Select("ensue_logs", "id", key="job_id")
_ERASE_LOG = Delete("ensue_logs")


def retry(tx: Transaction, core: Core, ids: Sequence[int], by: str) -> int:
    """Runs scheduled jobs now, and gives dead and cancelled ones a fresh set of retries."""
    live = ties_of(tx, list(_lock(tx, ids)))
    ended = [each for each in live if each.state == "dead"]
    ended = _without_twins(tx, ended + [Ties(*row) for row in tx.select(_CANCELLED, ids)])
    restored = [each for each in ended if each.state == "cancelled"]
    tx.change(_RESTORE, [each.id for each in restored])
    in_line = {each.id for each in restored if each.serial_key}
    tx.change(_REJOIN_LINE, sorted(in_line))
    tx.change(_REVIVE, [each.id for each in ended if each.id not in in_line])
    transitions.moved(tx, core, ended, "ready")
    waiting = [each for each in live if each.state == "scheduled"]
    tx.change(_HASTEN, [each.id for each in waiting])
    log.write(tx, [log.Entry(each.id, "retried", f"Retried {by}") for each in ended + waiting])
    tx.made_work = True
    return len(ended + waiting)


def _without_twins(tx: Transaction, jobs: Sequence[Ties]) -> list[Ties]:
    """A job that ended gave up its unique key, and another may have taken it since."""
    keys = list({each.unique_key for each in jobs if each.unique_key})
    holders = dict(map(tuple, tx.select(admission.HOLDERS, keys)))
    return [j for j in jobs if not j.unique_key or holders.setdefault(j.unique_key, j.id) == j.id]


def cancel(tx: Transaction, core: Core, ids: Sequence[int], by: str) -> int:
    """A running job is only asked to stop: if it takes no notice and succeeds, that stands."""
    states = _lock(tx, ids)
    running = [job_id for job_id, state in states.items() if state == "running"]
    tx.change(_ASK_TO_STOP, running)
    log.write(tx, [log.Entry(job_id, "log", f"Asked to stop {by}") for job_id in running])
    transitions.cancel(tx, core, dict.fromkeys(states.keys() - running, f"Cancelled {by}"))
    return len(states)


def delete(tx: Transaction, core: Core, ids: Sequence[int], by: str) -> int:
    """Cancels first, so that keys and batches move on. A running job stays."""
    states = _lock(tx, ids)
    running = {job_id for job_id, state in states.items() if state == "running"}
    transitions.cancel(tx, core, dict.fromkeys(states.keys() - running, f"Deleted {by}"))
    return erase(tx, [job_id for job_id in ids if job_id not in running])


def erase(tx: Transaction, ids: Sequence[int]) -> int:
    """Removes jobs from history, with their logs."""
    tx.change(_ERASE_LOG, [row[0] for row in tx.select(_LOG_ROWS, ids)])
    return tx.change(_ERASE, ids)


def _lock(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    if any(each.serial_key or each.unique_key or each.saga_key for each in ties_of(tx, ids)):
        tx.lock("keys")  # before their rows, as admission does
    return dict(map(tuple, tx.select(_LOCK, ids)))


class Repair(NamedTuple):
    apply: Callable[..., int]
    done: str
    usual_states: tuple[str, ...]
    """What a filter without a state chooses."""
    other_states: tuple[str, ...]


_WAITING = ("scheduled", "blocked", "ready")
REPAIRS: dict[Action, Repair] = {
    "retry": Repair(retry, "retried", ("dead",), ("cancelled", "scheduled")),
    "cancel": Repair(cancel, "cancelled", (*_WAITING, "running"), ("dead",)),
    "delete": Repair(delete, "deleted", ("succeeded", "cancelled"), (*_WAITING, "dead")),
}
