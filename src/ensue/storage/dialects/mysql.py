"""MySQL 8 and MariaDB 10.6 or newer, through PyMySQL."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from sqlalchemy import URL, Table
from sqlalchemy.schema import CreateTable

from ensue.errors import DatabaseUnavailable, InvalidPayload
from ensue.storage.dialects.base import Columns, Dialect, Trouble
from ensue.storage.dialects.fragments import copy_sql, insert_parts, paths, rename_parameters
from ensue.storage.schema import KEY_LENGTH, TEXT_COLUMNS
from ensue.storage.statements import Batch, Compiled, Each, Insert, Move, Select, Update
from ensue.storage.transaction import Params, Row, Transaction

_CONFLICTS = {1213, 1062}  # a deadlock, or a key that another has just taken
# Too many connections, shutting down, lock wait timeout, read-only, full disk, killed.
_REFUSALS = {1040, 1053, 1205, 1290, 1792, 1836, 1021, 1114, 1317, 1927, 4031}
_UNDOING = {1213, 1205, 1206, 1020}  # deadlock, lock wait timeout, too many locks, stale snapshot
_CLIENT_ERRORS = range(2000, 3000)
_SCHEMA_LOCK = "SHA2(CONCAT('ensue.', DATABASE()), 256)"  # a lock's name is at most 64 characters
_ROWS_PER_INSERT = 1000
_ROWS_PER_HOP = 50


class MySQL(Dialect):
    name = "mysql"
    driver = "pymysql"
    install = "pip install 'ensue[mysql]'"
    connect_args: ClassVar = {"connect_timeout": 10, "charset": "utf8mb4"}
    index_hint = "FORCE INDEX ({})"
    macros: ClassVar = {
        "clock": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))",
        "for_update": "FOR UPDATE",
        "skip_locked": "FOR UPDATE SKIP LOCKED",
        "from_floor": "(precedence > :precedence OR precedence = :precedence AND id >= :id)",
        "raw_payload": "payload",
        "payload_size": "LENGTH(payload)",
        "modulo": "%%",
        "lane": "CONCAT(name, ' ', queue)",
    }
    begin_sql = "BEGIN"
    lock_wait_sql = (
        "SET innodb_lock_wait_timeout = 1",
        "SET innodb_lock_wait_timeout = DEFAULT",
        1205,
    )
    end_session_sql = "KILL :id"
    has_table_sql = """SELECT 1 FROM information_schema.tables
        WHERE table_schema = DATABASE() AND table_name = :name"""
    unless_taken = " ON DUPLICATE KEY UPDATE id = id"
    longest_poll = 0.1

    def __init__(self, url: URL) -> None:
        super().__init__(url)
        # These come from the server, when set-up first connects.
        self._is_mariadb = False
        self._collation = ""
        self._packet = 0
        self._id_step = 1

    def configure(self, connection: Any) -> None:
        connection.autocommit(True)
        self._is_mariadb = mariadb = "mariadb" in connection.get_server_info().lower()
        # utf8mb4_bin would take "a" and "a " for the same key.
        self._collation = "utf8mb4_nopad_bin" if mariadb else "utf8mb4_0900_bin"
        with connection.cursor() as cursor:
            cursor.execute(f"SET NAMES utf8mb4 COLLATE {self._collation}")
            # REPEATABLE READ would lock the gaps that callers insert into.
            cursor.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            if mariadb:  # a paused worker must not keep its locks for ever
                cursor.execute("SET SESSION idle_transaction_timeout = 20")
            cursor.execute("SELECT @@max_allowed_packet, @@auto_increment_increment")
            self._packet, self._id_step = cursor.fetchone()

    def diagnose(self, error: Exception) -> Trouble | None:
        code = error.args[0] if error.args else 0
        if code in _CONFLICTS:
            return "conflict"
        return "unavailable" if not code or code in _REFUSALS or code in _CLIENT_ERRORS else None

    @staticmethod
    def may_undo_all(error: BaseException) -> bool:
        return not _UNDOING.isdisjoint(error.args[:1])

    def mark(self, tx: Transaction) -> int | None:
        super().mark(tx)
        return int(tx.value("SELECT CONNECTION_ID()"))

    def beyond(self, columns: Sequence[str], comparison: str, values: Sequence[str]) -> str:
        # MariaDB makes no index range of a comparison of rows.
        if len(columns) == 1:
            return f"{columns[0]} {comparison} {values[0]}"
        rest = self.beyond(columns[1:], comparison, values[1:])
        return (
            f"({columns[0]} {comparison[0]} {values[0]} OR {columns[0]} = {values[0]} AND {rest})"
        )

    def lock_schema(self, tx: Transaction) -> None:
        if not tx.value(f"SELECT GET_LOCK({_SCHEMA_LOCK}, 120)"):
            raise DatabaseUnavailable("Another process is still migrating. Try again later.")

    def unlock_schema(self, tx: Transaction) -> None:
        tx.execute("COMMIT")  # the next holder must see our version
        tx.value(f"SELECT RELEASE_LOCK({_SCHEMA_LOCK})")

    def create(self, tx: Transaction, table: Table) -> None:
        # DDL cannot be rolled back here, so a table comes whole, and a set-up cut short resumes.
        create = CreateTable(table, if_not_exists=True).compile(dialect=self.url.get_dialect()())
        keys = "".join(
            f", {'UNIQUE ' * bool(index.unique)}KEY {index.name} "
            f"({', '.join(index.columns.keys())})"
            for index in sorted(table.indexes, key=lambda index: str(index.name))
        )
        options = f"ENGINE = InnoDB ROW_FORMAT = DYNAMIC COLLATE = {self._collation}"
        tx.execute(f"{str(create).rstrip().removesuffix(')')}{keys}) {options}")

    def _render(self, shape: Batch) -> str:
        # On a small table `id IN (…)` becomes a scan, which waits on callers' uncommitted rows.
        names = (shape.key, *shape.given)
        columns = ", ".join(
            f"given_{name} {self._type(name, shape)} PATH '{path}'"
            for name, path in zip(names, paths(len(names)), strict=True)
        )
        given = f"JSON_TABLE(:given, '$[*]' COLUMNS ({columns})) AS given"
        source = (
            f"{given} STRAIGHT_JOIN {shape.table} "
            f"{'FORCE INDEX (PRIMARY)' * (shape.key == 'id')} ON {shape.key} = given_{shape.key}"
        )
        match shape:
            case Each():
                return f"SELECT {shape.columns} FROM {given}"
            case Select():
                lock = self._confine(shape.lock, shape.table)
                return f"SELECT {shape.columns} FROM {source} WHERE {shape.where} {lock}"
            case Update():
                return f"UPDATE {source} SET {shape.assignments} WHERE {shape.where}"
            case Move():
                lock = self._confine("{for_update}", shape.table)
                return f"{copy_sql(shape, source)} WHERE {shape.where} {lock}"
        return f"DELETE {shape.table} FROM {source} WHERE {shape.where}"

    def _confine(self, lock: str, table: str) -> str:
        """MySQL refuses a lock that would cover a JSON_TABLE, and MariaDB has no OF."""
        if self._is_mariadb or not lock:
            return lock
        return f"{{for_update}} OF {table}{' SKIP LOCKED' * (lock == '{skip_locked}')}"

    def _type(self, name: str, shape: Batch) -> str:
        text = f"VARCHAR({KEY_LENGTH})" if name == shape.key else "LONGTEXT"
        return f"{text} COLLATE {self._collation}" if name in TEXT_COLUMNS else "BIGINT"

    def change(self, tx: Transaction, shape: Batch, columns: Columns, params: Params) -> int:
        change = super().change
        return sum(change(tx, shape, part, params) for part in self._packets(columns, 0, 10_000))

    def insert(
        self, tx: Transaction, shape: Insert, params: Params, varying: Columns
    ) -> Sequence[int]:
        # With VALUES, because INSERT … SELECT blocks other inserts, and its ids may have gaps.
        shared = sum(len(value) for value in params.values() if isinstance(value, str))
        ids: list[int] = []
        for part in self._packets(varying, shared, _ROWS_PER_INSERT):
            count = len(part[0])
            if count == 1:
                cursor = self._insert_one(tx, shape, params, part)
            else:
                values = dict(params)
                for name, column in zip(shape.varying, part, strict=True):
                    values.update({f"{name}_{row}": value for row, value in enumerate(column)})
                cursor = tx.send(self._values(shape, count), values)
            if first := cursor.lastrowid:
                ids += range(first, first + count * self._id_step, self._id_step)
        return ids

    def _values(self, shape: Insert, count: int) -> Compiled:
        head, values = insert_parts(shape, ":{}_#")
        row = self.compile(f"({values.replace('#', '0000')})")
        rows = ", ".join(row.native.replace("_0000)", f"_{index})") for index in range(count))
        return Compiled("", f"{head} VALUES {rows}", writes=True)

    def _packets(self, columns: Columns, shared: int, most: int) -> Iterator[Columns]:
        """Splits a batch into parts that the server accepts; it hangs up on a larger one."""
        count = len(columns[0])
        texts = [value for column in columns for value in column if type(value) is str]
        size = sum(map(len, texts)) + (shared + 500) * count
        if count <= most and size * 8 < self._packet:  # escaping and UTF-8 grow it by less
            yield columns
        elif count > 1:
            for half in (slice(count // 2), slice(count // 2, None)):
                yield from self._packets([column[half] for column in columns], shared, most)
        elif sum(map(_escaped_size, texts)) + 4 * shared + 4000 < self._packet:
            yield columns
        else:
            raise InvalidPayload(
                f"A value of {size:,} characters does not fit MySQL's max_allowed_packet "
                f"({self._packet:,} bytes). Raise that setting, or store a reference instead."
            )

    def distinct(
        self, tx: Transaction, column: str, where: str, after: str, limit: int, **params: Any
    ) -> list[str]:
        # MySQL cannot start a range from a recursive row, so each hop is a round trip.
        sql = f"""SELECT {column}, COUNT(*) FROM (
            SELECT {column} FROM ensue_jobs {{claim_index}} WHERE {where} AND {column} > :after
            ORDER BY {column} LIMIT {_ROWS_PER_HOP}
        ) AS page GROUP BY {column} ORDER BY {column}"""
        found: list[str] = []
        while len(found) < limit:
            page = tx.rows(sql, after=found[-1] if found else after, **params)
            found += [value for value, _ in page]
            if sum(count for _, count in page) < _ROWS_PER_HOP:
                break
        return found[:limit]

    def probe(
        self, tx: Transaction, sql: str, names: Sequence[str], each: Sequence[Row], params: Params
    ) -> Sequence[Sequence[Row]]:
        parts, values = [], dict(params)
        for index, row in enumerate(each):
            part = rename_parameters(self.compile(sql).named, tuple(names), f":{{}}_{index}")
            parts.append(f"SELECT found.*, {index} FROM ({part}) AS found")
            values.update({f"{name}_{index}": v for name, v in zip(names, row, strict=True)})
        found: list[list[Row]] = [[] for _ in each]
        for row in tx.rows(" UNION ALL ".join(parts), **values):
            found[row[-1]].append(row[:-1])
        return found


def _escaped_size(text: str) -> int:
    return len(text.encode()) + 3 * sum(map(text.count, "\\\"'\n"))
