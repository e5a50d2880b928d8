"""The tables. Times are microseconds since 1970 on the database's clock; values are JSON text."""

from ensue.storage.schema.tables import commands, events, health, jobs, schedules
from ensue.storage.schema.tables.columns import metadata

__all__ = ["commands", "events", "health", "jobs", "metadata", "schedules"]
