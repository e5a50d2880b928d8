"""An app on the Django project's database."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    asynccontextmanager,
    closing,
    contextmanager,
)
from functools import partial
from typing import Any, Unpack

from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings as project
from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.db.backends.signals import connection_created
from django.dispatch import Signal
from django.urls import URLPattern

from ensue.app import App, drain_settings
from ensue.codec import MAX_BYTES
from ensue.errors import ConfigurationError
from ensue.events.runaways import MAX_DEPTH
from ensue.integrations.django.connections import lent
from ensue.integrations.django.database import DjangoDatabase
from ensue.integrations.django.hygiene import around_job, closing_async_connections
from ensue.integrations.django.testing import remember_real_names
from ensue.messages import Event
from ensue.module import Module
from ensue.retention import Retention
from ensue.storage import twins
from ensue.storage.database import Database
from ensue.storage.joined import Ambient
from ensue.worker.in_place import drain_in_place
from ensue.worker.settings import Settings, WorkerOptions

all_apps: list["DjangoApp"] = []
django_tasks = Module()
"""Those of Django's Tasks API. They may be defined before the project's app is."""


class DjangoApp(App):
    """`using` is an alias in DATABASES. Calls inside `atomic()` join it by themselves."""

    _is_fallback = False
    """Made as Django started, because the project seemed to have none."""

    def __init__(
        self,
        using: str = DEFAULT_DB_ALIAS,
        *,
        name: str | None = None,
        migrate: bool = True,
        max_payload: int = MAX_BYTES,
        retention: Retention | None = None,
        max_depth: int = MAX_DEPTH,
    ) -> None:
        _refuse_a_second(using, name)
        if project.configured:
            remember_real_names()
        self._django = DjangoDatabase(using, migrate=migrate)
        super().__init__(
            name=name, max_payload=max_payload, retention=retention, max_depth=max_depth
        )
        self._core.wrappers.append(partial(around_job, self._django))
        self._core.thread_endings.append(connections.close_all)
        self._core.lifespans.append(closing_async_connections)
        twins.bridges = twins.Bridges(sync_to_async, async_to_sync)
        connection_created.connect(self._guard_checkpoints)
        all_apps.append(self)

    def bridge_signal(
        self, signal: Signal, fn: Callable[..., Event | None], *, sender: Any = None
    ) -> None:
        """Publishes the event that `fn` makes of a signal, unless it returns None. It takes the
        signal's arguments by name, as few as it likes. Loading fixtures publishes nothing.
        """
        signature = inspect.signature(fn)
        parameters = signature.parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

        def publish(**given: Any) -> None:
            wanted = given if takes_all else {k: v for k, v in given.items() if k in parameters}
            try:
                signature.bind(**wanted)
            except TypeError as error:
                raise ConfigurationError(
                    f"bridge_signal() cannot call its function: {error}. "
                    f"This signal offers, by name: {', '.join(sorted(given))}."
                ) from None
            if given.get("raw") or (event := fn(**wanted)) is None:
                return
            if (alias := given.get("using")) != self._django.alias and alias in [*connections]:
                transaction.on_commit(partial(self.publish, event), using=alias)
            else:
                self.publish(event)

        signal.connect(publish, sender=sender, weak=False)

    def urls(self, *, permission: str | None = None, read_only: bool = False) -> list[URLPattern]:
        """The dashboard, for `include()`. It admits active staff, with `permission` if given."""
        from ensue.integrations.django.views import patterns

        return patterns(self, permission, read_only)

    @asynccontextmanager
    async def atransaction(self) -> AsyncIterator[None]:
        """Groups Ensue's `a…` calls. The ORM's do not join it, unless atomic() is around both."""
        database = self._django
        block = _nested if await twins.off_loop(lambda _: database.ambient, None) else _separate
        async with block(database) as shared:
            with database.joining(shared):
                yield

    async def adrain(self, **options: Unpack[WorkerOptions]) -> int:
        if await sync_to_async(lambda: self._django.is_unshared)():
            return await sync_to_async(self._drain)(drain_settings(options), None)
        return await super().adrain(**options)

    def _open(self, source: object, migrate: bool) -> Database:
        return self._django

    def _drain(self, settings: Settings, on_error: Callable[[BaseException], object] | None) -> int:
        if self._django.is_unshared:
            return drain_in_place(
                self._core, settings, async_to_sync, self._django.shield, on_error
            )
        return super()._drain(settings, on_error)

    def _guard_checkpoints(self, connection: Any, **_: Any) -> None:
        """On SQLite, Django's own checkpoints could lose a commit of ours."""
        database = self._django
        ours = connection.alias == database.alias and connection.vendor == "sqlite"
        if ours and not database.objection:
            database.pool.dialect.adopt(lent(database.pool, connection), writing=False)


def _refuse_a_second(alias: str, name: str | None) -> None:
    """A worker serves one app, so the other's jobs would wait for ever."""
    for other in all_apps:
        if other._django.alias == alias and other._is_fallback:
            raise ConfigurationError(
                "Django did not find this DjangoApp as it started, so no worker would run its "
                'jobs. Name it in settings, as in ENSUE_APP = "shop.jobs.app".'
            )
        if other._django.alias == alias and other.name == name:
            raise ConfigurationError(
                f"The database {alias!r} already has a DjangoApp, and a worker serves only one. "
                "Import that app, or make this a Module and include() it there."
            )


@asynccontextmanager
async def _nested(database: DjangoDatabase) -> AsyncIterator[Ambient]:
    """A savepoint, on the thread that holds the open transaction."""
    stack = ExitStack()
    try:
        yield await twins.off_loop(lambda _: stack.enter_context(database.transaction()), None)
    except BaseException as error:
        raised = type(error), error, error.__traceback__
        await twins.off_loop(lambda _: stack.__exit__(*raised), None)
        raise
    await twins.off_loop(lambda _: stack.close(), None)


def _separate(database: DjangoDatabase) -> AbstractAsyncContextManager[Ambient]:
    """A transaction on a thread of its own, and so on another of Django's connections."""

    @contextmanager
    def block() -> Iterator[Ambient]:
        with closing(database.django), database.transaction() as shared:  # its thread ends too
            yield shared

    return twins.off_loop_block(block())
