"""PostgreSQL, through psycopg 3."""

import re
from collections.abc import Callable, Iterator, Sequence
from selectors import EVENT_READ, DefaultSelector
from threading import Event
from time import perf_counter
from typing import Any, ClassVar

from sqlalchemy import URL, Connection

from ensue.storage.dialects.base import Columns, Dialect, Trouble
from ensue.storage.dialects.fragments import copy_sql, insert_parts, rename_parameters, spellings
from ensue.storage.schema import TEXT_COLUMNS
from ensue.storage.statements import Batch, Each, Insert, Move, Select, Take, Update, to_json
from ensue.storage.transaction import Params, Row, Transaction

# A queue's statistics are always out of date: a table last seen empty may hold a million rows, and
# a plan made then is kept. With these off, only index probes and hash joins are left to choose.
# JIT would be set off by the penalty on a sort or loop that cannot be avoided.
_PLANNER_OFF = ("enable_seqscan", "enable_bitmapscan", "enable_sort", "enable_nestloop", "jit")
_STEER_PLANNER = "; ".join(f"SET LOCAL {setting} = off" for setting in _PLANNER_OFF)
_IDLE, _IN_TRANSACTION = 0, 2  # as libpq numbers them

# Committing a NOTIFY takes a server-wide lock. A woken worker polls quickly for a while, so it
# finds the jobs that came in between two of them.
_NOTIFY_INTERVAL = 0.005
_NOTIFY = "(SELECT CAST(pg_notify('ensue', '') AS text))"
_FORGOTTEN_AFTER = 1.0
"""A connection idle for longer may have been dropped without a word, as by a firewall."""


