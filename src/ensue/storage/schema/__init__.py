"""The tables. Times are microseconds since 1970 on the database's clock; values are JSON text."""

from sqlalchemy import String

from ensue.storage.schema import commands, events, health, jobs, schedules
from ensue.storage.schema.columns import KEY_LENGTH, NAME_LENGTH, metadata
from ensue.storage.schema.jobs import JOB_COLUMNS

__all__ = [
    "JOB_COLUMNS",
    "KEY_LENGTH",
    "NAME_LENGTH",
    "commands",
    "events",
    "health",
    "jobs",
    "metadata",
    "schedules",
]

VERSION = 2

TEXT_COLUMNS = frozenset(
    column.name
    for table in metadata.tables.values()
    for column in table.columns
    if isinstance(column.type, String)
)
