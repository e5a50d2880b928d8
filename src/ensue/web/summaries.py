"""Jobs and events as a list shows them, read without their large payloads."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from ensue.jobs.context import Progress
from ensue.jobs.records import FINAL_STATES
from ensue.storage.statements import Select, to_json
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, instant
from ensue.web.masking import Mask

_GLIMPSE, _WHOLE = 8000, 2**30
"""How much of a payload is read: for a list, and for a search."""
_READ_FOR_SECRETS = 2**21
_LONGEST_PREVIEW = 200
_PAYLOAD = "substr({raw_payload}, 1, :most)"
_JOB = f"""id, event_id, {_PAYLOAD}, error, progress, run_at, started_at, finished_at,
    name, state, queue, group_name, attempts"""
_TABLES = ("ensue_jobs", "ensue_history")  # in this order, a job that is finishing is seen
_JOBS = [Select(table, _JOB) for table in _TABLES]
_ARGUMENTS = [Select(table, f"id, event_id, {_PAYLOAD}") for table in _TABLES]
_FIELDS = Select("ensue_events", f"id, {_PAYLOAD}")
_EVENTS = Select("ensue_events", f"id, {_PAYLOAD}, created_at, name, position, stream, version")
_JOB_SIZE = """id, COALESCE(length(error), 0) + COALESCE({payload_size},
    (SELECT {payload_size} FROM ensue_events AS e WHERE e.id = event_id), 0)"""


class Contents:
    """A payload with its secrets masked. What is cut off cannot be masked, so it is left out."""

    def __init__(self, payload: str | bytes | None, most: int) -> None:
        self.mask = Mask()
        self.large = len(payload or "") >= most
        self.data = None if self.large else self.mask.stored(payload, whole=most == _WHOLE)

    @property
    def preview(self) -> str:
        if self.large:
            return "Too large to preview"
        text = self.mask.json(self.data, indent=0)
        if isinstance(self.data, dict):
            # A field at a time, each without its braces.
            fields = (self.mask.json({k: v}, indent=0) for k, v in islice(self.data.items(), 30))
            text = ", ".join(each[2:-1].replace('"', "", 1) for each in fields)
        return text[:_LONGEST_PREVIEW]

    def has_text(self, text: str, *beside: str) -> bool:
        """Looks at masked text, or a search could spell a secret out letter by letter."""
        shown = "\n".join([self.mask.json(self.data), *beside]).lower()
        return text.lower() in shown or to_json(text)[1:-1].lower() in shown

    def has_field(self, name: str, wanted: str) -> bool:
        """At any depth. With no name, any field will do."""
        return any(
            name.lower() in ("", key.lower())
            and wanted.lower() == (self.mask.text(v) if isinstance(v, str) else to_json(v)).lower()
            for key, v in _leaves(self.data, "")
        )


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _leaves(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from _leaves(each, name)
    else:
        yield name, value


class JobSummary(NamedTuple):
    id: int
    name: str
    state: str
    queue: str
    group: str | None
    attempts: int
    contents: Contents
    raw_error: str
    time: datetime
    """When it finished, or else when it is due."""
    took: float | None
    progress: Progress | None

    @property
    def error(self) -> str:
        return self.contents.mask.text(self.raw_error)


class EventSummary(NamedTuple):
    id: int
    contents: Contents
    time: datetime
    name: str
    position: int | None
    stream: str | None
    version: int | None


def jobs(tx: Transaction, ids: Sequence[int], *, whole: bool = False) -> dict[int, JobSummary]:
    most = _WHOLE if whole else _GLIMPSE
    rows = [row for shape in _JOBS for row in tx.select(shape, ids, most=most)]
    delivered = events(tx, list({row[1] for row in rows} - {None}), whole=whole)
    found = {}
    for job_id, event_id, payload, error, progress, due, started, finished, *filing in rows:
        name, state, queue, group, attempts = filing
        final, event, reported = state in FINAL_STATES, delivered.get(event_id), None
        with suppress(msgspec.DecodeError):
            reported = progress and msgspec.json.decode(progress, type=Progress)
        found[job_id] = JobSummary(
            *(job_id, name, state, queue, group, attempts + (state == "running")),
            contents=event.contents if event else Contents(payload, most),
            raw_error=error or "",
            time=instant(finished if final else due),
            took=max(finished - started, 0) / MICROSECONDS if state == "succeeded" else None,
            progress=reported,
        )
    unread = [job for job in found.values() if job.raw_error and job.contents.large]
    learn_secrets(tx, [(job.contents.mask, job.id) for job in unread])
    return found


def states(tx: Transaction, ids: Sequence[int]) -> dict[int, str]:
    rows = (row for table in _TABLES for row in tx.select(Select(table, "id, state"), ids))
    return dict(map(tuple, rows))


def job_sizes(tx: Transaction, ids: Sequence[int]) -> dict[int, int]:
    rows = (row for table in _TABLES for row in tx.select(Select(table, _JOB_SIZE), ids))
    return dict(map(tuple, rows))


def event_sizes(tx: Transaction, ids: Sequence[int]) -> dict[int, int]:
    return dict(map(tuple, tx.select(Select("ensue_events", "id, {payload_size}"), ids)))


def events(tx: Transaction, ids: Sequence[int], *, whole: bool = False) -> dict[int, EventSummary]:
    most = _WHOLE if whole else _GLIMPSE
    found = {
        event_id: EventSummary(event_id, Contents(payload, most), instant(time), *rest)
        for event_id, payload, time, *rest in tx.select(_EVENTS, ids, most=most)
    }
    learn_secrets(tx, [(e.contents.mask, quoted_job(e.contents.data)) for e in found.values()])
    return found


def quoted_job(data: Any) -> int | None:
    """The job whose error a payload repeats, as those of JobDied and CommandFailed do."""
    job_id = data.get("job_id") if isinstance(data, dict) and "error" in data else None
    return job_id if type(job_id) is int and 0 < job_id < 2**63 else None


def learn_secrets(tx: Transaction, masks_and_jobs: Iterable[tuple[Mask, int | None]]) -> None:
    """Has each mask learn the secrets in a job's arguments, since that job's error may quote them.

    The jobs share `_READ_FOR_SECRETS`. If one is over its share, its mask shows only errors' types.
    """
    wanted = [(mask, job_id) for mask, job_id in masks_and_jobs if job_id]
    ids = list({job_id for _, job_id in wanted})
    most = max(_READ_FOR_SECRETS // max(len(ids), 1), _GLIMPSE)
    rows = [row for shape in _ARGUMENTS for row in tx.select(shape, ids, most=most)]
    event_ids = list({row[1] for row in rows} - {None})
    fields = dict(map(tuple, tx.select(_FIELDS, event_ids, most=most)))
    payloads = {job_id: fields.get(event_id, payload) for job_id, event_id, payload in rows}
    for mask, job_id in wanted:
        if len(payload := payloads.get(job_id) or "") < most:
            mask.learn(payload)
        else:
            mask.unsure = True
