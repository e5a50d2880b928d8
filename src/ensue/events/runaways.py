"""Stopping a chain of events that feeds itself."""

from ensue.events import stored
from ensue.events.stored import StoredEvent
from ensue.jobs.cause import Cause
from ensue.jobs.retry import Permanent
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction

MAX_DEPTH = 250
_LONGEST_NAMED_LOOP = 60
_JOB = """SELECT name, parent_id FROM ensue_history WHERE id = :id
    UNION ALL SELECT name, parent_id FROM ensue_jobs WHERE id = :id"""


def check_depth(database: Database, limit: int, event: StoredEvent) -> None:
    if Cause.decode(event.context).depth >= limit and event.name != "JobDied":
        loop = " → ".join(database.read(lambda tx: _loop_behind(tx, event)))
        raise Permanent(
            f"A chain of events was stopped at a depth of {limit}: {loop}. "
            "Break the loop, or raise App(max_depth=…)."
        )


def _loop_behind(tx: Transaction, event: StoredEvent) -> list[str]:
    """Events and the handlers between them, back to where an event's name comes round again."""
    names, seen = [event.name], set[str]()
    while event.name not in seen and len(names) < _LONGEST_NAMED_LOOP:
        seen.add(event.name)
        cause_id = Cause.decode(event.context).causation_id or 0
        if not (cause := stored.fetch(tx, [cause_id]).get(cause_id)):
            break
        job_id = event.job_id
        while job_id and len(names) < _LONGEST_NAMED_LOOP and (rows := tx.rows(_JOB, id=job_id)):
            name, job_id = rows[0]
            names.append(name)
        names.append((event := cause).name)
    return names[::-1]
