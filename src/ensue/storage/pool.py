"""Our own connections, and transactions on them."""

import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from threading import Event
from time import perf_counter, sleep
from typing import Any, TypeVar
from weakref import WeakSet

from sqlalchemy import URL, Engine, create_engine, event, exc
from sqlalchemy.engine import ExceptionContext

from ensue.errors import ConfigurationError, DatabaseUnavailable, EnsueError
from ensue.storage import urls
from ensue.storage.dialects.base import Dialect
from ensue.storage.gathering import Gatherer
from ensue.storage.links import MOST_CONNECTIONS, Link, Links
from ensue.storage.statements import Compiled
from ensue.storage.transaction import Cursor, Params, Transaction

T = TypeVar("T")

_TRUSTED_FOR = 0.005
"""A connection idle for longer is checked before a write that could not safely be sent twice."""
_TRIES = 8
ERRED = "ensue_erred"
"""Set in a connection's `info` when one of its statements fails."""


class Owned(Transaction):
    """Begins at its first write. Unless `atomic`, each statement commits by itself."""

    own = sees_commit = True

    def __init__(self, dialect: Dialect, link: Link, atomic: bool) -> None:
        super().__init__(dialect)
        self._cursor = link.cursor
        self._atomic = atomic
        self.began = self._has_turn = False
        self.in_doubt = False
        """Whether something may have been committed, should the connection now be lost."""

    def send(self, statement: Compiled, params: Params) -> Cursor:
        dialect, writes = self.dialect, statement.writes
        if writes and not self._has_turn:
            dialect.take_turn()
            self._has_turn = True
        if not self._atomic:
            self.in_doubt |= writes
        elif not self.began and (writes or dialect.reads_need_begin):
            dialect.execute(self._cursor, dialect.begin_sql, {}, hot=False)
            self.began = True
        dialect.execute(self._cursor, statement.native, params, hot=writes or self._atomic)
        return self._cursor  # type: ignore[no-any-return]

    def commit(self) -> None:
        if self.began:
            self.in_doubt = self._has_turn
            self.dialect.execute(self._cursor, "COMMIT", {}, hot=False)

    def end(self) -> None:
        if self._has_turn:
            self.dialect.end_turn()


