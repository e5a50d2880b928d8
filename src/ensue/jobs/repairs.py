"""What an operator can do to jobs. Each function passes over the ids that it cannot change."""

from collections.abc import Sequence

from ensue.jobs import log, transitions
from ensue.storage.schema import JOB_COLUMNS
from ensue.storage.statements import Move, Select, Update
from ensue.storage.transaction import Transaction

_LOCK = Select("ensue_jobs", "id, state", "{for_update}")
_ASK_TO_STOP = Update("ensue_jobs", "cancelling = 1")
_RUN_NOW = "state = 'ready', wake_at = NULL, run_at = {now}, claim = 0"
_HASTEN = Update("ensue_jobs", _RUN_NOW)
_REVIVE = Update("ensue_jobs", f"{_RUN_NOW}, failures = 0, crashes = 0, finished_at = NULL")
_RESTORE = Move(
    "ensue_history",
    "ensue_jobs",
    tuple(
        {
            **{column: column for column in JOB_COLUMNS},
            "state": "'dead'",
            "lane": "{lane}",
            "size": "COALESCE(length(payload), 0)",
        }.items()
    ),
    where="state = 'cancelled'",
)


def retry(tx: Transaction, ids: Sequence[int]) -> int:
    """Runs scheduled jobs now, and gives dead and cancelled ones a fresh set of retries."""
    tx.change(_RESTORE, ids)
    states = dict(map(tuple, tx.select(_LOCK, ids)))
    dead = [job_id for job_id, state in states.items() if state == "dead"]
    waiting = [job_id for job_id, state in states.items() if state == "scheduled"]
    tx.change(_REVIVE, dead)
    tx.change(_HASTEN, waiting)
    log.write(tx, [log.Entry(job_id, "retried", "Retried on request") for job_id in dead + waiting])
    tx.made_work = True
    return len(dead + waiting)


def cancel(tx: Transaction, ids: Sequence[int]) -> int:
    """A running job is only asked to stop: if it goes on to succeed, that stands."""
    states = dict(map(tuple, tx.select(_LOCK, ids)))
    running = [job_id for job_id, state in states.items() if state == "running"]
    tx.change(_ASK_TO_STOP, running)
    transitions.cancel(tx, sorted(states.keys() - running))
    return len(states)
