"""Finding actions, among jobs and schedules."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import starmap
from typing import Any

from msgspec import Struct

from ensue.actions.as_job import (
    PREFIX,
    USUAL_ORDER,
    checked_group,
    decode_args,
    encode_args,
    hook_of,
    job_name,
)
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.jobs.core import Core
from ensue.jobs.enqueue import LANE_SEPARATOR
from ensue.jobs.filters import several
from ensue.jobs.namespace import LAST_ID
from ensue.jobs.records import HISTORY_STATES
from ensue.schedules.plans import digest_of
from ensue.storage.schema.jobs import STATES
from ensue.storage.transaction import Transaction
from ensue.times import instant, stamp

WAITING = ("scheduled", "blocked", "ready", "paused")
UNFINISHED = (*WAITING, "running")
_STATES = {state: (state,) for state in (*STATES, "paused")} | {
    "pending": WAITING,
    "in-progress": ("running",),
    "complete": ("succeeded",),
    "failed": ("dead",),
    "canceled": ("cancelled",),
}


class Action(Struct, frozen=True):
    """One run of a hook, which has a `job_id`, or a `schedule` of them."""

    hook: str
    args: list[Any]
    group: str | None
    order: int
    state: str
    """Its job's. A recurring one is scheduled or paused."""
    run_at: datetime
    job_id: int | None
    schedule: str | None


class Search:
    """None matches anything."""

    def __init__(
        self,
        core: Core,
        hook: str | None,
        args: Sequence[Any] | None,
        group: str | None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> None:
        self._conditions: list[str] = []
        self._params: dict[str, Any] = {"name": f"{PREFIX}%"}
        self._digest: str | None = None
        self._one_hook = hook is not None
        if hook is not None:
            name = job_name(hook)
            self._params = {"name": name, "lane": f"{name}{LANE_SEPARATOR}default"}
        else:  # SQLite's LIKE ignores case
            self._require(f"SUBSTR(name, 1, {len(PREFIX)}) = :prefix", prefix=PREFIX)
        if group is not None:
            self._require("COALESCE(group_name, '') = :label", label=checked_group(group) or "")
        if since is not None:
            self._require("run_at >= :since", since=stamp(since, "since="))
        if until is not None:
            self._require("run_at <= :until", until=stamp(until, "until="))
        if args is not None:
            payload = encode_args(args, core.max_payload)
            if payload.count("{") == 1:  # only the brace around "args"
                self._require("payload = :payload", payload=payload)
            else:  # a dict's keys may be in any order, so the rest is decided here
                self._require("length(payload) = length(:payload)", payload=payload)
                self._digest = digest_of(list(args))

    def _require(self, condition: str, **params: Any) -> None:
        self._conditions.append(condition)
        self._params |= params

    def find(
        self,
        tx: Transaction,
        states: Sequence[str],
        limit: int | None = None,
        *,
        recurring: bool | None = None,
    ) -> list[Action]:
        """The earliest first. `recurring` picks only schedules, or only jobs."""
        sources = [] if recurring else self._jobs(states)
        if recurring is not False:
            sources.append(self._schedules(states))
        where = " AND ".join(["TRUE", *self._conditions])
        most = LAST_ID if limit is None or self._digest else limit
        found: dict[object, Action] = {}
        for source in sources:
            sql = f"SELECT * FROM ({source}) AS found WHERE {where} ORDER BY run_at, id LIMIT :most"
            for action in starmap(_action, tx.rows(sql, most=most, **self._params)):
                if not self._digest or digest_of(action.args) == self._digest:
                    # A job that finishes meanwhile is in both tables, and counts once.
                    found[action.job_id, action.schedule] = action
        return sorted(found.values(), key=lambda each: (each.run_at, each.job_id or 0))[:limit]

    def _jobs(self, states: Sequence[str]) -> list[str]:
        live = {*states} - {*HISTORY_STATES, "paused"}
        past = {*states} & {*HISTORY_STATES}
        in_lane = "lane = :lane" if self._one_hook else self._named("name")
        return [
            f"""SELECT name, payload, group_name, precedence, state, run_at, id, NULL AS recurs
            FROM {source} AND state IN ({_listed(held)})"""
            for source, held in (
                (f"ensue_jobs {{claim_index}} WHERE {in_lane}", live),
                (f"ensue_history WHERE {self._named('name')}", past),
            )
            if held
        ]

    def _schedules(self, states: Sequence[str]) -> str:
        state = "CASE WHEN paused = 1 THEN 'paused' ELSE 'scheduled' END"
        return f"""SELECT task AS name, payload, group_name, -priority AS precedence,
                {state} AS state, due_at AS run_at, 0 AS id, name AS recurs
            FROM ensue_schedules WHERE {self._named("task")} AND {state} IN ({_listed(states)})"""

    def _named(self, column: str) -> str:
        return f"{column} = :name" if self._one_hook else f"{column} LIKE :name"


def states_in(given: str | Iterable[str] | None) -> Sequence[str]:
    states: list[str] = []
    for state in several(given):
        if (name := str(state).strip().lower()) not in _STATES:
            raise ConfigurationError(f"{state!r} is not a state. Use one of: {', '.join(_STATES)}.")
        states += _STATES[name]
    return states or UNFINISHED


def _listed(states: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(states)))


def _action(
    name: str,
    payload: str,
    group: str | None,
    precedence: int,
    state: str,
    run_at: int,
    job_id: int,
    schedule: str | None,
) -> Action:
    args = []
    with suppress(InvalidPayload):
        args = decode_args(payload or "")
    order = USUAL_ORDER + precedence
    return Action(
        hook_of(name), args, group, order, state, instant(run_at), job_id or None, schedule
    )
