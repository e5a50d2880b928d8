"""Jobs and their logs, as users read them."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import Any

from msgspec import Struct, json, structs

from ensue.codec import decode_plain, decode_result
from ensue.errors import EnsueError
from ensue.jobs import log, serial
from ensue.jobs.cause import Cause
from ensue.jobs.context import Progress
from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.storage.schema import JOB_COLUMNS
from ensue.storage.schema.jobs import State
from ensue.storage.statements import Select
from ensue.storage.transaction import Row, Transaction
from ensue.times import instant

FINAL_STATES = ("succeeded", "dead", "cancelled")
HISTORY_STATES = ("succeeded", "cancelled")

_SHARED = tuple(column for column in JOB_COLUMNS if column != "payload")
_RUNNER = "(SELECT name FROM ensue_workers WHERE ensue_workers.id = worker_id)"
_NAMES = (*_SHARED, "payload", "runner", "result")
COLUMNS = {
    "ensue_jobs": f"{', '.join(_SHARED)}, {{raw_payload}} AS payload, {_RUNNER} AS runner, NULL",
    "ensue_history": f"{', '.join(_SHARED)}, {{raw_payload}} AS payload, runner, result",
}
OUTLINE = {
    "ensue_jobs": f"{', '.join(_SHARED)}, NULL, {_RUNNER}, NULL",
    "ensue_history": f"{', '.join(_SHARED)}, NULL, runner, NULL",
}
"""`COLUMNS` without the payload and the result, which may be large."""
_EVENTS = Select("ensue_events", "id, {raw_payload}, context")


class Job(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    state: State
    queue: str
    priority: int
    group: str | None
    args: dict[str, Any]
    """By parameter name; for a subscriber, the event's fields. Empty if they cannot be read."""
    payload: str
    """The arguments as stored."""
    attempts: int
    """Counting one that is running."""
    result: Any
    error: str | None
    """The last failure in a line, unless the job went on to succeed. The log has the rest."""
    created_at: datetime
    run_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    runner: str | None
    meta: dict[str, Any]
    event_id: int | None
    """The event that it delivers."""
    parent_id: int | None
    """The job that enqueued it."""
    correlation_id: int | None
    causation_id: int | None
    batch_id: int | None
    saga: str | None
    """The instance that sent it, as name:key."""
    unique: str | None
    serial: str | None
    """Its serial or debounce key."""
    blocked_by: int | None
    """The job that holds that key, while this one waits for it."""
    progress: Progress | None


class LogLine(Struct, frozen=True):
    time: datetime
    kind: str
    """created, started, log, failed, snoozed, released, interrupted, dead, retried, cancelled or
    completed."""
    level: str
    attempt: int | None
    message: str

    def __str__(self) -> str:
        return f"{self.time:%Y-%m-%d %H:%M:%S} {self.kind}: {self.message}"


def jobs_of(tx: Transaction, core: Core, rows: Sequence[Row]) -> list[Job]:
    """Takes rows of `COLUMNS`."""
    named = [dict(zip(_NAMES, row, strict=True)) for row in rows]
    event_ids = list({row["event_id"] for row in named} - {None})
    events = {row[0]: row for row in tx.select(_EVENTS, event_ids)}
    blocked = [row for row in named if row["state"] == "blocked" and row["serial_key"]]
    heads = serial.heads(tx, {row["serial_key"] for row in blocked})
    for row in blocked:
        if heads.get(row["serial_key"]) != row["id"]:
            row["blocked_by"] = heads.get(row["serial_key"])
    return [_job(core, row, events.get(row["event_id"])) for row in named]


def outline_of(core: Core, row: Row) -> Job:
    """Takes a row of `OUTLINE`. It tells a job's state and times, and nothing of its values."""
    return _job(core, dict(zip(_NAMES, row, strict=True)), None)


def args_of(handler: Handler | None, payload: str) -> dict[str, Any]:
    """In their own types if they fit the handler, or else as plain JSON, or else empty."""
    with suppress(EnsueError):
        if handler and (described := handler.describe(payload)):
            return described
    with suppress(EnsueError):
        if isinstance(plain := decode_plain(payload), dict):
            return plain
    return {}


def _job(core: Core, row: dict[str, Any], event: Row | None) -> Job:
    payload, cause = row["payload"], Cause.decode(row["context"])
    if event:
        payload, cause = event[1], Cause.decode(event[2]).through(event[0])
    text = payload.decode(errors="surrogateescape") if isinstance(payload, bytes) else payload or ""
    handler, result = core.handlers.get(row["name"]), row["result"]
    if result is not None:
        result = decode_result(handler.fn, result) if handler else decode_plain(result)
    return Job(
        **{name: row[name] for name in ("id", "name", "state", "queue", "error", "runner")},
        priority=-row["precedence"],
        group=row["group_name"],
        args=args_of(handler, text) if text else {},
        payload=text,
        attempts=row["attempts"] + (row["state"] == "running"),
        result=result,
        created_at=instant(row["created_at"]),
        run_at=instant(row["run_at"]),
        started_at=instant(row["started_at"]) if row["started_at"] else None,
        finished_at=row["finished_at"] and instant(row["finished_at"]),
        meta=dict(cause.meta),
        event_id=row["event_id"],
        parent_id=row["parent_id"],
        correlation_id=cause.correlation_id,
        causation_id=cause.causation_id,
        saga=row["saga_key"],
        batch_id=row["batch_id"],
        unique=row["unique_key"] and row["unique_key"].removeprefix(f"{row['name']}:"),
        serial=row["serial_key"] and row["serial_key"].lstrip(serial.MARKS),
        blocked_by=row.get("blocked_by"),
        progress=row["progress"] and json.decode(row["progress"], type=Progress),
    )


def log_of(tx: Transaction, job: Job) -> list[LogLine]:
    sql = """SELECT logged_at, kind, level, attempt, message FROM ensue_logs
        WHERE job_id = :id ORDER BY id"""
    lines = [
        LogLine(instant(time), kind, logging.getLevelName(level), attempt or None, message)
        for time, kind, level, attempt, message in tx.rows(sql, id=job.id)
    ]
    if job.state in ("running", "succeeded") and job.started_at:
        started = log.started_by(job.runner or "a worker that is gone")
        lines.append(LogLine(job.started_at, "started", "INFO", job.attempts, started))
    if job.state == "succeeded" and job.finished_at:
        lines.append(LogLine(job.finished_at, "completed", "INFO", job.attempts, "Completed"))
    return _in_order([LogLine(job.created_at, "created", "INFO", None, "Created"), *lines])


def _in_order(written: list[LogLine]) -> list[LogLine]:
    """An attempt's times are a worker's estimate of the clock, so they order only its own lines."""
    lines: list[LogLine] = []
    for attempt, alike in groupby(written, key=attrgetter("attempt")):
        for line in sorted(alike, key=attrgetter("time")) if attempt else alike:
            time = max(line.time, lines[-1].time) if lines else line.time
            lines.append(structs.replace(line, time=time))
    return lines
