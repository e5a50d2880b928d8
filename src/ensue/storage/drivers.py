"""A caller's driver connection, dressed as SQLAlchemy's so that one piece of code serves both."""

import sqlite3
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from sqlalchemy import Connection, Engine

from ensue.errors import ConfigurationError
from ensue.storage.async_drivers import AwaitingCursor, ask_asyncpg, ask_psycopg

_IN_TRANSACTION = 1568  # MySQL's ER_CANT_CHANGE_TX_CHARACTERISTICS


class Driver(NamedTuple):
    backend: str
    cursor: Callable[[], Any]
    """Makes one that gives tuples, whatever the connection's own do."""
    autocommits: Callable[[], bool]
    """Whether a statement sent now would commit by itself."""
    error: type[Exception]
    is_async: bool = False


def driver_of(raw: Any) -> Driver | None:
    """No connection can exist unless its package is loaded, so none is imported here."""

    def is_a(module: str, name: str) -> bool:
        return isinstance(raw, getattr(sys.modules.get(module), name, ()))

    cursor: Callable[[], Any]
    if isinstance(raw, sqlite3.Connection):
        cursor = partial(_sqlite_cursor, raw)
        return Driver("sqlite", cursor, partial(_sqlite_autocommits, raw), sqlite3.Error)
    if is_a("psycopg", "Connection") or is_a("psycopg", "AsyncConnection"):
        if raw.pgconn.pipeline_status:
            raise ConfigurationError("tx= is in pipeline mode. Make the call outside pipeline().")
        psycopg, is_async = sys.modules["psycopg"], is_a("psycopg", "AsyncConnection")
        kind = psycopg.AsyncCursor if is_async else psycopg.Cursor
        cursor = partial(kind, raw, row_factory=psycopg.rows.tuple_row)
        return Driver(
            "postgresql",
            (lambda: AwaitingCursor(partial(ask_psycopg, cursor))) if is_async else cursor,
            lambda: raw.autocommit and not raw.info.transaction_status,
            psycopg.Error,
            is_async,
        )
    if is_a("asyncpg", "Connection"):  # which a pool's proxy passes for too
        cursor = partial(AwaitingCursor, partial(ask_asyncpg, raw))
        error = sys.modules["asyncpg"].PostgresError
        return Driver(
            "postgresql", cursor, lambda: not raw.is_in_transaction(), error, is_async=True
        )
    for package in ("pymysql", "MySQLdb"):
        if is_a(f"{package}.connections", "Connection"):
            cursor = partial(raw.cursor, sys.modules[f"{package}.cursors"].Cursor)
            return Driver("mysql", cursor, partial(_mysql_autocommits, raw, cursor), raw.Error)
    return None


def dressed(engine: Engine, raw: Any, driver: Driver) -> Connection:
    """`engine` lends only its dialect. Ending the transaction is left to the caller."""
    # Without the engine's listeners, one of which may send BEGIN.
    return Connection(engine, _Lent(raw, driver), _has_events=False)  # type: ignore[arg-type]


class _Lent:
    """What SQLAlchemy expects of a connection from its pool."""

    def __init__(self, raw: Any, driver: Driver) -> None:
        self._raw, self.dbapi_connection = raw, self
        # What the dialect would set on a connection of its own driver does not fit asyncpg's.
        self.driver_connection = self if driver.is_async else raw
        self.cursor, self.is_valid = driver.cursor, True
        self.info: dict[str, Any] = {"is_async": driver.is_async, "driver_error": driver.error}

    def leave_alone(self, *_: object, **__: object) -> None:
        return

    commit = rollback = close = _close_special = detach = invalidate = leave_alone

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)


def _sqlite_cursor(raw: sqlite3.Connection) -> sqlite3.Cursor:
    cursor = raw.cursor()
    cursor.row_factory = None
    return cursor


def _sqlite_autocommits(raw: sqlite3.Connection) -> bool:
    manual = raw.isolation_level is None or getattr(raw, "autocommit", None) is True
    return manual and not raw.in_transaction


def _mysql_autocommits(raw: Any, cursor: Callable[[], Any]) -> bool:
    if not raw.get_autocommit():
        return False
    try:  # mysqlclient does not say whether BEGIN was sent, but this fails if it was
        with cursor() as probe:
            probe.execute("SET TRANSACTION READ WRITE")
    except raw.OperationalError as error:
        if error.args[0] == _IN_TRANSACTION:
            return False
        raise
    return True
