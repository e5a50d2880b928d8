"""The tables. Times are microseconds since 1970 on the database's clock; values are JSON text."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, String, Table, Text, text
from sqlalchemy.dialects.mysql import ENUM, LONGTEXT
from sqlalchemy.types import TypeEngine

VERSION = 1
NAME_LENGTH = 200
KEY_LENGTH = 255
STATES = ("scheduled", "blocked", "ready", "running", "succeeded", "dead", "cancelled")

metadata = MetaData()

_TEXT = Text().with_variant(LONGTEXT(), "mysql")


def _label(length: int) -> TypeEngine[str]:
    # Compared byte by byte everywhere; MySQL gets its collation from the table.
    return String(length).with_variant(String(length, collation="C"), "postgresql")


_NAME, _KEY = _label(NAME_LENGTH), _label(KEY_LENGTH)
# What a claim sets has a fixed size and is 0, not NULL, when unset. MySQL then updates the row in
# place, which is twice as fast.
_STATE = _label(9).with_variant(ENUM(*STATES), "mysql")


def _id(*, generated: bool = True) -> Column[int]:
    kind = BigInteger().with_variant(Integer(), "sqlite")
    return Column("id", kind, primary_key=True, autoincrement=generated)


def _required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=text(default) if default else None)


def _sparse(name: str, *columns: str, unique: bool = False) -> Index:
    """An index that rows with no value in its first column stay out of, where that is possible."""
    present = text(f"{columns[0]} IS NOT NULL")
    return Index(name, *columns, unique=unique, postgresql_where=present, sqlite_where=present)


def _job_columns() -> list[Column[Any]]:
    """What a job has both while it lives and in history."""
    return [
        _required("name", _NAME),
        _required("queue", _NAME),
        _required("state", _STATE),
        _required("precedence", Integer, "0"),  # the priority, negated so that indexes ascend
        Column("group_name", _NAME),
        Column("payload", _TEXT),
        Column("event_id", BigInteger),  # a delivery has this in place of a payload
        Column("parent_id", BigInteger),
        Column("context", _TEXT),
        _required("attempts", Integer, "0"),  # those that have ended
        _required("created_at", BigInteger),
        _required("run_at", BigInteger),
        _required("started_at", BigInteger, "0"),
        Column("finished_at", BigInteger),
        Column("error", _TEXT),
    ]


JOB_COLUMNS = ("id", *(column.name for column in _job_columns()))

Table(
    "ensue_meta",
    metadata,
    Column("name", _NAME, primary_key=True),
    _required("value", BigInteger),
)

Table(
    "ensue_jobs",
    metadata,
    _id(),
    *_job_columns(),
    _required("lane", _label(2 * NAME_LENGTH + 1)),  # name and queue, as one value to hop along
    _required("size", Integer, "0"),
    Column("wake_at", BigInteger),  # set only while a chore has to come back to the row
    _required("failures", Integer, "0"),  # counted against the retry policy
    _required("crashes", Integer, "0"),
    _required("worker_id", BigInteger, "0"),
    _required("claim", BigInteger, "0"),
    _required("cancelling", Integer, "0"),
    Index("ensue_jobs_claim", "state", "lane", "precedence", "id"),
    _sparse("ensue_jobs_wake", "wake_at", "id"),
    _sparse("ensue_jobs_parent", "parent_id"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_history",
    metadata,
    _id(generated=False),
    *_job_columns(),
    Column("runner", _NAME),
    Column("result", _TEXT),
    Index("ensue_history_finished", "finished_at"),
    _sparse("ensue_history_parent", "parent_id"),
)

Table(
    "ensue_logs",
    metadata,
    _id(),
    _required("job_id", BigInteger),
    _required("logged_at", BigInteger),
    Column("attempt", Integer),
    _required("kind", _label(20)),
    _required("level", Integer),
    _required("message", _TEXT),
    Index("ensue_logs_job", "job_id"),
)

Table(
    "ensue_workers",
    metadata,
    _id(),
    _required("name", _NAME),
    _required("started_at", BigInteger),
    _required("seen_at", BigInteger),
    _required("lease", BigInteger),
    _required("concurrency", Integer),
    _required("handlers", _TEXT),
    Column("queues", _TEXT),
    sqlite_autoincrement=True,
)

Table(
    "ensue_events",
    metadata,
    _id(),
    Column("position", BigInteger),
    _required("name", _NAME),
    Column("lineage", _TEXT),  # its aliases and base classes, separated by spaces
    _required("revision", Integer, "1"),  # the version of its class
    _required("payload", _TEXT),
    Column("priority", Integer),
    Column("job_id", BigInteger),
    Column("context", _TEXT),
    Column("stream", _KEY),
    Column("version", BigInteger),
    Column("idempotency_key", _KEY),
    Column("held_key", _KEY),  # the idempotency key, once it is known to be the first
    _required("created_at", BigInteger, "({clock})"),
    Column("deliveries", _TEXT),  # job ids: cheaper than an index on every job
    Index("ensue_events_position", "position", "id"),
    _sparse("ensue_events_key", "held_key", unique=True),
    _sparse("ensue_events_wanted_key", "idempotency_key"),
    _sparse("ensue_events_job", "job_id"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_subscriptions",
    metadata,
    Column("name", _NAME, primary_key=True),
    _required("events", _TEXT),
    _required("aliases", _TEXT),
    _required("queue", _NAME),
    _required("priority", Integer),
    Column("group_name", _NAME),
    Column("caught_up_to", BigInteger),  # a position, while it is still being given past events
    _required("created_at", BigInteger),
)

TEXT_COLUMNS = frozenset(
    column.name
    for table in metadata.tables.values()
    for column in table.columns
    if isinstance(column.type, String)
)