class Pool:
    """Everything that this process holds open to one database."""

    def __init__(self, url: URL, engine: Engine | None) -> None:
        self.dialect = urls.DIALECTS[url.get_backend_name()](url)
        self.name = urls.describe(url)
        self.owns_engine = engine is None
        self.engine = engine or self._create_engine(url)
        event.listen(self.engine, "handle_error", _note_error)
        self._driver_error: type[Exception] = self.engine.dialect.loaded_dbapi.Error
        self._links, self.gatherer = Links(self._open), Gatherer()
        _pools.add(self)

    def _create_engine(self, url: URL) -> Engine:
        args = {k: v for k, v in self.dialect.connect_args.items() if k not in url.query}
        if url.password and self.dialect.name == "mysql":
            args["password"] = url.password.encode()  # the driver would take text for Latin-1
        try:
            return create_engine(
                url,
                connect_args=args,
                isolation_level=self.dialect.isolation_level,
                pool_pre_ping=True,
                pool_size=MOST_CONNECTIONS,
                max_overflow=-1,  # a worker's slots bound how many handlers connect at once
            )
        except ImportError:
            raise ConfigurationError(
                f"The driver for {url.get_backend_name()} is missing. Run: {self.dialect.install}"
            ) from None
        except (TypeError, ValueError):
            raise self._bad_options() from None

    def _bad_options(self) -> ConfigurationError:
        return ConfigurationError(
            f"{self.dialect.driver} does not accept the options in the URL of {self.name}: "
            f"{', '.join(self.dialect.url.query)}. Check their names and values in its manual."
        )

    def _open(self) -> Link:
        """Made by the engine, so its owner's settings apply, but never given back to it."""
        with self.connecting():
            pooled: Any = self.engine.raw_connection()
            connection = pooled.dbapi_connection
            pooled.detach()
            pooled.dbapi_connection = None  # or collecting the proxy would close it
            try:
                self.dialect.configure(connection)
            except BaseException:
                Link(connection).close()
                raise
            return Link(connection)

    @contextmanager
    def connecting(self) -> Iterator[None]:
        try:
            yield
        except (self._driver_error, exc.DBAPIError, exc.TimeoutError, OSError) as error:
            raise self.unavailable(error) from None
        except (TypeError, ValueError):
            if not self.dialect.url.query:
                raise
            raise self._bad_options() from None

    def run(self, work: Callable[[Transaction], T], *, atomic: bool) -> tuple[T, Transaction]:
        """Runs `work` and commits. It runs again, whole, if nothing of it can have been kept."""
        links = self._links
        for attempt in range(_TRIES):
            link = links.borrow()
            tx, sound = Owned(self.dialect, link, atomic), False
            tx.is_rerun = attempt > 0
            try:
                if not atomic and (idle := perf_counter() - link.used_at) > _TRUSTED_FOR:
                    self.dialect.check(tx, link.connection, idle)
                result = work(tx)
                tx.commit()
                sound = True
                return result, tx
            except self._driver_error as error:
                trouble = self.dialect.diagnose(error)
                if trouble is None:
                    raise
                if trouble == "unavailable":
                    links.close_idle()  # they are probably dead too
                    if attempt or tx.in_doubt or self.dialect.one_writer:
                        raise self.unavailable(error) from None
                failure = error
            except EnsueError:
                sound = not tx.began  # a refusal of ours need not cost a connection
                raise
            finally:
                links.give_back(link, keep=sound)  # closing rolls back, whatever its state
                tx.end()
            sleep(random.uniform(0, 0.002 * 2**attempt))
        raise self.unavailable(failure)

    def watch(self, stop: Event) -> Iterator[None]:
        """Yields whenever there may be new work, from a connection of its own."""
        link = self._open()
        try:
            with self.connecting():
                yield from self.dialect.watch(link.connection, stop)
        finally:
            link.close()

    def unavailable(self, error: BaseException) -> DatabaseUnavailable:
        error = getattr(error, "orig", error)
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if password := self.dialect.url.password:
            cause = cause.replace(password, "***")
        cure = "Check that the server is running, and the URL's host, port, user and database."
        if self.dialect.lacks_room(error):
            cure = "Make room on its disk, or raise the quota, and try again."
        elif "locked" in cause and self.dialect.one_writer:
            cure = "Another transaction is writing; if it is yours, pass it as tx=."
        elif self.dialect.one_writer:
            cure = "Check that it is a database, in a folder that exists, is writable and has room."
        return DatabaseUnavailable(f"Cannot use {self.name}: {cause}. {cure}")

    def full_disk(self, error: BaseException) -> DatabaseUnavailable | None:
        """The error to report, if this one, or its cause, means that there is no room."""
        cause = error.__cause__ or error
        is_full = self.dialect.lacks_room(getattr(cause, "orig", cause))
        return self.unavailable(cause) if is_full else None

    def close(self) -> None:
        """Closes what is idle. The pool opens again if it is used."""
        self.gatherer.close()
        self.dialect.close()
        self._links.close_idle()
        if self.owns_engine:
            self.engine.dispose()

    def _start_afresh(self) -> None:
        _inherited.append((self._links, self.engine.pool))
        self._links, self.gatherer = Links(self._open), Gatherer()
        self.engine.dispose(close=False)
        self.dialect.forked()


def _note_error(context: ExceptionContext) -> None:
    undoing = urls.DIALECTS[context.dialect.name].may_undo_all(context.original_exception)
    if context.connection is not None and not context.is_disconnect and undoing:
        with suppress(Exception):  # it may have no driver connection by now
            context.connection.info[ERRED] = True


_pools: WeakSet[Pool] = WeakSet()
_inherited: list[object] = []
"""A parent's connections, kept so that the child never uses or closes them."""


def _before_fork() -> None:
    # A child that inherits an open SQLite file believes that it holds the parent's locks.
    for pool in list(_pools):
        if pool.dialect.one_writer:
            pool.close()


def _after_fork() -> None:
    for pool in list(_pools):
        pool._start_afresh()


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
