"""What a dialect supplies, with the forms that more than one database accepts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Event
from typing import Any, ClassVar, Literal

from sqlalchemy import URL, Connection, Index, Table
from sqlalchemy.engine.interfaces import IsolationLevel
from sqlalchemy.schema import CreateIndex, CreateTable

from ensue.storage.dialects.fragments import PARAMETER, insert_parts
from ensue.storage.statements import (
    Batch,
    Compiled,
    Delete,
    Each,
    Insert,
    Move,
    Select,
    Take,
    Update,
    to_json,
)
from ensue.storage.transaction import Contended, Cursor, Params, Row, Transaction

Columns = Sequence[Sequence[Any]]
Trouble = Literal["conflict", "unavailable"]

_READ = re.compile(r"\s*\(?(SELECT|WITH RECURSIVE)\b")
_CACHED_STATEMENTS = 2000
_HINTED = {
    "claim": "ensue_jobs_claim",
    "wake": "ensue_jobs_wake",
    "serial": "ensue_jobs_serial",
    "finished": "ensue_history_finished",
    "stream": "ensue_events_stream",
    "position": "ensue_events_position",
}


class Dialect(ABC):
    """One database's SQL and connection habits. An instance serves one URL in one process."""

    name: ClassVar[str]
    driver: ClassVar[str]
    install: ClassVar[str] = ""
    connect_args: ClassVar[dict[str, Any]]
    placeholder: ClassVar[str] = r"%(\1)s"
    macros: ClassVar[dict[str, str]]
    index_hint: ClassVar[str] = ""
    isolation_level: ClassVar[IsolationLevel | None] = "READ COMMITTED"
    begin_sql: ClassVar[str]
    reads_need_begin: ClassVar[bool] = False
    intact_sql: ClassVar[str] = "RELEASE SAVEPOINT ensue"
    """Fails if an error has ended the transaction."""
    end_session_sql: ClassVar[str] = ""
    lock_wait_sql: ClassVar[tuple[str, str, object] | None] = None
    """To shorten waits for locks, to restore them, and the error code of one that runs out."""
    has_table_sql: ClassVar[str]
    unless_taken: ClassVar[str] = " ON CONFLICT DO NOTHING"
    longest_poll: ClassVar[float]
    """How long an idle worker may sleep, in seconds."""
    one_writer: ClassVar[bool] = False

    def __init__(self, url: URL) -> None:
        self.url = url
        self._offset = 0
        self._compiled: dict[object, Compiled] = {}

    # Connections

    @abstractmethod
    def configure(self, connection: Any) -> None:
        """Readies a driver connection of our own, in autocommit mode."""

    @abstractmethod
    def diagnose(self, error: Exception) -> Trouble | None:
        """Whether a driver's error may pass: a conflict at once, unavailability later."""

    def lacks_room(self, error: BaseException) -> bool:
        """Whether a driver's error may mean that this host's disk is full."""
        return False

    @staticmethod
    def may_undo_all(error: BaseException) -> bool:
        """Whether it can have rolled back more than its own statement."""
        return True

    @contextmanager
    def impatient(self, tx: Transaction) -> Iterator[None]:
        """Inside it, waiting more than a moment for another transaction raises Contended."""
        if self.lock_wait_sql is None:
            yield
            return
        briefly, as_usual, code = self.lock_wait_sql
        tx.execute(briefly)
        try:
            yield
        except Exception as error:
            if code in (getattr(error, "sqlstate", None), *error.args[:1]):
                raise Contended("Another transaction is holding what it needs.") from None
            raise
        tx.execute(as_usual)

    def check(self, tx: Transaction, connection: Any, idle: float) -> None:
        """Raises the driver's error if a connection was lost while it was idle."""
        tx.rows("SELECT 1")

    def execute(self, cursor: Any, sql: str, params: Params, *, hot: bool) -> None:
        cursor.execute(sql, params)

    def adopt(self, connection: Connection, *, writing: bool) -> None:
        """Readies a SQLAlchemy connection that is about to run our statements."""
        return

    def steer_planner(self, tx: Transaction) -> None:
        """Gives a handler's transaction the planner settings that `begin_sql` gives ours."""
        return

    def mark(self, tx: Transaction) -> int | None:
        """Readies a shared transaction for `intact_sql`; returns an id for `end_session_sql`."""
        tx.execute("SAVEPOINT ensue")
        return None

    def has_failed(self, connection: Any) -> bool:
        """Whether the driver knows that its transaction can no longer commit."""
        return False

    def abort(self, connection: Any) -> None:
        """Rolls back, for good, a connection that another thread is using, if the driver can."""
        return

    def take_turn(self) -> None:
        """Waits until this thread may write; `end_turn` follows its commit or rollback."""
        return

    def end_turn(self) -> None:
        return

    def watch(self, connection: Any, stop: Event) -> Iterator[None]:
        """Yields whenever there may be new work. A database that cannot tell just returns."""
        return iter(())

    def close(self) -> None:
        return

    def forked(self) -> None:
        """Drops whatever belonged to the parent process's threads."""
        return

    # SQL

    def advance_clock(self, microseconds: int) -> None:
        self._offset += microseconds
        self._compiled.clear()

    def compile(self, sql: str) -> Compiled:
        return self._compiled.get(sql) or self._remember(sql, sql)

    def _remember(self, key: object, sql: str) -> Compiled:
        if len(self._compiled) > _CACHED_STATEMENTS:
            self._compiled.clear()
        clock = self.macros["clock"]
        now = f"({clock} + {self._offset})" if self._offset else clock
        hints = {f"{name}_index": self.index_hint.format(index) for name, index in _HINTED.items()}
        named = sql.format(now=now, **hints, **self.macros)
        writes = not _READ.match(sql) or "{for_update}" in sql or "{skip_locked}" in sql
        compiled = Compiled(named, PARAMETER.sub(self.placeholder, named), writes)
        self._compiled[key] = compiled
        return compiled

    def contains(self, column: str, text: str, bind: Callable[[str], str]) -> str:
        """A condition that `column` has `text` in it, in any letter case."""
        pattern = bind("%" + re.sub("[!%_]", r"!\g<0>", text) + "%")
        return f"lower({column}) LIKE lower({pattern}) ESCAPE '!'"

    def beyond(self, columns: Sequence[str], comparison: str, values: Sequence[str]) -> str:
        """A condition, which an index can serve, that `columns` sort after or before `values`."""
        return f"({', '.join(columns)}) {comparison} ({', '.join(values)})"

    def lock_schema(self, tx: Transaction) -> None:
        tx.execute("{schema_lock}")

    def unlock_schema(self, tx: Transaction) -> None:
        return

    def create(self, tx: Transaction, table: Table) -> None:
        tx.execute(str(CreateTable(table).compile(dialect=self.url.get_dialect()())))
        for index in table.indexes:
            tx.execute(self.index_sql(index))

    def index_sql(self, index: Index) -> str:
        return str(CreateIndex(index).compile(dialect=self.url.get_dialect()()))

    # Batches

    @abstractmethod
    def _render(self, shape: Batch) -> str: ...

    @abstractmethod
    def insert(
        self, tx: Transaction, shape: Insert, params: Params, varying: Columns
    ) -> Sequence[int]: ...

    def _bind(self, names: Sequence[str], columns: Columns) -> dict[str, str]:
        """A batch as parameters: one JSON text, since drivers adapt long lists slowly."""
        rows = columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))
        return {"given": to_json(rows)}

    def _send(self, tx: Transaction, shape: Batch, columns: Columns, params: Params) -> Cursor:
        compiled = self._compiled.get(shape) or self._remember(shape, self._render(shape))
        return tx.send(compiled, {**params, **self._bind((shape.key, *shape.given), columns)})

    def select(
        self, tx: Transaction, shape: Select | Each, keys: Sequence[Any], params: Params
    ) -> Sequence[Row]:
        return self._send(tx, shape, (keys,), params).fetchall()

    def take(
        self, tx: Transaction, shape: Take, keys: Sequence[Any], params: Params
    ) -> Sequence[Row]:
        lock = Select(shape.table, shape.columns, "{skip_locked}", where=shape.where)
        rows = self.select(tx, lock, keys, params)
        tx.change(Update(shape.table, shape.assignments), [row[0] for row in rows], **params)
        return rows

    def change(self, tx: Transaction, shape: Batch, columns: Columns, params: Params) -> int:
        count = self._send(tx, shape, columns, params).rowcount
        if isinstance(shape, Move) and count:  # so far it has only been copied
            self._send(tx, Delete(shape.table, where=shape.where), columns[:1], params)
        return count

    def _insert_one(
        self, tx: Transaction, shape: Insert, params: Params, varying: Columns, returning: str = ""
    ) -> Cursor:
        compiled = self._compiled.get((shape, returning))
        if compiled is None:
            head, values = insert_parts(shape, ":{}")
            sql = f"{head} VALUES ({values}){self.unless_taken * shape.unless_taken}{returning}"
            compiled = self._remember((shape, returning), sql)
        row = dict(params)
        for name, column in zip(shape.varying, varying, strict=True):
            row[name] = column[0]
        return tx.send(compiled, row)

    # Claiming

    def distinct(
        self, tx: Transaction, column: str, where: str, after: str, limit: int, **params: Any
    ) -> list[str]:
        """The next values of a claim-index column, hopping over the rows that repeat each."""
        step = f"SELECT {column} FROM ensue_jobs WHERE {where} AND {column} > %s ORDER BY 1 LIMIT 1"
        sql = f"""WITH RECURSIVE hops (found) AS (
            SELECT ({step % ":after"})
            UNION ALL SELECT ({step % "found"}) FROM hops WHERE found IS NOT NULL
        ) SELECT found FROM hops WHERE found IS NOT NULL LIMIT :limit"""
        return tx.column(sql, after=after, limit=limit, **params)

    @abstractmethod
    def probe(
        self, tx: Transaction, sql: str, names: Sequence[str], each: Sequence[Row], params: Params
    ) -> Sequence[Sequence[Row]]:
        """Runs an ordered query of integers for `each` set of values of the parameters `names`."""
