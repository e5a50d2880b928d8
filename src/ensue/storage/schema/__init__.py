"""What statements need to know of the tables.

The tables themselves load on first use: they import all three of SQLAlchemy's dialects, and only
a migration needs them.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ensue.storage.schema.tables import metadata as metadata
else:
    import lazy_loader

    __getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"tables": ["metadata"]})

VERSION = 2
NAME_LENGTH = 200
KEY_LENGTH = 255

JOB_COLUMNS = (
    *("id", "payload", "name", "queue", "state", "precedence", "group_name", "event_id"),
    *("parent_id", "context", "attempts", "created_at", "run_at", "started_at", "finished_at"),
    *("error", "serial_key", "unique_key", "batch_id", "saga_key", "progress"),
)
"""What a job has both while it lives and in history."""

TEXT_COLUMNS = {
    *("aliases", "book", "callback", "code_key", "context", "cron", "deliveries", "digest"),
    *("error", "events", "group_name", "handlers", "held_key", "idempotency_key", "import_key"),
    *("kind", "lane", "lineage", "message", "missed", "name", "note", "payload", "progress"),
    *("queue", "queues", "rate_key", "replaced", "result", "runner", "saga_key", "serial_key"),
    *("shape", "starts", "state", "status", "stream", "tally_key", "task", "tenant", "timezone"),
    "unique_key",
}
