"""SQLite 3.35 or newer, through the standard library."""

import sqlite3
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from threading import Event
from time import perf_counter, sleep
from typing import Any, ClassVar

from sqlalchemy import URL, Connection

from ensue.errors import ConfigurationError
from ensue.storage.dialects.base import Columns, Dialect, Trouble
from ensue.storage.dialects.fragments import copy_sql, insert_parts, paths, spellings
from ensue.storage.dialects.sqlite_turns import BUSY_TIMEOUT, Turns
from ensue.storage.dialects.sqlite_wal import WAL_LIMIT, Checkpointer
from ensue.storage.statements import Batch, Each, Insert, Move, Select, Update
from ensue.storage.transaction import Params, Row, Transaction

_REFUSALS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_NOTADB,
}
_NO_ROOM = {sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE}


class SQLite(Dialect):
    name = "sqlite"
    driver = "pysqlite"
    connect_args: ClassVar = {"timeout": BUSY_TIMEOUT, "check_same_thread": False}
    placeholder = r":\1"
    index_hint = "INDEXED BY {}"
    macros: ClassVar = {
        "clock": "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER) * 1000",
        "for_update": "",
        "skip_locked": "",
        "schema_lock": "PRAGMA user_version",  # anything but a SELECT begins IMMEDIATE
        "from_floor": "(precedence, id) >= (:precedence, :id)",
        # Text that is not UTF-8 would make the driver refuse the whole batch.
        "raw_payload": "CAST(payload AS BLOB)",
        "payload_size": "length(CAST(payload AS BLOB))",
        "modulo": "%",
        "lane": "name || ' ' || queue",
    }
    isolation_level = None
    # A deferred transaction that turns to writing fails at once, whatever the busy timeout.
    begin_sql = "BEGIN IMMEDIATE"
    has_table_sql = "SELECT 1 FROM sqlite_master WHERE name = :name"
    longest_poll = 0.25
    one_writer = True

    def __init__(self, url: URL) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise ConfigurationError(
                f"This Python has SQLite {sqlite3.sqlite_version}. Use one with 3.35 or newer."
            )
        super().__init__(url)
        self.forked()

    def forked(self) -> None:
        self._turns = Turns()
        self._checkpointer = Checkpointer(Path(self.url.database or ""), self._turns)

    def configure(self, connection: sqlite3.Connection) -> None:
        connection.isolation_level = None
        if sys.version_info >= (3, 12):
            connection.autocommit = True
        connection.execute(f"PRAGMA busy_timeout = {BUSY_TIMEOUT * 1000}")
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        deadline = perf_counter() + BUSY_TIMEOUT
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                # Processes that switch a new file together are refused without any waiting.
                if _code(error) != sqlite3.SQLITE_BUSY or perf_counter() > deadline:
                    raise
                sleep(0.005)
        connection.execute("PRAGMA synchronous = FULL")
        # A batch outgrows the default cache, and would spill its undo log to a temporary file.
        connection.execute("PRAGMA cache_size = -8000")
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA journal_size_limit = {WAL_LIMIT}")

    def adopt(self, connection: Connection, *, writing: bool) -> None:
        if "ensue" not in connection.info:
            connection.exec_driver_sql("PRAGMA wal_autocheckpoint = 0")
            connection.exec_driver_sql(f"PRAGMA journal_size_limit = {WAL_LIMIT}")
            connection.info["ensue"] = True
        self._checkpointer.keep_watch()
        if not writing:
            return
        if in_transaction(connection):  # the engine's own BEGIN was deferred
            connection.exec_driver_sql("UPDATE ensue_meta SET value = value WHERE FALSE")
        else:  # the driver would begin too late for a leading SAVEPOINT or WITH
            connection.exec_driver_sql(self.begin_sql)

    def abort(self, connection: sqlite3.Connection) -> None:
        connection.interrupt()
        connection.execute("PRAGMA query_only = ON")
        connection.rollback()

    def take_turn(self) -> None:
        self._turns.take()

    def end_turn(self) -> None:
        try:
            self._checkpointer.after_write()
        finally:
            self._turns.end()

    def diagnose(self, error: Exception) -> Trouble | None:
        if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_BUSY_SNAPSHOT:
            return "conflict"  # a caller's transaction that read before another wrote
        return "unavailable" if _code(error) in _REFUSALS else None

    def lacks_room(self, error: BaseException) -> bool:
        # A quota, or a limit on a file's size, comes as a failed write.
        return getattr(error, "sqlite_errorcode", 0) in _NO_ROOM

    def watch(self, connection: sqlite3.Connection, stop: Event) -> Iterator[None]:
        seen, changed_at = None, 0.0
        while not stop.is_set():
            version = connection.execute("PRAGMA data_version").fetchall()
            if version != seen:
                seen, changed_at = version, perf_counter()
                yield
            # Waking a thread costs more than the question does, so ask less once all is quiet.
            sleep(0.001 if perf_counter() - changed_at < 0.1 else 0.01)

    def close(self) -> None:
        self._checkpointer.close()

    def contains(self, column: str, text: str, bind: Callable[[str], str]) -> str:
        if text.isascii():  # which is all that SQLite's lower() knows
            return super().contains(column, text, bind)
        classes = (each if each == "^" else f"[{each}]" for each in spellings(text))
        return f"{column} GLOB {bind('*' + ''.join(classes) + '*')}"

    def _render(self, shape: Batch) -> str:
        table, key = shape.table, shape.key
        given = _given((key, *shape.given))
        where = f"{key} = given_{key} AND {shape.where}"
        among = f"{key} IN (SELECT value FROM json_each(:given)) AND {shape.where}"
        match shape:
            case Each():
                return f"SELECT {shape.columns} FROM {given}"
            case Select():
                return f"SELECT {shape.columns} FROM {table} WHERE {among} {shape.lock}"
            case Update():
                source = f"FROM {given} WHERE {where}" if shape.given else f"WHERE {among}"
                return f"UPDATE {table} SET {shape.assignments} {source}"
            case Move():
                return f"{copy_sql(shape, f'{given} CROSS JOIN {table}')} WHERE {where}"
        return f"DELETE FROM {table} WHERE {among}"

    def insert(
        self, tx: Transaction, shape: Insert, params: Params, varying: Columns
    ) -> Sequence[int]:
        if len(varying[0]) == 1:
            cursor = self._insert_one(tx, shape, params, varying)
        else:
            head, values = insert_parts(shape, "given_{}")
            sql = f"{head} SELECT {values} FROM {_given(shape.varying)}"
            cursor = tx.send(self.compile(sql), {**params, **self._bind(shape.varying, varying)})
        return list(range(cursor.lastrowid - cursor.rowcount + 1, cursor.lastrowid + 1))

    def probe(
        self, tx: Transaction, sql: str, names: Sequence[str], each: Sequence[Row], params: Params
    ) -> Sequence[Sequence[Row]]:
        return [tx.rows(sql, **params, **dict(zip(names, row, strict=True))) for row in each]


def in_transaction(connection: Connection) -> bool:
    """Whether SQLite itself is in one: the driver begins only at the first write."""
    driver: Any = connection.connection.driver_connection
    return bool(driver.in_transaction)


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _given(names: Sequence[str]) -> str:
    columns = ", ".join(
        f"{'value' if path == '$' else f'json_extract(value, {path!r})'} AS given_{name}"
        for name, path in zip(names, paths(len(names)), strict=True)
    )
    return f"(SELECT {columns} FROM json_each(:given)) AS given"
