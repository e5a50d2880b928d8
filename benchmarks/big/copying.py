"""Fills a database in SQL, with altered copies of a few rows that the library made."""

import time
from contextlib import contextmanager

from sqlalchemy import BigInteger, Column, MetaData, String, Table, cast, literal, text

from ensue.storage.schema import metadata
from tests.support.databases import autocommit_engine

SECOND = 1_000_000
HOUR = 3600 * SECOND
PAST = 5 * 24 * HOUR
CHUNK = 20_000
NUMBERS = Table(
    "numbers", MetaData(), Column("n", BigInteger, primary_key=True, autoincrement=False)
)


@contextmanager
def copying(url, scale):
    with autocommit_engine(url).connect() as database:
        NUMBERS.create(database)
        database.execute(NUMBERS.insert().values([(n,) for n in range(CHUNK)]))
        yield Copier(database, scale)
        NUMBERS.drop(database)
        _tidy(database)


class Copier:
    def __init__(self, database, scale):
        self.database, self.scale, self.now = database, scale, time.time_ns() // 1000

    def scaled(self, count):
        return int(count * self.scale)

    def when(self, n, count):
        """Spreads `count` rows over the past, in order."""
        return self.now - PAST + n * (PAST // self.scaled(count))

    def copy(self, name, original, count, changes):
        """Copies the first row that matches `original`. `changes(n)` is SQL for the nth copy."""
        table, count = metadata.tables[name], self.scaled(count)
        first = table.select().where(text(original)).order_by(*table.primary_key).limit(1)
        row = self.database.execute(first).mappings().one()
        kept = {key: value for key, value in row.items() if key != "id"}
        for done in range(0, count, CHUNK):
            values = kept | changes(NUMBERS.c.n + done)
            values = {key: _sql(value) for key, value in values.items() if value is not None}
            rows = NUMBERS.select().with_only_columns(*values.values())
            rows = rows.where(NUMBERS.c.n < count - done).order_by(NUMBERS.c.n)
            self.database.execute(table.insert().from_select(list(values), rows))


def _tidy(database):
    """Moves sequences past the copies, and does now what the server soon would by itself."""
    if database.dialect.name == "postgresql":
        for table in ("ensue_jobs", "ensue_events", "ensue_batches"):
            sequence = f"pg_get_serial_sequence('{table}', 'id')"
            database.execute(text(f"SELECT setval({sequence}, max(id)) FROM {table}"))
        database.execute(text("VACUUM ANALYZE"))
        database.execute(text("CHECKPOINT"))
    elif database.dialect.name == "mysql":
        tables = ", ".join(metadata.tables)
        database.execute(text(f"ANALYZE TABLE {tables}"))
        database.execute(text(f"FLUSH TABLES {tables} FOR EXPORT"))  # Writes out dirty pages.
        database.execute(text("UNLOCK TABLES"))


def scattered(n):
    return n * 7919 % 10_007


def joined(*parts):
    first, *rest = (literal(p) if isinstance(p, str) else cast(p, String) for p in parts)
    return sum(rest, first)


def _sql(value):
    return literal(value) if isinstance(value, int | str) else value
