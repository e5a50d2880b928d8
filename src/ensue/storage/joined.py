"""Running inside a transaction that the caller began."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Callable
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sqlalchemy import Connection, text
from sqlalchemy.util import await_only

from ensue.errors import ConfigurationError
from ensue.storage import urls
from ensue.storage.dialects.base import Dialect
from ensue.storage.dialects.sqlite import in_transaction
from ensue.storage.statements import Compiled
from ensue.storage.transaction import Cursor, Params, Transaction

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session
    from sqlalchemy.orm import Session, scoped_session

T = TypeVar("T")
Tx: TypeAlias = (
    "Connection | Session | scoped_session[Any] "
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
        if self.connection.dialect.is_async:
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


def join(dialect: Dialect, tx: object) -> Joined:
    if async_target(tx) is not None:
        raise ConfigurationError(
            f"tx= got an {type(tx).__name__}. Await the call's twin, such as aenqueue or apublish."
        )
    # No session can exist unless the ORM is loaded, and loading it is slow.
    orm = sys.modules.get("sqlalchemy.orm")
    connection = tx.connection() if orm and isinstance(tx, orm.Session | orm.scoped_session) else tx
    if not isinstance(connection, Connection):
        kind = f"{type(tx).__module__}.{type(tx).__qualname__}"
        raise ConfigurationError(f"tx= takes a SQLAlchemy connection or session, not a {kind}.")
    if not urls.same_database(dialect.url, connection.engine.url):
        raise ConfigurationError(
            f"tx= is connected to {urls.describe(connection.engine.url)}, but the app uses "
            f"{urls.describe(dialect.url)}. One transaction cannot span two databases."
        )
    dialect.adopt(connection, writing=False)
    return Joined(dialect, connection)


def async_target(tx: object) -> AsyncConnection | AsyncSession | None:
    """The async connection or session that `tx` is or stands for, if any."""
    if tx is None or not (extension := sys.modules.get("sqlalchemy.ext.asyncio")):
        return None
    target: Any = tx() if isinstance(tx, extension.async_scoped_session) else tx
    return (
        target if isinstance(target, extension.AsyncConnection | extension.AsyncSession) else None
    )
