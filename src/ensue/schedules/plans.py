"""What a schedule is told to do, and storing that."""

import hashlib
from collections.abc import Sequence
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple, TypedDict, get_args

from msgspec import Struct, json, structs

from ensue.errors import ConfigurationError
from ensue.jobs.cause import NO_CAUSE
from ensue.jobs.intake import parts
from ensue.jobs.options import JobOptions, check_filing
from ensue.schedules.rules import Rule, rule_of
from ensue.storage.statements import Delete, Insert, Select, Update, bound
from ensue.storage.transaction import Row, Transaction
from ensue.times import Duration, stamp

Missed = Literal["once", "all", "skip"]


class Timing(TypedDict, total=False):
    cron: str | None
    every: Duration | None
    timezone: str | tzinfo | None
    start: datetime | None
    """No tick comes before it, and an interval counts from it."""
    missed: Missed
    overlap: bool


class Plan(Struct, frozen=True):
    """Its fields are columns."""

    name: str
    task: str
    queue: str
    priority: int
    group_name: str | None
    payload: str
    context: str | None
    cron: str | None
    timezone: str
    spacing: int | None
    start_at: int | None
    missed: Missed
    overlap: int

    @property
    def rule(self) -> Rule:
        return Rule(self.cron, self.timezone, self.spacing)

    @property
    def digest(self) -> str:
        return digest_of(self)


class Stored(NamedTuple):
    """A whole row. storage/schema/schedules.py explains its columns."""

    plan: Plan
    id: int
    paused: int
    due_at: int
    wake_at: int | None
    last_job_id: int
    last_run_at: int
    skipped: int
    skipped_at: int
    note: str | None
    code_key: str
    digest: str
    replaced: str | None
    seen_at: int


_PLANNED = Plan.__struct_fields__
COLUMNS = ", ".join((*_PLANNED, *Stored._fields[1:]))
DELETE = Delete("ensue_schedules")
_FIND = Select("ensue_schedules", COLUMNS, key="name")
_LOCK_NAMED = Select("ensue_schedules", COLUMNS, "{for_update}", key="name")
_LOCK = Select("ensue_schedules", COLUMNS, "{for_update}")
_LOCK_FREE = Select("ensue_schedules", COLUMNS, "{skip_locked}")
_WRITTEN = (*bound(*_PLANNED[1:], "code_key", "digest", "due_at"), ("seen_at", "{now}"))
_ADD = Insert("ensue_schedules", (*_WRITTEN, ("wake_at", ":due_at")), ("name",), unless_taken=True)
_ADD_ALL = Insert(
    "ensue_schedules",
    (("seen_at", "{now}"),),
    (*_PLANNED, "code_key", "digest", "due_at", "wake_at"),
    returns_ids=False,
    wakes=True,
)
_REPLACE = Update(
    "ensue_schedules",
    ", ".join(f"{column} = {value}" for column, value in _WRITTEN)
    + ", replaced = :replaced, wake_at = :wake_at, awaited = NULL",
)


def plan_of(name: str, task: str, payload: str, job: JobOptions, timing: Timing) -> Plan:
    rule = rule_of(timing.get("cron"), timing.get("every"), timing.get("timezone"))
    missed: Any = str(timing.get("missed", "once")).strip().lower()
    if missed not in get_args(Missed):
        raise ConfigurationError(f'missed= is "once", "all" or "skip", not {timing["missed"]!r}.')
    if not isinstance(overlap := timing.get("overlap", False), bool):
        raise ConfigurationError(f"overlap= is True or False, not {overlap!r}.")
    start = timing.get("start")
    return Plan(
        name,
        task,
        *check_filing(job),
        payload,
        NO_CAUSE.with_meta(job.get("meta")).encode(),
        rule.cron,
        rule.timezone,
        rule.spacing,
        None if start is None else stamp(start, "start="),
        missed,
        int(overlap),
    )


def digest_of(value: object) -> str:
    return hashlib.sha256(json.encode(value, order="sorted")).hexdigest()[:32]


def stored_of(row: Row) -> Stored:
    return Stored(Plan(*row[: len(_PLANNED)]), *row[len(_PLANNED) :])


def clock(tx: Transaction) -> int:
    return int(tx.value("SELECT {now}"))


def find(tx: Transaction, *names: str) -> list[Stored]:
    return list(map(stored_of, tx.select(_FIND, names)))


def lock(tx: Transaction, ids: list[int], *, wait: bool = True) -> list[Stored]:
    return list(map(stored_of, tx.select(_LOCK if wait else _LOCK_FREE, sorted(ids))))


def add(tx: Transaction, plan: Plan, code_key: str = "") -> Stored:
    """Returns it, locked; or else the one that has just taken its name."""
    columns = _columns(plan, code_key, plan.rule.first(plan.start_at, clock(tx)))
    tx.made_work = True
    while True:  # the one that took its name may be removed before we lock it
        tx.insert(_ADD, columns, [plan.name])
        if rows := tx.select(_LOCK_NAMED, [plan.name]):
            return stored_of(rows[0])


def add_all(tx: Transaction, plans: Sequence[Plan]) -> None:
    """Their names must be free."""
    now = clock(tx)
    rows = [_columns(plan, "", plan.rule.first(plan.start_at, now)) for plan in plans]
    for part in parts([plan.payload for plan in plans]):
        values = [(*row.values(), row["due_at"]) for row in rows[part]]
        tx.insert(_ADD_ALL, {}, *zip(*values, strict=True))


def replace(tx: Transaction, old: Stored, plan: Plan, since: int, code_key: str = "") -> None:
    """Keeps the pause and the history, and the next tick too unless the timing has changed.

    New timing applies from `since`. The caller holds the row's lock.
    """
    due = _next_tick(old, plan, since)
    wake_at = None if old.paused else due
    columns = _columns(plan, code_key, due)
    tx.change(_REPLACE, [old.id], **columns, replaced=old.digest, wake_at=wake_at)
    tx.made_work = True


def _next_tick(old: Stored, plan: Plan, since: int) -> int:
    """After a change of timing, a tick that was overdue is still owed, and none runs twice."""
    rule, start = plan.rule, plan.start_at
    if (rule, start) == (old.plan.rule, old.plan.start_at):
        return old.due_at
    owed = old.due_at <= since and not old.paused
    if start is None and rule.spacing:  # it has no anchor but its own ticks
        in_step = rule == old.plan.rule and (old.plan.start_at or 0) <= since
        return old.due_at if owed or in_step else rule.after(since)
    due = rule.first(start, since)
    if due <= old.last_run_at or not (owed or start != old.plan.start_at):
        due = rule.first_from(start or 0, since + 1)
    return min(due, rule.first_from(start or 0, old.due_at)) if owed else due


def _columns(plan: Plan, code_key: str, due: int) -> dict[str, Any]:
    return structs.asdict(plan) | {"code_key": code_key, "digest": plan.digest, "due_at": due}
