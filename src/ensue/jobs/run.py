"""One attempt at a job, from its claim to its outcome."""

from __future__ import annotations

import os
import traceback
from collections.abc import Sequence
from enum import Enum
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ensue.jobs.effects import Effect
from ensue.times import microseconds

if TYPE_CHECKING:
    from asyncio import Task

    from ensue.jobs.handler import Handler
    from ensue.storage.shared import Shared

CLAIMED_COLUMNS = (
    "id, {raw_payload}, attempts, context, event_id, serial_key, batch_id, created_at, run_at"
)

_LONGEST_ERROR, _LONGEST_TRACEBACK = 1000, 32_000
_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"


class Claim(Struct, frozen=True, eq=False):
    """The proof that a worker took a batch. An outcome counts only while its row shows `token`."""

    token: int
    worker_id: int
    runner: str
    database_time: int
    local_time: float
    """`perf_counter()` at `database_time`, so that only the database's clock is ever stored."""

    def time_of(self, local_time: float) -> int:
        return self.database_time + microseconds(local_time - self.local_time)


class Verdict(Enum):
    FAILED = "failed"
    """It is retried, if its policy allows."""
    REFUSED = "refused"
    """It failed, and no retry could help."""
    SNOOZED = "snoozed"
    CANCELLED = "stopped"
    RELEASED = "released"
    """It is given back, through no fault of its own."""


class Setback(Struct, frozen=True):
    """Any outcome but success."""

    verdict: Verdict
    error: str = ""
    details: str = ""
    delay: float = 0
    """The least time before it may run again."""

    @classmethod
    def note(cls, verdict: Verdict, message: str, delay: float = 0) -> Setback:
        return cls(verdict, storable(message, _LONGEST_ERROR), delay=delay)

    @classmethod
    def of(cls, error: BaseException, verdict: Verdict = Verdict.FAILED) -> Setback:
        report = traceback.TracebackException.from_exception(error)
        while report.stack and report.stack[0].filename.startswith(_PACKAGE):
            del report.stack[0]  # what leads up to the handler tells its author nothing
        summary = "".join(report.format_exception_only())
        summary = summary.removeprefix(f"{type(error).__module__}.").strip()
        details = "".join(report.format()).rstrip()
        return cls(verdict, storable(summary, _LONGEST_ERROR), storable(details))


class Line(Struct, frozen=True):
    """Something that a handler logged."""

    local_time: float
    level: int
    message: str


class Run(Struct, eq=False):
    handler: Handler
    claim: Claim
    # The claimed row
    id: int
    payload: Any
    attempts: int
    context: str | None
    event_id: int | None
    serial_key: str | None
    batch_id: int | None
    created_at: int
    run_at: int
    # What became of it
    started: float = 0
    finished: float = 0
    result: str | None = None
    setback: Setback | None = None
    effects: Sequence[Effect] = ()
    """Writes that commit with its success."""
    lines: list[Line] | None = None
    lines_written: int = 0
    weight: int = 0
    """Characters of result, messages and log that wait in memory to be stored."""
    progress: str | None = None
    progress_written: str | None = None
    cancelling: bool = False
    """Someone has asked it to stop."""
    heeded: bool = False
    """Its handler has seen that request, so whatever it returns may be only half done."""
    shared: Shared | None = None
    stored: bool = False
    late: bool = False
    """It finished after its timeout had been handed in."""
    loaded: Any = None
    """Whatever its handler's `load` fetched for it."""
    task: Task[Any] | None = None
    extra: Any = None
    interruption: BaseException | None = None
    """Why it was told to stop."""

    def finish(self) -> None:
        self.finished = perf_counter()


def storable(text: str, limit: int = _LONGEST_TRACEBACK) -> str:
    """Text that every database accepts: no NUL, no lone surrogate, and cut in the middle."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} … {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
