"""How a worker runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

from ensue.errors import ConfigurationError
from ensue.jobs.lanes import Scope
from ensue.jobs.options import check_label, refuse_unknown
from ensue.times import Duration, seconds
from ensue.worker import memory

MOST_SLOTS = 10_000


class WorkerOptions(TypedDict, total=False):
    concurrency: int
    """How many handlers run at once."""
    queues: str | Iterable[str] | None
    """By default, all."""
    names: str | Iterable[str] | None
    groups: str | Iterable[str] | None
    exclude_groups: str | Iterable[str] | None
    batch_size: int | None
    """The most jobs in one claim. Below that, the size follows how long handlers take."""
    lease: Duration
    """How long it may be silent before others take over its jobs."""
    grace: Duration
    """How long running jobs have to finish once it is told to stop."""
    max_time: Duration | None
    max_jobs: int | None
    max_memory: int | str | None
    """Of the process: bytes, a size such as "512M", or a percentage such as "90%"."""


@dataclass(frozen=True)
class Settings:
    concurrency: int
    scope: Scope
    batch_size: int
    lease: float
    grace: float
    max_time: float | None
    max_jobs: int | None
    max_memory: int | None

    @classmethod
    def of(cls, **options: Unpack[WorkerOptions]) -> Self:
        refuse_unknown(options, WorkerOptions, "A worker")
        concurrency, max_jobs = options.get("concurrency", 8), options.get("max_jobs")
        if not isinstance(concurrency, int) or not 1 <= concurrency <= MOST_SLOTS:
            raise ConfigurationError(
                f"concurrency is from 1 to {MOST_SLOTS:,}, not {concurrency!r}."
            )
        if max_jobs is not None and (not isinstance(max_jobs, int) or max_jobs < 0):
            raise ConfigurationError(f"max_jobs is a whole number from 0, not {max_jobs!r}.")
        if (batch_size := options.get("batch_size")) is None:
            batch_size = MOST_SLOTS
        if not isinstance(batch_size, int) or not 1 <= batch_size <= MOST_SLOTS:
            raise ConfigurationError(f"batch_size is from 1 to {MOST_SLOTS:,}, not {batch_size!r}.")
        max_time, max_memory = options.get("max_time"), options.get("max_memory")
        return cls(
            concurrency=concurrency,
            scope=Scope(
                _labels(options.get("queues"), "queue"),
                _labels(options.get("names"), "name"),
                _labels(options.get("groups"), "group"),
                _labels(options.get("exclude_groups"), "group"),
            ),
            batch_size=batch_size,
            lease=seconds(options.get("lease", 30), "lease", positive=True),
            grace=seconds(options.get("grace", 25), "grace"),
            max_time=None if max_time is None else seconds(max_time, "max_time"),
            max_jobs=max_jobs,
            max_memory=None if max_memory is None else memory.bound(max_memory),
        )


def _labels(given: str | Iterable[str] | None, what: str) -> frozenset[str] | None:
    if given is None:
        return None
    labels = [given] if isinstance(given, str) else given
    return frozenset(check_label(label, what).strip() for label in labels)
