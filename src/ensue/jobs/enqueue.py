"""Storing new jobs: one INSERT, and no lock."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ensue.errors import ConfigurationError
from ensue.jobs.cause import NO_CAUSE
from ensue.jobs.context import current_run, origin
from ensue.jobs.handler import Handler
from ensue.jobs.options import JobOptions, check_filing
from ensue.storage.statements import Insert, bound
from ensue.storage.transaction import Transaction
from ensue.times import microseconds, seconds, stamp

LANE_SEPARATOR = " "  # which no name contains

_OWN = ("payload", "size")
_NOW = (("state", "'ready'"), ("run_at", "{now}"))
_AFTER = (("state", "'scheduled'"), ("run_at", "{now} + :delay"), ("wake_at", "{now} + :delay"))
_AT = (
    ("state", "CASE WHEN :at > {now} THEN 'scheduled' ELSE 'ready' END"),
    ("run_at", ":at"),
    ("wake_at", "CASE WHEN :at > {now} THEN :at END"),
)


class Template:
    """What a batch of new jobs has in common, checked once."""

    def __init__(self, name: str, options: JobOptions) -> None:
        queue, priority, group = check_filing(options)
        self._columns: dict[str, Any] = {
            "name": name,
            "queue": queue,
            "lane": name + LANE_SEPARATOR + queue,
            "precedence": -priority,
        }
        if group is not None:
            self._columns["group_name"] = group
        self._timing, times = _timing(options)
        self._params = self._columns | times
        self._shape = _shape(self._timing, tuple(self._columns), _OWN)
        self._meta = options.get("meta")
        NO_CAUSE.with_meta(self._meta)

    @classmethod
    def of(cls, handler: Handler, options: JobOptions) -> "Template":
        defaults: JobOptions = {
            "queue": handler.queue,
            "priority": handler.priority,
            "group": handler.group,
        }
        return cls(handler.name, defaults | options)

    def store(self, tx: Transaction, payloads: Sequence[str]) -> Sequence[int]:
        """Adds a job for each payload, as children of the job that is running here."""
        shape, params = self._shape, self._params
        if self._meta or current_run.get():
            parent_id, cause = origin()
            inherited = {"parent_id": parent_id, "context": cause.with_meta(self._meta).encode()}
            shape = _shape(self._timing, (*self._columns, *inherited), _OWN)
            params = params | inherited
        return tx.insert(shape, params, payloads, list(map(len, payloads)))

    def deliver(
        self, tx: Transaction, event_ids: Sequence[int], sizes: Sequence[int]
    ) -> Sequence[int]:
        """Adds a job for each event. It has no payload of its own."""
        shape = _shape(self._timing, tuple(self._columns), ("event_id", "size"))
        return tx.insert(shape, self._params, event_ids, sizes)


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
    timing: tuple[tuple[str, str], ...], columns: tuple[str, ...], varying: tuple[str, ...]
) -> Insert:
    expressions = (*timing, ("created_at", "{now}"), *bound(*columns))
    return Insert("ensue_jobs", expressions, varying, wakes=True)
