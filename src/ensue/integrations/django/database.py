"""Django's database: its connection inside `atomic()`, and outside, ours to the same place."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, TypeVar

from django.db import DatabaseError, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.utils.asyncio import async_unsafe
from django.utils.connection import ConnectionProxy

from ensue.errors import ConfigurationError
from ensue.integrations.django.connections import Atomic, JobAtomic, Within, pool_for
from ensue.integrations.django.hygiene import freshen
from ensue.integrations.django.testing import is_real, is_testing
from ensue.storage import migrations, schema
from ensue.storage.database import Database, Work
from ensue.storage.joined import Ambient
from ensue.storage.pool import Pool
from ensue.storage.shared import Shared
from ensue.storage.transaction import Transaction

T = TypeVar("T")


@async_unsafe("Inside an event loop, await the call's twin, such as aenqueue or apublish.")
def _refuse_on_a_loop() -> None:
    """A loop's thread cannot see the `atomic()` that its caller may be in."""


class DjangoDatabase(Database):
    def __init__(self, alias: str, *, migrate: bool) -> None:
        super().__init__(None, migrate=migrate)
        self.alias = alias
        self._place: object = None
        """The name, host and port that the pool was made for."""
        self._has_connected: Pool | None = None

    @property
    def django(self) -> Any:
        """This thread's connection."""
        return connections[self.alias]

    @property
    def pool(self) -> Pool:
        """For wherever the settings point now, since a test runner changes them."""
        if objection := self.objection:
            raise ConfigurationError(objection)
        settings = self.django.settings_dict
        if (place := (settings["NAME"], settings["HOST"], settings["PORT"])) != self._place:
            with self._opening:
                if place != self._place:
                    self.close()
                    self._pool, self._place = pool_for(self.django), place
        return self._pool  # type: ignore[return-value]

    @property
    def objection(self) -> str | None:
        """Why this database must not be used just now."""
        settings = self.django.settings_dict
        if not settings["AUTOCOMMIT"]:
            return (
                f"DATABASES[{self.alias!r}] has AUTOCOMMIT off, so no job's success would commit. "
                "Turn it on, and group writes with atomic() or ATOMIC_REQUESTS."
            )
        if is_testing() and is_real(settings["NAME"]) and not self._in_memory:
            return (
                f"No test database was made for {self.alias!r}, and using the real one is not "
                "allowed. Subclass django.test.TestCase, with that alias in its `databases`, or "
                "use pytest's django_db mark."
            )
        return None

    @property
    def may_gather(self) -> bool:
        return False  # only the thread that has Django's connection can tell

    @property
    def is_throwaway(self) -> bool:
        return is_testing()

    @property
    def is_unshared(self) -> bool:
        """Whether no other connection could see what is written here, as in a TestCase."""
        return self._in_memory or (self.django.in_atomic_block and is_testing())

    @property
    def _in_memory(self) -> bool:
        return bool(self.django.vendor == "sqlite" and self.django.is_in_memory_db())

    @property
    def ambient(self) -> Ambient | None:
        django, ours = self.django, super().ambient
        manual = django.connection is not None and not django.autocommit
        if ours or not (django.in_atomic_block or manual or self._in_memory):
            return ours
        return Within(self.pool, django)

    def run(self, work: Work[T], tx: object = None, *, atomic: bool = True) -> T:
        if tx is not None and isinstance(tx, ConnectionProxy | BaseDatabaseWrapper | CursorWrapper):
            raise ConfigurationError(
                "With Django's connection, leave tx= out: calls join atomic()."
            )
        if tx is not None or super().ambient:
            return super().run(work, tx, atomic=atomic)
        _refuse_on_a_loop()
        if not (within := self.ambient):
            with self._on_our_own():
                return super().run(work, atomic=atomic)
        # With autocommit off, atomic() is a savepoint, and on SQLite releasing a lone one commits.
        with transaction.atomic(self.alias) if self.django.autocommit else nullcontext():
            self._set_up_for(within)
            result = work(within)
        if self.is_unshared:  # where nothing will ever commit
            self._committed(within)
        return result

    def _set_up_for(self, within: Ambient) -> None:
        if self._prepared_revision == self._revision:
            return
        if self.is_unshared or within.blocks_other_connections:
            if within.dialect.name == "mysql" and self._has_connected is not self.pool:
                self._has_connected = self.pool
                # The dialect learns about the server from a first connection of ours.
                self.pool.run(lambda tx: None, atomic=False)
                self.pool.close()
            for step in self._set_up():  # not remembered: it may be rolled back
                step(within)
        else:
            super().prepare()

    @contextmanager
    def _on_our_own(self) -> Iterator[None]:
        """Around each use of our own pool, so that it keeps a test runner's rules."""
        pool = self.pool
        if not is_testing():
            yield
            return
        # Its runner refuses this to a test that has not asked for the database.
        with self.django.temporary_connection():
            pass
        try:
            yield
        finally:
            pool.close()  # or the runner could not drop the database

    def prepare(self) -> None:
        if within := self.ambient:
            self._set_up_for(within)
        else:
            with self._on_our_own():
                super().prepare()

    def migrate(self) -> bool:
        _refuse_on_a_loop()
        if self.is_unshared:
            with transaction.atomic(self.alias):
                return migrations.migrate(Within(self.pool, self.django))
        with self._on_our_own():
            return super().migrate()

    def after_migrate(self, *, flushed: bool) -> None:
        """A TransactionTestCase ends with a flush, which knows only of models' tables."""
        if flushed and is_testing():
            self.run(_empty)
        self.migrate()
        self.close()

    def begin(self) -> Shared:
        freshen()
        self.prepare()
        return JobAtomic(self.pool, self.django)

    def _begin(self) -> Shared:
        """The caller's connection is left as it is: it may be in the middle of an iterator()."""
        return Atomic(self.pool, self.django)

    @contextmanager
    def transaction(self) -> Iterator[Ambient]:
        if not super().ambient:
            _refuse_on_a_loop()
        lone = self._in_memory and not self.django.in_atomic_block
        with transaction.atomic(self.alias) if lone else nullcontext():
            if not super().ambient:
                self.prepare()
            with super().transaction() as shared:
                yield shared

    @contextmanager
    def shield(self) -> Iterator[None]:
        """Keeps a handler's database error from breaking the test's own transaction."""
        inside = self.django.in_atomic_block
        with suppress(DatabaseError), transaction.atomic(self.alias) if inside else nullcontext():
            yield

    @contextmanager
    def redirected(self, url: str) -> Iterator[None]:
        """The test has its own database already, and only the clock needs putting back."""
        if not is_testing():
            raise ConfigurationError("Use a DjangoApp's isolated() inside one of Django's tests.")
        try:
            yield
        finally:
            self._place = None


def _empty(tx: Transaction) -> None:
    for name in schema.metadata.tables.keys() - {"ensue_meta"}:
        tx.execute(f"DELETE FROM {name}")
    tx.execute("UPDATE ensue_meta SET value = 0 WHERE name <> 'schema'")
