"""The tables of commands, aggregates and sagas. An aggregate's events are in ensue_events."""

from sqlalchemy import BigInteger, Column, Index, Table

from ensue.storage.schema.tables.columns import (
    KEY,
    NAME,
    TEXT,
    id_column,
    label,
    metadata,
    required,
)

Table(
    "ensue_receipts",
    metadata,
    id_column(),
    required("idempotency_key", KEY),
    Column("job_id", BigInteger),  # of a command that was sent
    Column("events", TEXT),  # ids, of one that was executed
    required("created_at", BigInteger),
    Index("ensue_receipts_key", "idempotency_key", unique=True),
    Index("ensue_receipts_age", "created_at"),
)

Table(
    "ensue_snapshots",
    metadata,
    id_column(),
    required("stream", KEY),
    required("shape", label(32)),
    required("version", BigInteger),
    required("payload", TEXT),
    Index("ensue_snapshots_stream", "stream", "shape", "version"),
)

Table(
    "ensue_sagas",
    metadata,
    id_column(),
    required("saga_key", KEY),
    required("name", NAME),
    required("status", label(12)),
    required("version", BigInteger),
    Column("payload", TEXT),
    required("book", TEXT),
    required("created_at", BigInteger),
    required("updated_at", BigInteger),
    Index("ensue_sagas_key", "saga_key", unique=True),
    Index("ensue_sagas_status", "status", "id"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_saga_history",
    metadata,
    id_column(),
    required("saga_key", KEY),
    required("logged_at", BigInteger),
    required("kind", label(20)),
    required("message", TEXT),
    Column("job_id", BigInteger),
    Column("event_id", BigInteger),
    Index("ensue_saga_history_key", "saga_key"),
)
