"""The tables of jobs and workers."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, Table
from sqlalchemy.dialects.mysql import ENUM

from ensue.storage.schema import NAME_LENGTH
from ensue.storage.schema.jobs import STATES
from ensue.storage.schema.tables.columns import (
    KEY,
    NAME,
    TEXT,
    fenced,
    id_column,
    label,
    metadata,
    required,
    sparse,
)

# What a claim sets has a fixed size and is 0, not NULL, when unset. MySQL then updates the row in
# place, which is twice as fast.
_STATE = label(9).with_variant(ENUM(*STATES), "mysql")


def _job_columns() -> list[Column[Any]]:
    """What a job has both while it lives and in history."""
    return [
        required("name", NAME),
        required("queue", NAME),
        required("state", _STATE),
        required("precedence", Integer, "0"),  # the priority, negated so that indexes ascend
        Column("group_name", NAME),
        Column("event_id", BigInteger),  # a delivery has this in place of a payload
        Column("parent_id", BigInteger),
        Column("context", TEXT),
        required("attempts", Integer, "0"),  # those that have ended
        required("created_at", BigInteger),
        required("run_at", BigInteger),
        required("started_at", BigInteger, "0"),
        Column("finished_at", BigInteger),
        Column("error", TEXT),
        Column("serial_key", KEY),
        Column("unique_key", KEY),
        Column("batch_id", BigInteger),
        Column("saga_key", KEY),
        Column("progress", TEXT),
    ]


Table(
    "ensue_meta",
    metadata,
    Column("name", NAME, primary_key=True),
    required("value", BigInteger),
)

Table(
    "ensue_jobs",
    metadata,
    id_column(),
    *_job_columns(),
    required("lane", label(2 * NAME_LENGTH + 2)),  # name and queue, as one value to hop along
    required("tenant", KEY, "''"),  # the keys of its limits
    required("waiting", Integer, "0"),  # 1 until it holds its serial key
    Column("held_key", KEY),  # its unique key, while it is the one that has it
    required("size", Integer, "0"),
    Column("wake_at", BigInteger),  # set only while a chore has to come back to the row
    required("failures", Integer, "0"),  # counted against the retry policy
    required("crashes", Integer, "0"),
    required("worker_id", BigInteger, "0"),
    required("claim", BigInteger, "0"),
    required("cancelling", Integer, "0"),
    Column("payload", TEXT),  # last, or SQLite would read through a large one to reach the rest
    fenced("ensue_jobs_claim", "state", "lane", "tenant", "precedence", "id", always="state <> ''"),
    sparse("ensue_jobs_serial", "serial_key", "waiting", "id"),
    sparse("ensue_jobs_unique", "held_key", unique=True),
    sparse("ensue_jobs_wake", "wake_at", "id"),
    sparse("ensue_jobs_parent", "parent_id"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_history",
    metadata,
    id_column(generated=False),
    *_job_columns(),
    Column("runner", NAME),
    Column("result", TEXT),
    Column("payload", TEXT),
    Index("ensue_history_finished", "state", "finished_at"),
    sparse("ensue_history_parent", "parent_id"),
)

Table(
    "ensue_logs",
    metadata,
    id_column(),
    required("job_id", BigInteger),
    required("logged_at", BigInteger),
    Column("attempt", Integer),
    required("kind", label(20)),
    required("level", Integer),
    required("message", TEXT),
    Index("ensue_logs_job", "job_id"),
)

Table(
    "ensue_batches",
    metadata,
    id_column(),
    required("name", NAME),
    required("total", BigInteger),
    *(required(tally, BigInteger, "0") for tally in ("succeeded", "dead", "cancelled")),
    Column("callback", TEXT),
    required("created_at", BigInteger),
    Column("finished_at", BigInteger),
    sparse("ensue_batches_finished", "finished_at"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_rates",
    metadata,
    Column("rate_key", KEY, primary_key=True),
    required("starts", TEXT),
    required("expires_at", BigInteger),
    Index("ensue_rates_expiry", "expires_at"),
)

# It outlives the jobs, so that importing again does not bring back those that have been pruned.
Table("ensue_imports", metadata, Column("import_key", label(32), primary_key=True))

Table(
    "ensue_pauses",
    metadata,
    Column("queue", NAME, primary_key=True),
    required("paused_at", BigInteger),
)

Table(
    "ensue_workers",
    metadata,
    id_column(),
    required("name", NAME),
    required("started_at", BigInteger),
    required("seen_at", BigInteger),
    Column("doubted_at", BigInteger),
    required("lease", BigInteger),
    required("concurrency", Integer),
    required("handlers", TEXT),
    Column("queues", TEXT),
    sqlite_autoincrement=True,
)
