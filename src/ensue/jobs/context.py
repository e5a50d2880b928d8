"""What a handler can learn about, and do to, the job it is running."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextvars import ContextVar
from time import perf_counter
from typing import TYPE_CHECKING, Any

import msgspec

from ensue.envelope import Envelope
from ensue.errors import ConfigurationError, InvalidState, JobCancelled
from ensue.jobs.cause import NO_CAUSE, Cause
from ensue.jobs.run import Line, Run, storable

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session

    from ensue.storage.shared import Shared

MOST_LINES, LONGEST_LINE = 1000, 8000

current_run: ContextVar[Run | None] = ContextVar("run", default=None)
tracers: list[Callable[[str, str], dict[str, str]]] = []
"""Once tracing is on: takes what is being done, and gives the headers for it to carry."""


class Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    done: int | float
    total: int | float | None = None
    message: str = ""

    @property
    def fraction(self) -> float | None:
        return min(self.done / self.total, 1) if self.total else None


class JobContext:
    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def id(self) -> int:
        return self._run.id

    @property
    def name(self) -> str:
        return self._run.handler.name

    @property
    def attempt(self) -> int:
        """From 1. A crash, a shutdown or a snooze does not count."""
        return self._run.attempts + 1

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt, and in no other job: give it to outside services."""
        return f"ensue-{self.id}-{self._run.created_at}"

    @property
    def meta(self) -> dict[str, Any]:
        return dict(self._run.handler.cause(self._run).meta)

    @property
    def event(self) -> Envelope:
        if envelope := self._run.handler.envelope(self._run):
            return envelope
        raise InvalidState(f"{self.name} is not a subscriber, so its job has no event.")

    @property
    def tx(self) -> Connection:
        """The transaction that will also record this job's success."""
        return self._shared.connection

    @property
    def session(self) -> Session:
        """An ORM session inside `tx`."""
        return self._shared.session

    @property
    def _shared(self) -> Shared:
        if shared := self._run.shared:
            return shared
        raise InvalidState(f"{self.name} has no transaction. Declare it with transactional=True.")

    @property
    def cancelled(self) -> bool:
        """Whether someone has asked it to stop. Once this has said so, the job ends cancelled,
        whatever its handler returns.
        """
        self._run.heeded |= self._run.cancelling
        return self._run.heeded

    def check_cancelled(self) -> None:
        """Raises JobCancelled if someone has asked it to stop."""
        if self.cancelled:
            raise JobCancelled

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Says how far it has got. It is stored about once a second, so call it freely."""
        for number in (done, total or 0):
            if type(number) not in (int, float) or not 0 <= number < 2**63:
                raise ConfigurationError(f"progress() takes numbers from 0, not {number!r}.")
        progress = Progress(done, total, storable(str(message), 500))
        self._run.progress = msgspec.json.encode(progress).decode()

    def log(self, message: str, level: int | str = logging.INFO) -> None:
        """Adds a line to the job's log, whatever `logging` is set to show."""
        run, level = self._run, _level(level)
        if run.lines is None:
            run.lines = []
        if len(run.lines) == MOST_LINES:
            level, message = logging.WARNING, f"Only {MOST_LINES:,} lines an attempt are kept."
        if len(run.lines) <= MOST_LINES:
            run.lines.append(Line(perf_counter(), level, storable(str(message), LONGEST_LINE)))
            run.weight += len(run.lines[-1].message)


def _level(given: int | str) -> int:
    names = logging.getLevelNamesMapping
    level = names().get(given.strip().upper()) if isinstance(given, str) else given
    if not isinstance(level, int) or not 0 <= level < 2**31:
        raise ConfigurationError(f'level is one of logging\'s, such as "warning", not {given!r}.')
    return level


def current_job() -> JobContext:
    if run := current_run.get():
        return JobContext(run)
    raise InvalidState("No job is running here. current_job() works inside a worker's handler.")


def origin(verb: str = "", name: str = "") -> tuple[int | None, Cause]:
    """The job that is running here, if any, and what it hands down to what is being made."""
    run = current_run.get()
    job_id, cause = (None, NO_CAUSE) if run is None else (run.id, run.handler.cause(run))
    if tracers and (trace := tracers[0](verb, name)):
        cause = msgspec.structs.replace(cause, trace=trace)
    return job_id, cause
