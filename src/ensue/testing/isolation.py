"""The real engine, on a throwaway database with a clock that can be moved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, Unpack, overload

from ensue.app import App, drain_settings
from ensue.jobs.records import Job
from ensue.messages import Event
from ensue.times import Duration, microseconds, seconds
from ensue.worker.settings import WorkerOptions

E = TypeVar("E", bound=Event)


class Isolated:
    def __init__(self, app: App, url: str) -> None:
        self.app = app
        self.url = url
        """For an engine of your own, to pass as `tx=`."""

    def advance(self, duration: Duration) -> None:
        """Moves the database's clock forward, as this process sees it."""
        self.app._database.pool.dialect.advance_clock(microseconds(seconds(duration, "advance()")))

    def drain(self, *, raise_errors: bool = True, **options: Unpack[WorkerOptions]) -> int:
        """Runs all that is due, then raises the first error that a handler raised."""
        errors: list[BaseException] = []
        attempts = self.app._drain(drain_settings(options), errors.append)
        if errors and raise_errors:
            raise errors[0]
        return attempts

    @overload
    def events(self, cls: type[E]) -> list[E]: ...
    @overload
    def events(self) -> list[Event]: ...
    def events(self, cls: Any = None) -> Any:
        """What has been published, oldest first."""
        records = reversed(self.app.events.list(type=cls, limit=None))
        return [record.event for record in records if record.event is not None]

    def jobs(self, handler: Any = None, *, state: str | None = None) -> list[Job]:
        """The jobs of a task, subscriber or stored name, or all of them, oldest first."""
        return self.app.jobs.list(name=handler, state=state, limit=None)[::-1]


@contextmanager
def isolated(app: App, url: str | None = None) -> Iterator[Isolated]:
    """Points `app` at a new SQLite file, or at the database that `url` names, for a while."""
    with TemporaryDirectory(prefix="ensue-", ignore_cleanup_errors=True) as folder:
        url = url or f"sqlite:///{Path(folder, 'ensue.db')}"
        with app._database.redirected(url):
            yield Isolated(app, url)
