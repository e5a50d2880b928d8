"""Stopping a chain of events that feeds itself."""

from ensue.events import stored
from ensue.events.stored import StoredEvent
from ensue.jobs.cause import Cause
from ensue.jobs.retry import Permanent
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction

MAX_DEPTH = 250
_LONGEST_NAMED_LOOP = 30
_JOB_NAME = """SELECT name FROM ensue_history WHERE id = :id
    UNION ALL SELECT name FROM ensue_jobs WHERE id = :id"""


def check_depth(database: Database, limit: int, event: StoredEvent) -> None:
    if event.context and Cause.decode(event.context).depth >= limit and event.name != "JobDied":
        loop = " → ".join(database.read(lambda tx: _loop_behind(tx, event)))
        raise Permanent(
            f"A chain of events was stopped at a depth of {limit}: {loop}. "
            "Break the loop, or raise App(max_depth=…)."
        )


def _loop_behind(tx: Transaction, last: StoredEvent) -> list[str]:
    """Events and the handlers between them, from the previous event of this name."""
    names, event = [last.name], last
    for _ in range(_LONGEST_NAMED_LOOP):
        cause_id = Cause.decode(event.context).causation_id or 0
        if not (cause := stored.fetch(tx, [cause_id]).get(cause_id)):
            break
        names += [*tx.column(_JOB_NAME, id=event.job_id or 0), cause.name]
        if (event := cause).name == last.name:
            break
    return names[::-1]
