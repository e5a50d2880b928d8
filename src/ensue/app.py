"""The app: a module with a database."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Unpack

from ensue.actions.namespace import Actions
from ensue.codec import MAX_BYTES
from ensue.errors import ConfigurationError
from ensue.events.namespace import Events
from ensue.events.runaways import MAX_DEPTH
from ensue.events.subscriptions_namespace import Subscriptions
from ensue.flow.graph import FlowMap
from ensue.flow.survey import survey
from ensue.jobs.namespace import Jobs
from ensue.jobs.queues import Queues
from ensue.jobs.status import Status, read_status
from ensue.messages import Event
from ensue.module import Module
from ensue.projections.namespace import Projections
from ensue.retention import Cleaned, Retention
from ensue.sagas.namespace import Sagas
from ensue.schedules.namespace import Schedules
from ensue.storage.database import Database
from ensue.storage.twins import off_loop_block, twin
from ensue.wiring import Wiring
from ensue.worker.background import BackgroundWorker
from ensue.worker.loop import Until, Worker
from ensue.worker.settings import Settings, WorkerOptions

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

LARGEST_PAYLOAD = 2**28


class App(Module):
    """Making one opens nothing: the database is set up when it is first used.

    `database` is a URL or a SQLAlchemy engine; by default $ENSUE_DATABASE_URL, else ./ensue.db.
    Services that share a database each take a `name`. With `migrate=False` only `migrate()` makes
    tables. `max_payload` bounds each payload and result, in bytes. `max_depth` bounds a chain of
    events.
    """

    def __init__(
        self,
        database: str | URL | Engine | None = None,
        *,
        name: str | None = None,
        migrate: bool = True,
        max_payload: int = MAX_BYTES,
        retention: Retention | None = None,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        if not isinstance(max_payload, int) or not 2 <= max_payload <= LARGEST_PAYLOAD:
            raise ConfigurationError(
                f"max_payload is a number of bytes up to {LARGEST_PAYLOAD:,}, not {max_payload!r}."
            )
        if not isinstance(retention, Retention | None):
            raise ConfigurationError(f"retention= takes a Retention(…), not {retention!r}.")
        if type(max_depth) is not int or max_depth < 1:
            raise ConfigurationError(f"max_depth is a whole number from 1, not {max_depth!r}.")
        super().__init__(name)
        self._database = self._open(database, migrate)
        self._attach(Wiring(self._database, max_payload, retention or Retention(), max_depth))
        self._core = self._wired.core
        self.bus = self._wired.bus
        self.jobs = Jobs(self._core)
        self.queues = Queues(self._database)
        self.schedules = Schedules(self._core, self._wired.declared)
        self.actions = Actions(self._core)
        self.aggregates = self._wired.aggregates
        self.projections = Projections(self._core)
        self.sagas = Sagas(self._core)
        self.subscriptions = Subscriptions(self._core)
        self.events = Events(self._core, self._wired.publisher)

    def _open(self, source: str | URL | Engine | None, migrate: bool) -> Database:
        return Database(source, migrate=migrate)

    def _attach(self, wiring: Wiring) -> None:
        if self._wiring not in (None, wiring):
            raise ConfigurationError("An App cannot be included in another. Make it a Module.")
        super()._attach(wiring)

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commits when the block ends. Ensue's calls inside it join it by themselves."""
        with self._database.transaction() as shared, self._database.joining(shared):
            yield shared.connection

    @asynccontextmanager
    async def atransaction(self) -> AsyncIterator[None]:
        """Groups the `a…` calls inside it. To add SQL of your own, pass them `tx=` instead."""
        async with off_loop_block(self._database.transaction()) as shared:
            with self._database.joining(shared):
                yield

    def drain(self, **options: Unpack[WorkerOptions]) -> int:
        """Runs jobs, by default one at a time, until nothing is due or in flight.

        Returns how many attempts it made.
        """
        return self._drain(drain_settings(options), None)

    def _drain(self, settings: Settings, on_error: Callable[[BaseException], object] | None) -> int:
        worker = Worker(self._core, settings, Until.NOTHING_IN_FLIGHT, on_error=on_error)
        worker.run()
        return worker.attempts

    async def adrain(self, **options: Unpack[WorkerOptions]) -> int:
        settings = drain_settings(options)
        async with BackgroundWorker(self._core, settings, Until.NOTHING_IN_FLIGHT) as worker:
            return await worker.finished()

    def worker(self, **options: Unpack[WorkerOptions]) -> BackgroundWorker:
        """Runs jobs in the background of this process, for the length of a `with` block."""
        return BackgroundWorker(self._core, Settings.of(**options))

    def flow_map(self, event: type[Event] | str | None = None) -> FlowMap:
        """What each event leads to, or only this one. It needs no database."""
        commands = self._wired.dispatcher.handlers.values()  # which resolves late annotations
        return survey([*commands, *self._core.handlers.values()], self.bus, event)

    def status(self) -> Status:
        return self._database.read(lambda tx: read_status(tx, self._core))

    def migrate(self) -> bool:
        """Creates or upgrades the tables, and returns whether there was anything to do."""
        return self._database.migrate()

    def clean(self) -> Cleaned:
        """Deletes now all that has outlived its retention. Workers also do so as they go."""
        return self._wired.cleaner.clean()

    def close(self) -> None:
        """Closes idle connections. The app opens new ones if it is used again."""
        self._database.close()

    aclean = twin(clean)
    astatus, amigrate, aclose = twin(status), twin(migrate), twin(close)


def drain_settings(options: WorkerOptions) -> Settings:
    in_order: WorkerOptions = {"concurrency": 1}
    return Settings.of(**in_order | options)
