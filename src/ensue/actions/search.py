"""Finding actions, among jobs and schedules."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import islice, starmap
from typing import Any, NamedTuple

from msgspec import Struct

from ensue.actions.as_job import (
    PREFIX,
    USUAL_ORDER,
    checked_group,
    decode_args,
    hook_of,
    job_name,
)
from ensue.errors import ConfigurationError, InvalidPayload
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


class Match(NamedTuple):
    """An action as it is stored, with its arguments not yet decoded."""

    name: str
    payload: str
    group: str | None
    precedence: int
    state: str
    run_at: int
    job_id: int
    """0 for a schedule."""
    schedule: str | None

    def action(self) -> Action:
        return Action(
            hook_of(self.name),
            _args(self.payload),
            self.group,
            USUAL_ORDER + self.precedence,
            self.state,
            instant(self.run_at),
            self.job_id or None,
            self.schedule,
        )


class Search:
    """None matches anything. `payload` is the arguments, encoded."""

    def __init__(
        self,
        hook: str | None,
        payload: str | None,
        group: str | None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> None:
        self._conditions: list[str] = []
        self._params: dict[str, Any] = {"name": f"{PREFIX}%"}
        self._loose = ""
        """The payload to match, if SQL alone cannot."""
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
        if payload is not None:
            if payload.count("{") == 1:  # only the brace around "args"
                self._require("payload = :payload", payload=payload)
            else:  # a dict's keys may be in any order, so the rest is decided here
                self._require("length(payload) = length(:payload)", payload=payload)
                self._loose = payload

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
    ) -> list[Match]:
        """The earliest first. `recurring` picks only schedules, or only jobs."""
        sources = [] if recurring else self._jobs(states)
        if recurring is not False:
            sources.append(self._schedules(states))
        where = " AND ".join(["TRUE", *self._conditions])
        wanted = LAST_ID if limit is None else limit
        found: dict[object, Match] = {}
        for source in sources:
            sql = f"SELECT * FROM ({source}) AS found WHERE {where} ORDER BY run_at, id LIMIT :most"
            for most in (wanted, LAST_ID):  # the rest only if some of the first are ruled out here
                rows = tx.rows(sql, most=most, **self._params)
                matches = list(islice(filter(self._fits, starmap(Match, rows)), wanted))
                if len(matches) == wanted or len(rows) < most:
                    break
            # A job that finishes meanwhile is in both tables, and counts once.
            found |= {(each.job_id, each.schedule): each for each in matches}
        return sorted(found.values(), key=lambda each: (each.run_at, each.job_id))[:limit]

    def _fits(self, match: Match) -> bool:
        return self._loose in ("", match.payload) or digest_of(_args(match.payload)) == self._digest

    @cached_property
    def _digest(self) -> str:
        return digest_of(decode_args(self._loose))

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


def _args(payload: str) -> list[Any]:
    with suppress(InvalidPayload):
        return decode_args(payload or "")
    return []
