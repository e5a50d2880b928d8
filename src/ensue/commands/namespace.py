"""`app.aggregates`: an aggregate's state and version, now or in the past."""

from __future__ import annotations

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import TypeVar, cast

from ensue.commands import streams
from ensue.commands.aggregate import Aggregate, Registered
from ensue.errors import ConfigurationError, DatabaseUnavailable, NotFound
from ensue.storage.database import Database
from ensue.storage.joined import Tx
from ensue.storage.twins import twin
from ensue.times import stamp

A = TypeVar("A", bound=Aggregate)

_VERSION_AT = """SELECT version FROM ensue_events {stream_index}
    WHERE stream = :stream AND created_at <= :at ORDER BY version DESC LIMIT 1"""


class Aggregates:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.registered: dict[type[Aggregate], Registered] = {}

    def add(self, aggregate: Registered) -> None:
        if any(other.name == aggregate.name for other in self.registered.values()):
            raise ConfigurationError(
                f"Two aggregates are named {aggregate.name}. Give one a name=."
            )
        self.registered[aggregate.cls] = aggregate

    def load(
        self,
        cls: type[A],
        key: object,
        *,
        version: int | None = None,
        at: datetime | None = None,
        tx: Tx | None = None,
    ) -> A:
        """One with no events yet has its class's defaults."""
        aggregate, database = self._find(cls), self._database
        stream = self.stream(cls, key)
        if version is not None and (at is not None or type(version) is not int or version < 0):
            raise ConfigurationError("Give either version=, a whole number from 0, or at=.")
        if at is not None:
            version = self.version(cls, key, at=at, tx=tx)
        last = streams.LATEST if version is None else min(version, streams.LATEST)
        now = streams.replay(database, aggregate, stream, last=last, tx=tx)
        if version not in (None, now.version):
            raise NotFound(f"{stream} has no version {version}. Its latest is {now.version}.")
        alone = version is None and tx is None and not database.ambient
        if alone and (snapshots := streams.snapshot_if_due(aggregate, stream, now)):
            with suppress(DatabaseUnavailable):  # a read need not fail for want of a shortcut
                database.run(partial(streams.save, snapshots=snapshots))
        return cast("A", now.state)

    def version(
        self, cls: type[Aggregate], key: object, *, at: datetime | None = None, tx: Tx | None = None
    ) -> int:
        """How many events it has, or had: the value for `expected_version`."""
        moment = streams.LATEST if at is None else stamp(at, "at=")
        params = {"stream": self.stream(cls, key), "at": moment}
        return self._database.run(lambda t: t.value(_VERSION_AT, **params), tx, atomic=False) or 0

    def stream(self, cls: type[Aggregate], key: object) -> str:
        """The name under which its events are kept."""
        return self._find(cls).stream_named(key)

    aload, aversion = twin(load), twin(version)

    def _find(self, cls: type[Aggregate]) -> Registered:
        if found := self.registered.get(cls):
            return found
        name = getattr(cls, "__name__", cls)
        raise ConfigurationError(f"{name} is not in this app. Add @app.aggregate(key=…) to it.")
