"""Running inside a transaction that the caller began."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import RLock
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from sqlalchemy import URL, Connection, text
from sqlalchemy.util import await_only
from sqlalchemy.util.concurrency import in_greenlet

from ensue.errors import ConfigurationError
from ensue.storage import urls
from ensue.storage.dialects.base import Dialect
from ensue.storage.dialects.sqlite import in_transaction
from ensue.storage.drivers import Driver, dressed, driver_of
from ensue.storage.statements import Compiled
from ensue.storage.transaction import Cursor, Params, Transaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

    from ensue.storage.pool import Pool

T = TypeVar("T")

_TAKES = (
    "a SQLAlchemy connection or session, or a connection of sqlite3, psycopg 3, asyncpg, PyMySQL "
    "or mysqlclient"
)
_WHICH_DATABASE = {
    "sqlite": "SELECT file FROM pragma_database_list WHERE name = 'main'",
    "postgresql": "SELECT current_database()",
    "mysql": "SELECT DATABASE()",
}


class _HasCursors(Protocol):
    """Drivers are named by their shape, since a type checker may not have them installed."""

    @property
    def cursor(self) -> Callable[..., Any]: ...


Tx: TypeAlias = (
    "Connection | Session | scoped_session[Any] | _HasCursors "
    "| AsyncConnection | AsyncSession | async_scoped_session[Any]"
)
"""What `tx=` takes. The async ones go to the `a…` calls."""


class Joined(Transaction):
    """Executes through the caller's own object: a raw cursor beneath it might never commit."""

    def __init__(self, dialect: Dialect, connection: Connection) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._native = dialect.name != "postgresql" or connection.dialect.driver == dialect.driver

    def send(self, statement: Compiled, params: Params) -> Cursor:
        if self._native:
            return self.connection.exec_driver_sql(statement.native, dict(params))
        return self.connection.execute(text(statement.named), params)

    @property
    def blocks_other_connections(self) -> bool:
        return self.dialect.one_writer and in_transaction(self.connection)

    def wait_for(self, blocking: Callable[[], T]) -> T:
        """Runs work of ours without holding up the event loop that an async caller is on."""
        if self.connection.dialect.is_async or self.connection.info.get("is_async"):
            return await_only(asyncio.to_thread(blocking))
        return blocking()


class Ambient(Joined):
    """One that calls join by themselves, until it is closed."""

    def __init__(self, dialect: Dialect, connection: Connection) -> None:
        super().__init__(dialect, connection)
        self.closed = False
        self.in_use = RLock()
        """Held around each call that joins it, as those may come from several threads."""

    def permit(self) -> None:
        """Lets a call use a transaction of its own choice. What stands in for pure code refuses."""

    def savepoint(self) -> AbstractContextManager[object]:
        return self.connection.begin_nested()


def join(pool: Pool, tx: object) -> Joined:
    driver, dialect = driver_of(tx), pool.dialect
    if async_target(tx) is not None or (driver and driver.is_async and not in_greenlet()):
        raise ConfigurationError(
            f"tx= got an async {type(tx).__name__}. Await the call's twin, such as aenqueue or "
            "apublish."
        )
    connection, url = _of_driver(pool, tx, driver) if driver else _of_sqlalchemy(tx)
    if not urls.same_database(dialect.url, url):
        raise _elsewhere(pool, urls.describe(url))
    dialect.adopt(connection, writing=False)
    return Joined(dialect, connection)


def _of_sqlalchemy(tx: object) -> tuple[Connection, URL]:
    # No session can exist unless the ORM is loaded, and loading it is slow.
    orm = sys.modules.get("sqlalchemy.orm")
    connection = tx.connection() if orm and isinstance(tx, orm.Session | orm.scoped_session) else tx
    if not isinstance(connection, Connection):
        kind = f"{type(tx).__module__}.{type(tx).__qualname__}"
        raise ConfigurationError(f"tx= takes {_TAKES}, not a {kind}.")
    return connection, connection.engine.url


def _of_driver(pool: Pool, raw: object, driver: Driver) -> tuple[Connection, URL]:
    if driver.backend != pool.dialect.name:
        raise _elsewhere(pool, driver.backend)
    if driver.autocommits():
        raise ConfigurationError(
            "tx= is in autocommit mode, with no transaction open. Begin one, or leave tx= out."
        )
    connection = dressed(pool.engine, raw, driver)
    name = connection.exec_driver_sql(_WHICH_DATABASE[driver.backend]).scalar()
    return connection, URL.create(driver.backend, database=name or "(none)")


def _elsewhere(pool: Pool, theirs: str) -> ConfigurationError:
    return ConfigurationError(
        f"tx= is connected to {theirs}, but the app uses {pool.name}. "
        "One transaction cannot span two databases."
    )


def async_target(tx: object) -> AsyncConnection | AsyncSession | None:
    """The async connection or session that `tx` is or stands for, if any."""
    if tx is None or not (extension := sys.modules.get("sqlalchemy.ext.asyncio")):
        return None
    target: Any = tx() if isinstance(tx, extension.async_scoped_session) else tx
    return (
        target if isinstance(target, extension.AsyncConnection | extension.AsyncSession) else None
    )
