"""The tables of events and subscriptions."""

from sqlalchemy import BigInteger, Column, Integer, Table

from ensue.storage.schema.tables.columns import (
    KEY,
    NAME,
    TEXT,
    fenced,
    id_column,
    metadata,
    required,
    sparse,
)

Table(
    "ensue_events",
    metadata,
    id_column(),
    Column("position", BigInteger),
    required("name", NAME),
    Column("lineage", TEXT),  # its aliases and base classes, separated by spaces
    required("revision", Integer, "1"),  # the version of its class
    required("payload", TEXT),
    Column("priority", Integer),
    Column("job_id", BigInteger),
    Column("context", TEXT),
    Column("stream", KEY),
    Column("version", BigInteger),
    Column("idempotency_key", KEY),
    Column("held_key", KEY),  # the idempotency key, once it is known to be the first
    required("created_at", BigInteger, "({clock})"),
    Column("deliveries", TEXT),  # job ids: cheaper than an index on every job
    fenced(
        "ensue_events_position", "position", "id", always="position IS NULL OR position IS NOT NULL"
    ),
    sparse("ensue_events_key", "held_key", unique=True),
    sparse("ensue_events_wanted_key", "idempotency_key"),
    sparse("ensue_events_stream", "stream", "version", unique=True),
    sparse("ensue_events_job", "job_id"),
    sqlite_autoincrement=True,
)

Table(
    "ensue_subscriptions",
    metadata,
    Column("name", NAME, primary_key=True),
    required("events", TEXT),
    required("aliases", TEXT),
    required("queue", NAME),
    required("priority", Integer),
    Column("group_name", NAME),
    required("serial", Integer),  # 1 if its jobs must keep their events' order
    Column("caught_up_to", BigInteger),  # a position, while it is still being given past events
    required("created_at", BigInteger),
)

Table(
    "ensue_projections",
    metadata,
    Column("name", NAME, primary_key=True),
    required("position", BigInteger, "0"),
    required("queue", NAME),
    required("priority", Integer),
    required("job_id", BigInteger, "0"),  # the last one made to move it on
    required("updated_at", BigInteger),
)
