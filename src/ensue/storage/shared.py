"""A transaction that we begin and commit, and in which the user's code runs too."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Lock, Thread
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, event
from sqlalchemy.exc import DBAPIError

from ensue.errors import InvalidState
from ensue.storage.joined import Ambient
from ensue.storage.pool import ERRED, Pool
from ensue.storage.statements import Compiled
from ensue.storage.transaction import Cursor, Params

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class Shared(Ambient):
    """Behind `app.transaction()` and `transactional=True`."""

    sees_commit = True

    def __init__(self, pool: Pool) -> None:
        with pool.connecting():
            connection = self._connect(pool)
        super().__init__(pool.dialect, connection)
        self.open, self._pool = True, pool
        self._session: Session | None = None
        self._turn = Lock()
        try:
            self._take_turn()
            with pool.connecting():
                self._begin()
                self.dialect.adopt(connection, writing=True)
                self._session_id = self.dialect.mark(self)
        except BaseException:
            self.close()
            raise
        event.listen(connection, "commit", self._refuse_early_commit)

    def _connect(self, pool: Pool) -> Connection:
        return pool.engine.connect()

    def _begin(self) -> None:
        if (level := self.dialect.isolation_level) and not self._pool.owns_engine:
            self.connection.execution_options(isolation_level=level)
        self._transaction = self.connection.begin()

    def _take_turn(self) -> None:
        self.dialect.take_turn()
        self._turn.acquire()

    @property
    def _driver(self) -> Any:
        return self.connection.connection.driver_connection

    @property
    def session(self) -> Session:
        if self._session is None:
            from sqlalchemy.orm import Session  # slow to load, and many never need it

            # With a savepoint, the session's own commit and rollback stay inside ours.
            self._session = Session(self.connection, join_transaction_mode="create_savepoint")
        return self._session

    def _refuse_early_commit(self, connection: Connection) -> None:
        if self.open:
            connection.invalidate()
            raise InvalidState("Ensue commits this transaction itself. Remove the commit() call.")

    def flush(self) -> None:
        """Sends what the user's code has left pending, and checks that it can still commit."""
        if not self.open or not self._transaction.is_active:
            raise InvalidState("The transaction was rolled back. To undo it, raise an exception.")
        if self._session is not None:
            self._session.commit()
        if self.connection.info.pop(ERRED, False):
            self._require_intact()

    def _require_intact(self) -> None:
        """An error that the user's code caught may have undone the whole transaction. PostgreSQL
        would answer COMMIT with a silent rollback, and the others would commit only the rest.
        """
        try:
            self.execute(self.dialect.intact_sql)
        except DBAPIError as error:
            if error.connection_invalidated:
                raise
            raise InvalidState(
                "A database error that was caught has rolled back this transaction. "
                "Let it propagate, or wrap the statement in a savepoint."
            ) from error
        self.dialect.mark(self)

    def commit(self) -> None:
        self.flush()
        if self.dialect.has_failed(self._driver):  # as by an error on a raw cursor
            self.execute(self.dialect.intact_sql)
        self.open = False
        with self._naming_a_full_disk():
            self._transaction.commit()

    def send(self, statement: Compiled, params: Params) -> Cursor:
        with self._naming_a_full_disk():
            return super().send(statement, params)

    @contextmanager
    def _naming_a_full_disk(self) -> Iterator[None]:
        try:
            yield
        except DBAPIError as error:
            if full := self._pool.full_disk(error):
                raise full from error
            raise

    def interrupt(self) -> None:
        """From another thread: rolls back a handler that has hung, to free its locks."""
        if not self.open:
            return
        self.open = False
        with suppress(Exception):  # it may be closing at this very moment
            driver = self._driver
            self.connection.detach()
            self.dialect.abort(driver)
            if self._session_id:  # in a thread, since the server may be away
                Thread(target=self._end_session, name="ensue-abort", daemon=True).start()
        self._end_turn()

    def _end_session(self) -> None:
        sql = self.dialect.end_session_sql
        with suppress(Exception):  # it may have ended already
            self._pool.run(lambda tx: tx.execute(sql, id=self._session_id), atomic=False)

    def close(self) -> None:
        """Rolls back whatever was not committed."""
        self.open, self.closed = False, True
        try:
            if self._session is not None:
                with suppress(Exception):  # its savepoint is gone if the connection was lost
                    self._session.close()
            self._give_back()
        finally:
            self._end_turn()

    def _give_back(self) -> None:
        """SQLAlchemy restores MySQL's isolation level unguarded: were the connection lost just
        then, the driver's error would hide how the transaction ended, and the pool lose a place.
        """
        connection = self.connection
        lost = connection.closed or connection.invalidated
        place: Any = None if lost else getattr(connection.connection, "_connection_record", None)
        try:
            connection.close()
        except connection.dialect.loaded_dbapi.Error:
            if place is not None:
                place.invalidate()
                place.checkin(_fairy_was_created=False)

    def _end_turn(self) -> None:
        with suppress(RuntimeError):  # only the first release succeeds
            self._turn.release()
            self.dialect.end_turn()
