"""Storing new jobs: one INSERT, and no lock."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ensue.errors import ConfigurationError
from ensue.jobs.cause import NO_CAUSE
from ensue.jobs.context import current_run, origin, tracers
from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.jobs.lifecycle import JOB_STORED
from ensue.jobs.options import JobOptions, check_filing
from ensue.storage.statements import Insert, bound
from ensue.storage.transaction import Transaction
from ensue.times import microseconds, seconds, stamp

LANE_SEPARATOR = " "  # which no name contains
KEYED = "\t"
"""Ends the lane of jobs that have tenants."""

_OWN = ("payload", "size")
_NOW = (("state", "'ready'"), ("run_at", "{now}"))
_AFTER = (("state", "'scheduled'"), ("run_at", "{now} + :delay"), ("wake_at", "{now} + :delay"))
_AT = (
    ("state", "CASE WHEN :at > {now} THEN 'scheduled' ELSE 'ready' END"),
    ("run_at", ":at"),
    ("wake_at", "CASE WHEN :at > {now} THEN :at END"),
)
_UNADMITTED = {"state": "'blocked'", "wake_at": "0", "waiting": "1"}
_IN_LINE = {"state": "'blocked'", "wake_at": "NULL"}


class Template:
    """What a batch of new jobs has in common, checked once."""

    def __init__(self, name: str, options: JobOptions, *, keyed: bool = False) -> None:
        """If `keyed`, each job will come with the keys that its handler's controls need."""
        queue, priority, group = check_filing(options)
        self.name = name
        self._columns: dict[str, Any] = {
            "name": name,
            "queue": queue,
            "lane": name + LANE_SEPARATOR + queue + KEYED * keyed,
            "precedence": -priority,
        }
        if group is not None:
            self._columns["group_name"] = group
        self._timing, times = _timing(options)
        self._params = self._columns | times
        self._plain = _shape(self._timing, tuple(self._columns), _OWN)
        self._meta = options.get("meta")
        NO_CAUSE.with_meta(self._meta)

    @property
    def inherits(self) -> bool:
        """Whether a job that is made here and now would carry a parent or a context."""
        return bool(self._meta or current_run.get() or tracers)

    def store(
        self,
        tx: Transaction,
        core: Core,
        payloads: Sequence[str],
        unless_taken: bool = False,
        /,
        **each: Sequence[object],
    ) -> Sequence[int]:
        """Adds a job for each payload, as children of the job that is running here.

        `each` has further columns. With `unless_taken`, a lone job whose `held_key` is taken is
        left out. Jobs that are given as `waiting` skip admission, so the caller must advance their
        serial keys.
        """
        shape, params = self._plain, self._params
        if each or self.inherits:
            parent_id, cause = origin("enqueue", self.name)
            if self._timing is not _NOW:
                cause = cause.after_waiting()
            inherited = {"parent_id": parent_id, "context": cause.with_meta(self._meta).encode()}
            shared = (*self._columns, *sorted(inherited.keys() - each))
            shape = _shape(self._timing, shared, (*_OWN, *each), unless_taken)
            params = params | inherited
        ids = tx.insert(shape, params, payloads, list(map(len, payloads)), *each.values())
        return self._announced(tx, core, ids)

    def deliver(
        self, tx: Transaction, core: Core, event_ids: Sequence[int], sizes: Sequence[int]
    ) -> Sequence[int]:
        """Adds a job for each event. It has no payload of its own."""
        shape = _shape(self._timing, tuple(self._columns), ("event_id", "size"))
        return self._announced(tx, core, tx.insert(shape, self._params, event_ids, sizes))

    def _announced(self, tx: Transaction, core: Core, ids: Sequence[int]) -> Sequence[int]:
        if core.lifecycle.wants(JOB_STORED):
            core.lifecycle.fire_after(tx, JOB_STORED, [(job_id, self.name) for job_id in ids])
        return ids


def split_lane(lane: str) -> tuple[str, str]:
    """Its name and queue."""
    name, _, queue = lane.removesuffix(KEYED).partition(LANE_SEPARATOR)
    return name, queue


def filing_of(handler: Handler) -> JobOptions:
    return {"queue": handler.queue, "priority": handler.priority, "group": handler.group}


def _timing(options: JobOptions) -> tuple[tuple[tuple[str, str], ...], dict[str, int]]:
    delay, at = options.get("delay"), options.get("at")
    if at is not None:
        if delay is not None:
            raise ConfigurationError("Give either delay= or at=, not both.")
        return _AT, {"at": max(stamp(at, "at="), 1)}
    if delay is not None and (wait := microseconds(seconds(delay, "delay="))):
        return _AFTER, {"delay": wait}
    return _NOW, {}


@cache
def _shape(
    timing: tuple[tuple[str, str], ...],
    columns: tuple[str, ...],
    varying: tuple[str, ...],
    unless_taken: bool = False,
) -> Insert:
    expressions = dict(timing, created_at="{now}") | dict(bound(*columns))
    if "waiting" in varying:
        expressions |= _IN_LINE
    elif "serial_key" in varying or ("unique_key" in varying and "held_key" not in varying):
        expressions |= _UNADMITTED
    return Insert(
        "ensue_jobs", tuple(expressions.items()), varying, wakes=True, unless_taken=unless_taken
    )
