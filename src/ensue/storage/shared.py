"""A transaction that we begin and commit, and in which the user's code runs too."""

from __future__ import annotations

from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, event

from ensue.errors import InvalidState
from ensue.storage.joined import Ambient
from ensue.storage.pool import Pool

if TYPE_CHECKING:
    from sqlalchemy.orm import Session


class Shared(Ambient):
    """Behind `app.transaction()` and `transactional=True`."""

    sees_commit = True

    def __init__(self, pool: Pool) -> None:
        with pool.connecting():
            connection = pool.engine.connect()
        super().__init__(pool.dialect, connection)
        self.open = True
        self._session: Session | None = None
        self._turn = Lock()
        try:
            self.dialect.take_turn()
            self._turn.acquire()
            with pool.connecting():
                if not self.dialect.one_writer:
                    connection.execution_options(isolation_level="READ COMMITTED")
                self._transaction = connection.begin()
                self.dialect.adopt(connection, writing=True)
        except BaseException:
            self.close()
            raise
        event.listen(connection, "commit", self._refuse_early_commit)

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

    def commit(self) -> None:
        self.flush()
        # PostgreSQL answers COMMIT with a silent rollback if a caught error has spoilt it.
        self.rows("SELECT 1")
        self.open = False
        self._transaction.commit()

    def interrupt(self) -> None:
        """From another thread: takes SQLite's write lock back from a handler that has hung."""
        if not (self.dialect.one_writer and self.open):
            return
        self.open = False
        with suppress(Exception):  # it may be closing at this very moment
            driver: Any = self.connection.connection.driver_connection
            self.connection.detach()
            driver.interrupt()
            driver.execute("PRAGMA query_only = ON")
            driver.rollback()
        self._end_turn()

    def close(self) -> None:
        """Rolls back whatever was not committed."""
        self.open, self.closed = False, True
        try:
            if self._session is not None:
                with suppress(Exception):  # its savepoint is gone if the connection was lost
                    self._session.close()
            self.connection.close()
        finally:
            self._end_turn()

    def _end_turn(self) -> None:
        with suppress(RuntimeError):  # only the first release succeeds
            self._turn.release()
            self.dialect.end_turn()