class PostgreSQL(Dialect):
    name = "postgresql"
    driver = "psycopg"
    install = "pip install 'ensue[postgres]'"
    connect_args: ClassVar = {"connect_timeout": 10, "keepalives_idle": 30}
    macros: ClassVar = {
        # now() would stand still for the whole of a caller's transaction.
        "clock": "CAST(date_part('epoch', statement_timestamp()) * 1000000 AS bigint)",
        "for_update": "FOR UPDATE",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "schema_lock": "SELECT pg_advisory_xact_lock(435644102501)",
        "from_floor": "(precedence, id) >= (:precedence, :id)",
        "raw_payload": "payload",
        "payload_size": "octet_length(payload)",
        "modulo": "%%",
        "lane": "CONCAT(name, ' ', queue)",
    }
    begin_sql = "; ".join(
        [
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            # A paused worker must not keep its locks for ever.
            "SET LOCAL idle_in_transaction_session_timeout = 20000",
            _STEER_PLANNER,
        ]
    )
    reads_need_begin = True
    lock_wait_sql = "SET LOCAL lock_timeout = 100", "SET LOCAL lock_timeout = DEFAULT", "55P03"
    intact_sql = "SELECT 1"
    end_session_sql = "SELECT pg_terminate_backend(:id)"
    has_table_sql = """SELECT 1 FROM pg_tables
        WHERE tablename = :name AND schemaname = ANY(current_schemas(false))"""
    longest_poll = 0.25

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        self._notified = 0.0
        self._pooled = False

    def configure(self, connection: Any) -> None:
        connection.autocommit = True
        # A pooler such as PgBouncer makes up the process id that it announces. Behind one, the
        # next transaction may reach another session, without our prepared statements or LISTEN.
        (pid,) = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()
        self._pooled = pid != connection.info.backend_pid

    def check(self, tx: Transaction, connection: Any, idle: float) -> None:
        if idle > _FORGOTTEN_AFTER:
            super().check(tx, connection, idle)
        for _ in ("its farewell", "the end of the stream"):  # with no round trip
            connection.pgconn.consume_input()

    def execute(self, cursor: Any, sql: str, params: Params, *, hot: bool) -> None:
        cursor.execute(sql, params or None, prepare=None if hot and not self._pooled else False)

    def adopt(self, connection: Connection, *, writing: bool) -> None:
        if self._pooled and connection.dialect.driver == self.driver:
            driver: Any = connection.connection.driver_connection
            driver.prepare_threshold = None

    def mark(self, tx: Transaction) -> int | None:
        # The driver knows this, but asking also sends BEGIN, and finds a lost connection in time.
        return int(tx.value("SELECT pg_backend_pid()"))

    def has_failed(self, connection: Any) -> bool:
        return bool(connection.info.transaction_status not in (_IDLE, _IN_TRANSACTION))

    def steer_planner(self, tx: Transaction) -> None:
        tx.execute(_STEER_PLANNER)

    def diagnose(self, error: Exception) -> Trouble | None:
        state = getattr(error, "sqlstate", None) or "08"  # the client's own errors have none
        if state in ("40001", "40P01", "23505"):  # the last: a key that another has just taken
            return "conflict"
        lost = type(error).__name__ not in ("DataError", "ProgrammingError") and state[:2] == "08"
        refused = state[:2] in ("53", "57", "58") or state in ("25006", "25P03", "55P03")
        return "unavailable" if lost or refused else None

    def watch(self, connection: Any, stop: Event) -> Iterator[None]:
        if self._pooled:
            return
        connection.execute("LISTEN ensue")
        yield
        with DefaultSelector() as socket:  # psycopg's own timeouts cost an idle worker 2% of a core
            socket.register(connection, EVENT_READ)
            while not stop.is_set():
                if socket.select(0.05) and [*connection.notifies(timeout=0, stop_after=1)]:
                    yield

    def contains(self, column: str, text: str, bind: Callable[[str], str]) -> str:
        if text.isascii():  # which is all that lower() knows in the C locale
            return super().contains(column, text, bind)
        parts = (f"[{each}]" if len(each) > 1 else re.escape(each) for each in spellings(text))
        return f"{column} ~ {bind(''.join(parts))}"

    def _bind(self, names: Sequence[str], columns: Columns) -> dict[str, str]:
        return {
            f"given_{name}": to_json(column) if name in TEXT_COLUMNS else _array(column)
            for name, column in zip(names, columns, strict=True)
        }

    def _render(self, shape: Batch) -> str:
        table, key = shape.table, shape.key
        where = f"{key} = ANY(ARRAY(SELECT {_elements(key)})) AND {shape.where}"
        given, matched = _given((key, *shape.given)), f"{key} = given_{key}"
        match shape:
            case Each():
                return f"SELECT {shape.columns} FROM {given}"
            case Select():
                return f"SELECT {shape.columns} FROM {table} WHERE {where} {shape.lock}"
            case Update():
                source = f"FROM {given} WHERE {matched} AND" if shape.given else "WHERE"
                return f"UPDATE {table} SET {shape.assignments} {source} {where}"
            case Take():
                # By place, which saves a second descent of the index. A row that has moved since
                # the statement began is passed over, like one that is locked.
                free = f"SELECT ctid FROM {table} WHERE {where} FOR UPDATE SKIP LOCKED"
                update = f"UPDATE {table} SET {shape.assignments} WHERE ctid = ANY(ARRAY({free}))"
                return f"{update} RETURNING {shape.columns}"
            case Move():
                source = f"gone JOIN {given} ON {matched}" if shape.given else "gone"
                gone = f"DELETE FROM {table} WHERE {where} RETURNING *"
                return f"WITH gone AS ({gone}) {copy_sql(shape, source)}"
        return f"DELETE FROM {table} WHERE {where}"

    def take(
        self, tx: Transaction, shape: Take, keys: Sequence[Any], params: Params
    ) -> Sequence[Row]:
        return self._send(tx, shape, (keys,), params).fetchall()

    def change(self, tx: Transaction, shape: Batch, columns: Columns, params: Params) -> int:
        return self._send(tx, shape, columns, params).rowcount

    def insert(
        self, tx: Transaction, shape: Insert, params: Params, varying: Columns
    ) -> Sequence[int]:
        returning = " RETURNING id" if shape.returns_ids else ""
        if notifies := shape.wakes and perf_counter() - self._notified > _NOTIFY_INTERVAL:
            self._notified = perf_counter()
            returning = f" RETURNING id, {_NOTIFY}"
        if len(varying[0]) == 1:
            cursor = self._insert_one(tx, shape, params, varying, returning)
            if notifies:  # or once the wait for that lock outlasts the interval, all would join it
                self._notified = perf_counter()
        else:
            head, values = insert_parts(shape, "given_{}")
            values = values.replace("{now}", "(SELECT {now})")  # once, not for each row
            sql = f"{head} SELECT {values} FROM {_given(shape.varying)}{returning}"
            cursor = tx.send(self.compile(sql), {**params, **self._bind(shape.varying, varying)})
        return [row[0] for row in cursor.fetchall()] if shape.returns_ids else []

    def probe(
        self, tx: Transaction, sql: str, names: Sequence[str], each: Sequence[Row], params: Params
    ) -> Sequence[Sequence[Row]]:
        names = ("index", *names)
        found: list[list[Row]] = [[] for _ in each]
        values = self._bind(names, [range(len(each)), *zip(*each, strict=True)])
        lateral = rename_parameters(self.compile(sql).named, names, "given_{}")
        sql = f"SELECT found.*, given_index FROM {_given(names)}, LATERAL ({lateral}) AS found"
        for row in tx.rows(sql, **params, **values):
            found[row[-1]].append(row[:-1])
        return found


def _array(numbers: Sequence[int | None]) -> str:
    return "{" + to_json(list(numbers))[1:-1] + "}"  # "null" is an array's NULL too


def _elements(name: str) -> str:
    if name in TEXT_COLUMNS:
        return f"json_array_elements_text(CAST(CAST(:given_{name} AS text) AS json))"
    return f"unnest(CAST(CAST(:given_{name} AS text) AS bigint[]))"


def _given(names: Sequence[str]) -> str:
    columns = ", ".join(f"given_{name}" for name in names)
    return f"ROWS FROM ({', '.join(map(_elements, names))}) AS given ({columns})"
