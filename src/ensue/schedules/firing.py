"""Turning ticks into jobs. A tick's job and its schedule's next tick commit together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import islice, takewhile
from time import perf_counter

from ensue.errors import ConfigurationError
from ensue.jobs.core import Chore, Core
from ensue.jobs.enqueue import LANE_SEPARATOR
from ensue.jobs.intake import parts
from ensue.jobs.lifecycle import JOB_STORED
from ensue.schedules.plans import COLUMNS, Plan, Stored, clock, stored_of
from ensue.schedules.rules import Passed, Rule
from ensue.storage.statements import Insert, Select, Update, within
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS

log = logging.getLogger("ensue")

BATCH = 1000
ON_TIME = 60 * MICROSECONDS
_LOOK_AGAIN = 30 * MICROSECONDS
_LONGEST_BATCH, _MOST_BYTES = 0.5, 8 * 2**20
_CAUGHT_UP_AT_ONCE = 100

# Those that were set at run time. `Declared` looks after the ones in code.
_WAITING = "FROM ensue_schedules WHERE code_key = '' AND wake_at IS NOT NULL"
_LOCK_DUE = Select("ensue_schedules", COLUMNS, "{skip_locked}", where="(wake_at <= {now}) IS TRUE")
_UNFINISHED = Select("ensue_jobs", "id", where="(state <> 'dead') IS TRUE")
_JOBS = Insert(
    "ensue_jobs",
    (("state", "'ready'"), ("created_at", "{now}")),
    ("name", "queue", "lane", "precedence", "group_name", "payload", "size", "context", "run_at"),
    wakes=True,
)
_PROGRESS = ("due_at", "wake_at", "last_job_id", "last_run_at", "skipped", "skipped_at", "note")
_ADVANCE = Update(
    "ensue_schedules",
    ", ".join(f"{each} = given_{each}" for each in _PROGRESS)
    + ", awaited = NULLIF(given_awaited, 0)",
    given=(*_PROGRESS, "awaited"),
)
# Schedules whose next tick was waiting for a job that has now ended. Only the oldest few are
# watched, to bound the cost. The rest look again by their `wake_at`.
_FREED = """FROM (
        SELECT id, awaited FROM ensue_schedules WHERE awaited IS NOT NULL ORDER BY awaited LIMIT 50
    ) AS behind
    WHERE COALESCE((SELECT state FROM ensue_jobs WHERE id = behind.awaited), 'dead') = 'dead'"""
_LOCK_BEHIND = Select("ensue_schedules", "id", "{skip_locked}", where="(awaited > 0) IS TRUE")
_FREE = Update("ensue_schedules", "awaited = NULL, wake_at = due_at")


@dataclass
class _Step:
    """What becomes of one due schedule."""

    old: Stored
    due_at: int
    ticks: list[int] = field(default_factory=list)
    skipped: int = 0
    note: str | None = None
    held: bool = False
    """Its next tick is due, and cannot be taken yet."""


def chores(core: Core) -> list[Chore]:
    soonest = f"SELECT wake_at {_WAITING} ORDER BY wake_at LIMIT 1"
    return [
        Chore("free schedules", f"SELECT 0 {_FREED} LIMIT 1", _free),
        Chore("fire schedules", soonest, partial(_fire_oldest, core=core)),
    ]


def _free(tx: Transaction) -> int:
    freed = tx.select(_LOCK_BEHIND, tx.column(f"SELECT id {_FREED}"))
    return tx.change(_FREE, [row[0] for row in freed])


def _fire_oldest(tx: Transaction, core: Core) -> int:
    sql = f"""SELECT id, {{payload_size}} {_WAITING} AND wake_at <= {{now}}
        ORDER BY wake_at LIMIT {BATCH}"""
    return fire(tx, core, [schedule_id for schedule_id, _ in within(_MOST_BYTES, tx.rows(sql))])


def fire(tx: Transaction, core: Core, ids: Sequence[int]) -> int:
    """Passes over those that another worker has, or has already fired."""
    due, now = list(map(stored_of, tx.select(_LOCK_DUE, ids))), clock(tx)
    steps = _decide_batch(due, now, unfinished(tx, due))
    ticks = [(step.old, tick) for step in steps for tick in step.ticks]
    job_ids = enqueue(tx, core, [(old.plan, tick) for old, tick in ticks])
    latest = {old.id: (job, tick) for (old, tick), job in zip(ticks, job_ids, strict=True)}
    rows = []
    for step in steps:
        old = step.old
        job_id, run_at = latest.get(old.id, (old.last_job_id, old.last_run_at))
        wake_at = now + _LOOK_AGAIN if step.held else step.due_at
        skips = old.skipped + step.skipped, now if step.skipped else old.skipped_at
        awaited = job_id if step.held and not step.note else 0
        note = step.note or old.note
        rows.append((old.id, step.due_at, wake_at, job_id, run_at, *skips, note, awaited))
    return tx.change(_ADVANCE, *zip(*rows, strict=True)) if rows else 0


def unfinished(tx: Transaction, schedules: Sequence[Stored]) -> set[int]:
    """The last jobs that a new one must not overlap."""
    ids = [each.last_job_id for each in schedules if each.last_job_id and not each.plan.overlap]
    return {job_id for (job_id,) in tx.select(_UNFINISHED, ids)}


def _decide_batch(due: Sequence[Stored], now: int, busy: set[int]) -> list[_Step]:
    """As many as fit in one transaction. The rest stay due."""
    passed = cache(lambda rule, since: rule.passed(since, now))  # many may share a rule
    steps: list[_Step] = []
    made, deadline = 0, perf_counter() + _LONGEST_BATCH
    for old in due:
        try:
            steps.append(_decide(old, now, old.last_job_id in busy, passed))
        except ConfigurationError as error:  # as when this host lacks its time zone
            log.error("The schedule %r cannot fire. %s", old.plan.name, error)
            steps.append(_Step(old, old.due_at, note=str(error), held=True))
        made += len(steps[-1].ticks)
        if made >= BATCH or perf_counter() > deadline:
            break
    return steps


def _decide(old: Stored, now: int, busy: bool, passed: Callable[[Rule, int], Passed]) -> _Step:
    """`busy` is whether its last job is unfinished, and must not be overlapped."""
    if old.plan.missed == "all":
        return _Step(old, old.due_at, held=True) if busy else _catch_up(old, now)
    count, latest, following = passed(old.plan.rule, old.due_at)
    if busy:
        return _Step(old, following, [], count, f"Job {old.last_job_id} had not finished")
    on_time = now - latest <= ON_TIME and (count == 1 or now - latest < following - now)
    ticks = [latest] if on_time or old.plan.missed == "once" else []
    skipped = count - len(ticks)
    return _Step(old, following, ticks, skipped, "No worker was there in time" if skipped else None)


def _catch_up(old: Stored, now: int) -> _Step:
    rule, more = old.plan.rule, _CAUGHT_UP_AT_ONCE - 1 if old.plan.overlap else 0
    owed = takewhile(lambda tick: tick <= now, rule.ticks_after(old.due_at))
    ticks = [old.due_at, *islice(owed, more)]
    following = rule.after(ticks[-1])
    return _Step(old, following, ticks, held=following <= now and not old.plan.overlap)


def enqueue(tx: Transaction, core: Core, ticks: Sequence[tuple[Plan, int]]) -> list[int]:
    """The worker that has a job's handler works out its keys, so any worker can do this."""
    rows = []
    for plan, tick in ticks:
        filing = plan.task, plan.queue, plan.task + LANE_SEPARATOR + plan.queue, -plan.priority
        rows.append((*filing, plan.group_name, plan.payload, len(plan.payload), plan.context, tick))
    ids: list[int] = []
    for part in parts([plan.payload for plan, _ in ticks]):
        ids += tx.insert(_JOBS, {}, *zip(*rows[part], strict=True))
    core.lifecycle.fire_after(tx, JOB_STORED, [(i, r[0]) for i, r in zip(ids, rows, strict=True)])
    return ids
