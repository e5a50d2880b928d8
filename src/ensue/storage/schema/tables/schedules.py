"""The table of schedules."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table

from ensue.storage.schema.tables.columns import (
    KEY,
    NAME,
    TEXT,
    id_column,
    label,
    metadata,
    required,
    sparse,
)

Table(
    "ensue_schedules",
    metadata,
    id_column(),
    required("name", KEY),
    # The job that each tick makes
    required("task", NAME),
    required("queue", NAME),
    required("priority", Integer),
    Column("group_name", NAME),
    required("payload", TEXT),
    Column("context", TEXT),
    # When
    Column("cron", KEY),
    required("timezone", NAME),
    Column("spacing", BigInteger),
    Column("start_at", BigInteger),
    required("missed", label(4)),
    required("overlap", Integer),
    required("paused", Integer, "0"),
    required("due_at", BigInteger),  # its next tick
    Column("wake_at", BigInteger),  # when a chore has to come back to the row
    Column("awaited", BigInteger),  # the job that must end before that tick
    # What has happened
    required("last_job_id", BigInteger, "0"),
    required("last_run_at", BigInteger, "0"),
    required("skipped", BigInteger, "0"),
    required("skipped_at", BigInteger, "0"),
    Column("note", TEXT),
    # For one that is declared in code
    required("code_key", label(32)),  # a digest of its name, or else ''
    required("digest", label(32)),  # of its definition
    Column("replaced", label(32)),  # the digest before that
    required("seen_at", BigInteger),  # when code with this definition last ran
    Index("ensue_schedules_name", "name", unique=True),
    Index("ensue_schedules_wake", "code_key", "wake_at"),
    Index("ensue_schedules_task", "task"),
    sparse("ensue_schedules_awaited", "awaited"),
    sqlite_autoincrement=True,
)
