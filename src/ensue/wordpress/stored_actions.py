"""Action Scheduler's rows, and what each would be in Ensue."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from ensue.actions.as_job import encode_args, job_name, job_options
from ensue.codec import decode_plain
from ensue.errors import ConfigurationError, EnsueError, InvalidPayload
from ensue.jobs.options import JobOptions
from ensue.schedules import plans
from ensue.schedules.plans import Plan, Timing, digest_of
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction
from ensue.wordpress import cron, php
from ensue.wordpress.scheduler import Layout

PAGE = 1000

_COLUMNS = """a.action_id, a.hook, a.status, a.scheduled_date_gmt, a.last_attempt_gmt, a.priority,
    COALESCE(NULLIF(a.extended_args, ''), a.args), CAST(LEFT(a.schedule, 8000) AS BINARY), g.slug,
    a.attempts, a.claim_id"""
_SINGLE = [f"ActionScheduler_{kind}Schedule" for kind in ("Null", "Simple", "Canceled")]


class StoredAction(NamedTuple):
    id: int
    hook: str
    status: str
    scheduled: datetime | str | None
    """The driver gives a zero date as text."""
    last_attempt: datetime | str | None
    priority: int
    args: str | None
    schedule: bytes | None
    group: str | None
    attempts: int
    claim_id: int


class LogLine(NamedTuple):
    message: str
    time: datetime | None


Logs = Mapping[int, Sequence[LogLine]]
"""By action id, oldest first."""


class Translated(NamedTuple):
    source: StoredAction
    key: str
    """The same at every import. A recurring action has a new row for each run, and one key."""
    name: str
    payload: str
    filing: JobOptions
    due: datetime | None
    plan: Plan | None


class Query:
    """The rows that meet `condition`, in which the actions' table is `a`."""

    def __init__(
        self, layout: Layout, condition: str, hooks: Sequence[str], groups: Sequence[str]
    ) -> None:
        self._params: dict[str, str] = {}
        self._source = f"""{layout.table("actions")} AS a FORCE INDEX (PRIMARY)
            LEFT JOIN {layout.table("groups")} AS g ON g.group_id = a.group_id WHERE {condition}"""
        # PHP's hook names are exact, and its groups are not.
        self._narrow("CAST(hook AS BINARY)", "hook", hooks)
        self._narrow("slug", "slug", groups)

    def _narrow(self, column: str, label: str, values: Sequence[str]) -> None:
        if params := {f"{label}_{i}": value for i, value in enumerate(values)}:
            self._source += f" AND {column} IN ({', '.join(f':{name}' for name in params)})"
            self._params |= params

    def count(self, tx: Transaction) -> int:
        return int(tx.value(f"SELECT COUNT(*) FROM {self._source}", **self._params))

    def page(self, tx: Transaction, after: int) -> list[StoredAction]:
        sql = f"""SELECT {_COLUMNS} FROM {self._source} AND a.action_id > :after
            ORDER BY a.action_id LIMIT {PAGE}"""
        return [StoredAction(*row) for row in tx.rows(sql, after=after, **self._params)]


def read_logs(tx: Transaction, layout: Layout, action_ids: Sequence[int]) -> Logs:
    columns = "log_id, action_id, LEFT(message, 8000), log_date_gmt"
    rows = tx.select(Select(layout.table("logs"), columns, key="action_id"), action_ids)
    logs: dict[int, list[LogLine]] = {}
    for _, action_id, message, time in sorted(map(tuple, rows)):
        logs.setdefault(action_id, []).append(LogLine(message, when(time)))
    return logs


def when(stored: datetime | str | None) -> datetime | None:
    return stored.replace(tzinfo=UTC) if isinstance(stored, datetime) else None


def translate(row: StoredAction, site: str, max_payload: int) -> Translated:
    """Raises an EnsueError that gives the reason why it cannot be."""
    name, payload = job_name(row.hook), _payload(row.args, max_payload)
    group = None if row.group == "0" else row.group  # which PHP takes for none
    filing = job_options(row.priority, group)
    due, identity = when(row.scheduled), [site, row.hook, row.args, filing["group"]]
    # Only what is yet to run needs its schedule.
    if row.status == "pending" and (recurrence := _recurrence(row.schedule)):
        timing, first = recurrence
        key = digest_of([*identity, timing, first])
        plan = plans.plan_of(f"{name}:{key}", name, payload, filing, timing | {"start": due})
        plan.rule.first_from(plan.start_at or 0, 1)  # it may have none, which must not fail a page
        return Translated(row, key, name, payload, filing, due, plan)
    key = digest_of([*identity, row.id, str(row.scheduled)])
    return Translated(row, key, name, payload, filing, due, None)


def _payload(args: str | None, max_payload: int) -> str:
    try:
        values = decode_plain(args or "")
    except EnsueError:
        values = None
    if not isinstance(values, list | dict):
        raise InvalidPayload("its arguments are not a JSON array or object")
    # PHP calls with the values alone, in order.
    return encode_args(list(values.values()) if isinstance(values, dict) else values, max_payload)


def _recurrence(blob: bytes | None) -> tuple[Timing, str] | None:
    """Its timing, and when its chain began. Version 2 had other names for the properties."""
    try:
        schedule = php.unserialize(blob or b"")
    except InvalidPayload as error:
        raise InvalidPayload(f"its schedule cannot be read: {error}") from None
    kind = schedule.get(php.CLASS) if isinstance(schedule, dict) else None
    if kind in _SINGLE:
        return None
    if kind not in ("ActionScheduler_IntervalSchedule", "ActionScheduler_CronSchedule"):
        raise ConfigurationError(f"its schedule is a {kind!r:.80}, which only PHP can work out")
    recurrence = _either(schedule, "recurrence", "interval_in_seconds", "cron")
    first = str(_either(schedule, "first_timestamp", "scheduled_timestamp", "start_timestamp"))
    try:
        if kind == "ActionScheduler_CronSchedule":
            return {"cron": cron.translated(" ".join(recurrence["cronParts"].values()))}, first
        every = math.trunc(float(recurrence))  # as PHP casts it
    except ConfigurationError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise InvalidPayload(
            "its schedule has no interval or expression that can be read"
        ) from None
    return {"every": every}, first


def _either(properties: dict[str, Any], *names: str) -> Any:
    return next((properties[name] for name in names if properties.get(name) is not None), None)
