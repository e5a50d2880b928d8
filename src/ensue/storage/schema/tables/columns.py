"""What the tables are built from."""

from typing import Any

from sqlalchemy import BigInteger, Column, Index, Integer, MetaData, String, Text, text
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.types import TypeEngine

from ensue.storage.schema import KEY_LENGTH, NAME_LENGTH

metadata = MetaData()

TEXT = Text().with_variant(LONGTEXT(), "mysql")


def label(length: int) -> TypeEngine[str]:
    # Compared byte by byte everywhere; MySQL gets its collation from the table.
    return String(length).with_variant(String(length, collation="C"), "postgresql")


NAME, KEY = label(NAME_LENGTH), label(KEY_LENGTH)


def id_column(*, generated: bool = True) -> Column[int]:
    kind = BigInteger().with_variant(Integer(), "sqlite")
    return Column("id", kind, primary_key=True, autoincrement=generated)


def required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=text(default) if default else None)


def sparse(name: str, *columns: str, unique: bool = False) -> Index:
    """An index that rows with no value in its first column stay out of, where that is possible."""
    present = text(f"{columns[0]} IS NOT NULL")
    return Index(name, *columns, unique=unique, postgresql_where=present, sqlite_where=present)


def fenced(name: str, *columns: str, always: str) -> Index:
    """An index that PostgreSQL may use only for a query on its first column.

    `always` is true of every row, but only such a query proves it. A planner that last saw the
    table empty would otherwise look up ids here, by reading the whole index once for each.
    """
    return Index(name, *columns, postgresql_where=text(always))
