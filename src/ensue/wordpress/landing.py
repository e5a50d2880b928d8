"""Storing imported actions as jobs, dead letters, history and schedules, each only once."""

from collections.abc import Mapping, Sequence
from datetime import datetime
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
from ensue.wordpress.stored_actions import Translated, when

STATES = {"failed": "dead", "complete": "succeeded", "canceled": "cancelled"}

_QUEUE = "default"
_KNOWN = Select("ensue_imports", "import_key", key="import_key")
_NOTE = Insert("ensue_imports", (), ("import_key",), returns_ids=False)
_COLUMNS = ("name", "lane", "precedence", "group_name", "payload", "size", "state", "attempts")
_TIMES = ("created_at", "run_at", "wake_at", "started_at", "finished_at")
_JOBS = Insert("ensue_jobs", (("queue", repr(_QUEUE)),), (*_COLUMNS, *_TIMES, "error"), wakes=True)
_ARCHIVE = transitions.to_history(runner="'WordPress'")


class Line(NamedTuple):
    message: str
    time: datetime | None


def known(tx: Transaction, actions: Sequence[Translated]) -> set[str]:
    return {key for (key,) in tx.select(_KNOWN, [each.key for each in actions])}


def store(
    tx: Transaction,
    core: Core,
    actions: Sequence[Translated],
    logs: Mapping[int, Sequence[Line]],
    with_logs: bool,
) -> None:
    """The caller has left out the `known` ones. Another import of the same conflicts on a key."""
    tx.insert(_NOTE, {}, [each.key for each in actions])
    plans.add_all(tx, [each.plan for each in actions if each.plan])
    singles, now = [each for each in actions if not each.plan], plans.clock(tx)
    if not singles:
        return
    rows = [_row(each, logs.get(each.source.id, ()), now) for each in singles]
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


def _row(action: Translated, lines: Sequence[Line], now: int) -> tuple[object, ...]:
    source, filing = action.source, action.filing
    due = stamp(action.due, "") if action.due else now
    state = STATES.get(source.status) or ("scheduled" if due > now else "ready")
    created, wake, started, finished, error = now, due if due > now else None, 0, None, None
    if source.status != "pending":
        ended = when(source.last_attempt)
        finished = stamp(ended, "") if ended else now
        created, wake, started = min(due, finished), None, finished if source.attempts else 0
    if state == "dead":
        error = storable(f"In WordPress: {lines[-1].message if lines else 'action failed'}", 1000)
    return (
        *(action.name, action.name + LANE_SEPARATOR + _QUEUE, -filing["priority"], filing["group"]),
        *(action.payload, len(action.payload), state, source.attempts * (finished is not None)),
        *(created, due, wake, started, finished, error),
    )
