"""Keeping Alembic's autogenerate away from Ensue's tables."""

from typing import Any

from ensue.storage.schema import metadata


def include_name(name: str | None, type_: str, parent_names: Any) -> bool:
    """For env.py: `context.configure(…, include_name=include_name)`."""
    return not (type_ == "table" and name in metadata.tables)
