"""Django's connections and transactions, in the shapes that the engine takes.

Here `django` is one of `django.db.connections`, and its `connection` is the driver's.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from django.db import Error, InterfaceError, OperationalError, transaction
from sqlalchemy import URL, Connection, NullPool, create_engine
from sqlalchemy.exc import DBAPIError

from ensue.errors import ConfigurationError, InvalidState
from ensue.integrations.django.hygiene import give_back
from ensue.storage import urls
from ensue.storage.drivers import dressed, driver_of
from ensue.storage.joined import Ambient
from ensue.storage.pool import Pool
from ensue.storage.shared import Shared


def pool_for(django: Any) -> Pool:
    """Its connections are made from Django's settings, so sockets and TLS are as for Django's."""
    vendor, settings, driver = django.vendor, django.settings_dict, django.Database
    if vendor not in urls.DIALECTS or driver.__name__ == "psycopg2":
        raise ConfigurationError(
            f"Ensue needs SQLite, MySQL, or PostgreSQL through psycopg 3, not {driver.__name__}. "
            "For the last, run: pip install 'ensue[postgres]'"
        )
    url = URL.create(f"{vendor}+{urls.DIALECTS[vendor].driver}", database=str(settings["NAME"]))
    if vendor == "sqlite":
        url = url.set(database=str(Path(settings["NAME"]).absolute()))
    else:  # only to name it, and to keep its password out of errors
        user, password, host = (settings[each] or None for each in ("USER", "PASSWORD", "HOST"))
        url = url.set(username=user, password=password, host=host)
    kind = "mysql+mysqldb" if driver.__name__ == "MySQLdb" else url.drivername
    return Pool(url, create_engine(f"{kind}://", creator=_connector(django), poolclass=NullPool))


def _connector(django: Any) -> Callable[[], Any]:
    params = django.get_connection_params()
    # These convert values for the ORM, and we read them as the driver gives them.
    for adaptation in ("cursor_factory", "context", "prepare_threshold", "conv"):
        params.pop(adaptation, None)
    role = django.settings_dict["OPTIONS"].get("assume_role")

    def connect() -> Any:
        raw = django.Database.connect(**params)
        if role:
            raw.execute("SELECT set_config('role', %s, false)", [role])
            raw.commit()
        return raw

    return connect


def lent(pool: Pool, django: Any) -> Connection:
    """Django's connection, as a SQLAlchemy one."""
    django.cursor().close()  # connects, unless a test runner forbids it
    raw = django.connection
    return dressed(pool.engine, raw, driver_of(raw))  # type: ignore[arg-type]


def _savepoint(alias: str) -> AbstractContextManager[object]:
    block: AbstractContextManager[object] = transaction.atomic(alias)
    return block


class Within(Ambient):
    """Inside the project's own `atomic()`."""

    def __init__(self, pool: Pool, django: Any) -> None:
        super().__init__(pool.dialect, lent(pool, django))
        self._alias = django.alias

    def savepoint(self) -> AbstractContextManager[object]:
        return _savepoint(self._alias)


class Atomic(Shared):
    """An `atomic()` that we enter, so that a handler's ORM writes commit with its success."""

    def __init__(self, pool: Pool, django: Any) -> None:
        self._django, self._block = django, ExitStack()
        self._outermost = not django.in_atomic_block
        super().__init__(pool)

    def _connect(self, pool: Pool) -> Connection:
        try:
            return lent(pool, self._django)
        except Error as error:
            raise pool.unavailable(error) from None

    def _take_turn(self) -> None:
        if self._outermost:  # an outer one may hold what the turn's holder wants
            super()._take_turn()

    def _begin(self) -> None:
        try:
            self._block.enter_context(transaction.atomic(self._django.alias))
        except Error as error:
            raise self._pool.unavailable(error) from None
        if self._outermost:  # ahead of the project's own callbacks, which may enqueue
            self._django.on_commit(self._end_turn)
        self._transaction = self.connection.begin()

    def savepoint(self) -> AbstractContextManager[object]:
        return _savepoint(self._django.alias)

    def flush(self) -> None:
        if self._django.needs_rollback or self._django.closed_in_transaction:
            raise InvalidState(
                "A database error that was caught has broken this transaction. "
                "Let it propagate, or wrap the statement in atomic()."
            )
        super().flush()

    def commit(self) -> None:
        super().commit()
        self.closed = True  # so that those callbacks do not join it
        self._block.close()

    def close(self) -> None:
        interrupted = not (self.open or self.closed)
        try:
            with suppress(Error):  # the connection may be gone
                self._block.__exit__(InvalidState, InvalidState(), None)  # rolls back, if still in
        finally:
            super().close()
            if interrupted and self._outermost:
                self._django.close()


class JobAtomic(Atomic):
    """A transactional handler's, on a worker's thread."""

    def commit(self) -> None:
        try:
            super().commit()
        except (OperationalError, InterfaceError) as error:  # the worker asks if it is an outage
            raise DBAPIError("COMMIT", None, error, connection_invalidated=True) from None

    def close(self) -> None:
        super().close()
        give_back()
