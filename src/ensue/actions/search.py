"""Finding actions, among jobs and schedules."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct

from ensue.actions.handlers import PREFIX, decode_args, encode_args, hook_of, job_name
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.jobs.core import Core
from ensue.jobs.enqueue import LANE_SEPARATOR
from ensue.jobs.filters import several
from ensue.jobs.namespace import LAST_ID
from ensue.jobs.options import check_filing
from ensue.jobs.records import HISTORY_STATES
from ensue.schedules.plans import digest_of
from ensue.storage.schema.jobs import STATES
from ensue.storage.transaction import Row, Transaction
from ensue.times import instant, stamp

USUAL_ORDER = 10
"""The order that stands level with other jobs' priority of 0."""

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
        if hook is not None:
            self._params["name"] = name = job_name(hook)
            self._params["lane"] = f"{name}{LANE_SEPARATOR}default"
        else:  # SQLite's LIKE ignores case
            self._require(f"SUBSTR(name, 1, {len(PREFIX)}) = :prefix", prefix=PREFIX)
        if group is not None:
            group = check_filing({"group": group})[2] or ""
            self._require("COALESCE(group_name, '') = :label", label=group)
        if since is not None:
            self._require("run_at >= :since", since=stamp(since, "since="))
        if until is not None:
            self._require("run_at <= :until", until=stamp(until, "until="))
        if args is not None:
            payload = encode_args(args, core.max_payload)
            if payload.count("{") == 1:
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
        """The earliest first."""
        named = "= :name" if "lane" in self._params else "LIKE :name"
        in_lane = "lane = :lane" if "lane" in self._params else f"name {named}"
        job = "SELECT name, payload, group_name, precedence, state, run_at, id, NULL AS recurs FROM"
        sources = []
        if not recurring:
            for source, held in (
                (f"ensue_jobs {{claim_index}} WHERE {in_lane}", {*states} - {*HISTORY_STATES}),
                (f"ensue_history WHERE name {named}", {*states} & {*HISTORY_STATES}),
            ):
                if held := held - {"paused"}:
                    sources.append(f"{job} {source} AND state IN ({_listed(held)})")
        if recurring is not False:
            state = "CASE WHEN paused = 1 THEN 'paused' ELSE 'scheduled' END"
            sources.append(
                f"""SELECT task AS name, payload, group_name, -priority AS precedence,
                    {state} AS state, due_at AS run_at, 0 AS id, name AS recurs
                FROM ensue_schedules WHERE task {named} AND {state} IN ({_listed(states)})"""
            )
        where = " AND ".join(["TRUE", *self._conditions])
        rows: list[Row] = []
        for source in sources:
            sql = f"SELECT * FROM ({source}) AS found WHERE {where} ORDER BY run_at, id LIMIT :most"
            most = LAST_ID if limit is None or self._digest else limit
            rows += tx.rows(sql, most=most, **self._params)
        found = {(row[6], row[7]): _action(*row) for row in rows}.values()  # one may have moved
        matches = [a for a in found if not self._digest or digest_of(a.args) == self._digest]
        return sorted(matches, key=lambda each: (each.run_at, each.job_id or 0))[:limit]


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
