"""Schedules, as users read them."""

from collections.abc import Container, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from ensue.errors import ConfigurationError
from ensue.jobs.core import Core
from ensue.jobs.records import args_of
from ensue.schedules.declared import renewed_since
from ensue.schedules.plans import Missed, Stored
from ensue.schedules.rules import EndOfCalendar, Rule
from ensue.storage.schema.jobs import State
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, instant, microseconds, stamp

MOST_UPCOMING = 10_000
# In this order, a job that is finishing is seen in at least one.
_OUTCOMES = [Select(table, "id, state, error") for table in ("ensue_jobs", "ensue_history")]


class Schedule(Struct, frozen=True, kw_only=True):
    name: str
    state: Literal["active", "paused", "dormant"]
    """Dormant: it was declared in code, but not in this app's or any running worker's."""
    in_code: bool
    task: str
    args: dict[str, Any]
    queue: str
    priority: int
    group: str | None
    cron: str | None
    timezone: str
    every: float | None
    missed: Missed
    overlap: bool
    next_run: datetime | None
    """None unless it is active."""
    last_run: datetime | None
    last_job_id: int | None
    last_outcome: State | None
    """The state of that job, for as long as it is kept."""
    last_error: str | None
    skipped: int
    """How many ticks have made no job."""
    last_skipped: datetime | None
    note: str | None
    """Why it last skipped a tick, or could not fire."""

    @property
    def paused(self) -> bool:
        return self.state == "paused"

    def upcoming(self, count: int = 5) -> list[datetime]:
        """Its next runs, in UTC."""
        if not isinstance(count, int) or not 0 <= count <= MOST_UPCOMING:
            raise ConfigurationError(f"upcoming() takes 0 to {MOST_UPCOMING:,}, not {count!r}.")
        if self.next_run is None or not count:
            return []
        rule = Rule(self.cron, self.timezone, microseconds(self.every or 0))
        runs = [self.next_run]
        with suppress(OverflowError, EndOfCalendar):
            for tick in islice(rule.ticks_after(stamp(self.next_run, "next_run")), count - 1):
                runs.append(instant(tick))
        return runs


def schedules_of(
    tx: Transaction, core: Core, declared: Container[str], found: Sequence[Stored]
) -> list[Schedule]:
    since = renewed_since(tx) if any(each.code_key for each in found) else 0
    job_ids = [each.last_job_id for each in found if each.last_job_id]
    outcomes = {row[0]: row[1:] for shape in _OUTCOMES for row in tx.select(shape, job_ids)}

    def record(stored: Stored) -> Schedule:
        plan = stored.plan
        dormant = stored.code_key and stored.seen_at < since and plan.name not in declared
        outcome, error = outcomes.get(stored.last_job_id, (None, None))
        return Schedule(
            name=plan.name,
            state="paused" if stored.paused else "dormant" if dormant else "active",
            in_code=bool(stored.code_key),
            task=plan.task,
            args=args_of(core.handlers.get(plan.task), plan.payload),
            queue=plan.queue,
            priority=plan.priority,
            group=plan.group_name,
            cron=plan.cron,
            timezone=plan.timezone,
            every=plan.spacing and plan.spacing / MICROSECONDS,
            missed=plan.missed,
            overlap=bool(plan.overlap),
            next_run=None if stored.paused or dormant else instant(stored.due_at),
            last_run=instant(stored.last_run_at) if stored.last_run_at else None,
            last_job_id=stored.last_job_id or None,
            last_outcome=outcome,
            last_error=error,
            skipped=stored.skipped,
            last_skipped=instant(stored.skipped_at) if stored.skipped_at else None,
            note=stored.note,
        )

    return list(map(record, found))
