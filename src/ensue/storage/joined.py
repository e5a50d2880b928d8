"""Running inside a transaction that the caller began."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from threading import RLock
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import URL, Connection, text
from sqlalchemy.exc import DBAPIError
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
    "sqlite": "PRAGMA database_list",  # a SELECT would fix the transaction's snapshot
    "postgresql": "SELECT current_database()",
    "mysql": "SELECT DATABASE()",
}
_real_names: WeakKeyDictionary[Pool, str] = WeakKeyDictionary()


class _HasCursors(Protocol):
    """Drivers are named by their shape, since a type checker may not have them installed."""

    @property
    def cursor(self) -> Callable[..., Any]: ...


class _Proxy(Protocol):
    """Such as a connection from asyncpg's pool, whose methods are made at run time."""

    def __getattr__(self, name: str, /) -> Any: ...


_Blocking: TypeAlias = "Connection | Session | scoped_session[Any]"
_Awaited: TypeAlias = "AsyncConnection | AsyncSession | async_scoped_session[Any]"
Tx: TypeAlias = "_Blocking | _Awaited | _HasCursors | _Proxy"
"""What `tx=` takes. The async ones go to the `a…` calls."""


class Joined(Transaction):
    """Executes through the caller's own object: a raw cursor beneath it might never commit."""

    def __init__(self, dialect: Dialect, connection: Connection) -> None:
        super().__init__(dialect)
        self.connection = connection
        self._native = dialect.name != "postgresql" or connection.dialect.driver == dialect.driver
        self._driver_error = connection.info.get("driver_error", ())

    def send(self, statement: Compiled, params: Params) -> Cursor:
        if not self._native:
            return self.connection.execute(text(statement.named), params)
        try:
            return self.connection.exec_driver_sql(statement.native, dict(params))
        except self._driver_error as error:  # SQLAlchemy wraps only its own driver's
            raise DBAPIError(statement.native, None, error) from error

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
    joined = _of_driver(pool, tx, driver) if driver else _of_sqlalchemy(pool, tx)
    dialect.adopt(joined.connection, writing=False)
    return joined


def _of_sqlalchemy(pool: Pool, tx: object) -> Joined:
    # No session can exist unless the ORM is loaded, and loading it is slow.
    orm = sys.modules.get("sqlalchemy.orm")
    connection = tx.connection() if orm and isinstance(tx, orm.Session | orm.scoped_session) else tx
    if not isinstance(connection, Connection):
        kind = f"{type(tx).__module__}.{type(tx).__qualname__}"
        raise ConfigurationError(f"tx= takes {_TAKES}, not a {kind}.")
    if not urls.same_database(pool.dialect.url, connection.engine.url):
        raise _elsewhere(pool, urls.describe(connection.engine.url))
    return Joined(pool.dialect, connection)


def _of_driver(pool: Pool, raw: object, driver: Driver) -> Joined:
    if driver.backend != pool.dialect.name:
        raise _elsewhere(pool, driver.backend)
    if driver.autocommits():
        raise ConfigurationError(
            "tx= is in autocommit mode, with no transaction open. Begin one, or leave tx= out."
        )
    joined = Joined(pool.dialect, dressed(pool.engine, raw, driver))
    name = _database_of(joined)
    url = URL.create(driver.backend, database=name)
    if not urls.same_database(pool.dialect.url, url) and name != _real_name(pool, joined):
        raise _elsewhere(pool, urls.describe(url))
    return joined


def _database_of(tx: Transaction) -> str:
    name = tx.rows(_WHICH_DATABASE[tx.dialect.name])[0][-1]
    if isinstance(name, bytes):
        raise ConfigurationError(
            "tx= reads text as bytes. Use a connection without text_factory or use_unicode=False."
        )
    return name or "(none)"


def _real_name(pool: Pool, joined: Joined) -> str | None:
    """Of the app's database, which a pooler may offer under another."""
    if pool not in _real_names and not pool.dialect.one_writer:
        _real_names[pool] = joined.wait_for(lambda: pool.run(_database_of, atomic=False)[0])
    return _real_names.get(pool)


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
