"""Storing imported actions as jobs, dead letters, history and schedules, each only once."""

from collections.abc import Sequence
from typing import NamedTuple

from ensue.jobs import log, transitions
from ensue.jobs.core import Core
from ensue.jobs.enqueue import LANE_SEPARATOR
from ensue.jobs.lifecycle import JOB_STORED
from ensue.jobs.run import storable
from ensue.schedules import plans
from ensue.storage.statements import Insert, Select
from ensue.storage.transaction import Transaction
from ensue.times import stamp
from ensue.wordpress.stored_actions import LogLine, Logs, Translated, when

STATES = {"failed": "dead", "complete": "succeeded", "canceled": "cancelled"}


class _Job(NamedTuple):
    """Its fields are columns."""

    name: str
    lane: str
    precedence: int
    group_name: str | None
    payload: str
    size: int
    state: str
    created_at: int
    run_at: int
    wake_at: int | None
    attempts: int = 0
    started_at: int = 0
    finished_at: int | None = None
    error: str | None = None


_QUEUE = "default"
_KNOWN = Select("ensue_imports", "import_key", key="import_key")
_NOTE = Insert("ensue_imports", (), ("import_key",), returns_ids=False)
_JOBS = Insert("ensue_jobs", (("queue", repr(_QUEUE)),), _Job._fields, wakes=True)
_ARCHIVE = transitions.to_history(runner="'WordPress'")


def known(tx: Transaction, actions: Sequence[Translated]) -> set[str]:
    return {key for (key,) in tx.select(_KNOWN, [each.key for each in actions])}


def store(
    tx: Transaction, core: Core, actions: Sequence[Translated], logs: Logs, with_logs: bool
) -> None:
    """The caller has left out the `known` ones. Another import of the same conflicts on a key."""
    tx.insert(_NOTE, {}, [each.key for each in actions])
    plans.add_all(tx, [each.plan for each in actions if each.plan])
    singles, now = [each for each in actions if not each.plan], plans.clock(tx)
    if not singles:
        return
    rows = [_job(each, logs.get(each.source.id, ()), now) for each in singles]
    jobs = list(zip(tx.insert(_JOBS, {}, *zip(*rows, strict=True)), singles, strict=True))
    tx.change(_ARCHIVE, [i for i, each in jobs if each.source.status in ("complete", "canceled")])
    entries = [
        log.Entry(job_id, "log", storable(text, 8000), logged_at=stamp(time, "") if time else now)
        for job_id, each in (jobs if with_logs else ())
        for text, time in logs.get(each.source.id, ())
    ]
    log.write(tx, entries)
    waiting = [(i, each.name) for i, each in jobs if each.source.status == "pending"]
    core.lifecycle.fire_after(tx, JOB_STORED, waiting)


def _job(action: Translated, lines: Sequence[LogLine], now: int) -> _Job:
    source, due = action.source, stamp(action.due, "") if action.due else now
    job = _Job(
        name=action.name,
        lane=action.name + LANE_SEPARATOR + _QUEUE,
        precedence=-action.filing["priority"],
        group_name=action.filing["group"],
        payload=action.payload,
        size=len(action.payload),
        state="scheduled" if due > now else "ready",
        created_at=now,
        run_at=due,
        wake_at=due if due > now else None,
    )
    if source.status == "pending":
        return job
    finished = stamp(ended, "") if (ended := when(source.last_attempt)) else now
    last_words = lines[-1].message if lines else "action failed"
    return job._replace(
        state=STATES[source.status],
        created_at=min(due, finished),
        wake_at=None,
        attempts=source.attempts,
        started_at=finished if source.attempts else 0,
        finished_at=finished,
        error=storable(f"In WordPress: {last_words}", 1000) if source.status == "failed" else None,
    )
