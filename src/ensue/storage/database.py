"""The way in to the database: it picks the transaction, and sets things up on first use."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import TypeVar

from sqlalchemy import URL, Engine

from ensue.storage import migrations, urls
from ensue.storage.joined import Ambient, Joined, join
from ensue.storage.pool import Pool
from ensue.storage.shared import Shared
from ensue.storage.transaction import Transaction

T = TypeVar("T")
Work = Callable[[Transaction], T]


class Database:
    def __init__(self, source: str | URL | Engine | None, *, migrate: bool) -> None:
        given = getattr(source, "url", source)  # an engine, sync or async
        self._url = None if given is None else urls.parse(given)  # type: ignore[arg-type]
        self._engine: Engine | None = None
        if isinstance(source, Engine) and source.driver == urls.parse(source.url).get_driver_name():
            self._engine = source
        self._migrate = migrate
        self._pool: Pool | None = None
        self._opening = Lock()
        self._ambient: ContextVar[Ambient | None] = ContextVar("transaction", default=None)
        self._declarations: list[Work[None]] = []
        self._revision, self._prepared_revision = 0, -1
        self._is_redirected = False
        self.closers: list[Callable[[], None]] = []
        self.wakers: list[Callable[[], None]] = []
        """Called when this process has committed new work."""

    @property
    def pool(self) -> Pool:
        if self._pool is None:
            with self._opening:
                url = self._url or urls.parse(urls.default_url())
                self._pool = self._pool or Pool(url, self._engine)
        return self._pool

    @property
    def is_throwaway(self) -> bool:
        """Whether a test has put another database in the real one's place."""
        return self._is_redirected

    @property
    def ambient(self) -> Ambient | None:
        """The transaction that calls made here join by themselves."""
        shared = self._ambient.get()
        return shared if shared is not None and not shared.closed else None

    @property
    def may_gather(self) -> bool:
        """Whether a write made here commits by itself, so that another thread can make it."""
        return not self.ambient

    def run(self, work: Work[T], tx: object = None, *, atomic: bool = True) -> T:
        """Runs `work` in the caller's transaction, else the ambient one, else one of our own.

        On our own, it may run more than once. Reads, and a lone write, need not be `atomic`.
        """
        if tx is not None:
            if ambient := self.ambient:
                ambient.permit()
            joined = join(self.pool, tx)
            if self._prepared_revision != self._revision:
                if joined.blocks_other_connections:
                    for step in self._set_up():  # not remembered: the caller may roll it back
                        step(joined)
                else:
                    joined.wait_for(self.prepare)
            return work(joined)
        if shared := self.ambient:
            with shared.in_use:
                return work(shared)
        if self._prepared_revision != self._revision:
            self.prepare()
        result, finished = self.pool.run(work, atomic=atomic)
        self._committed(finished)
        return result

    def read(self, work: Work[T]) -> T:
        return self.run(work, atomic=False)

    def read_beside(self, tx: Transaction, work: Work[T]) -> T:
        """Reads what is committed. A caller's isolation level could make that lock, or fail."""
        if not isinstance(tx, Joined) or isinstance(tx, Shared) or tx.dialect.one_writer:
            return work(tx)
        return tx.wait_for(lambda: self.pool.run(work, atomic=False)[0])

    def _committed(self, tx: Transaction) -> None:
        if tx.made_work:
            for wake in self.wakers:
                wake()
        for callback in tx.after_commit:
            callback()

    def begin(self) -> Shared:
        """For a job. `finish` ends it."""
        return self._begin()

    def _begin(self) -> Shared:
        self.prepare()
        return Shared(self.pool)

    def finish(self, shared: Shared, *, commit: bool) -> None:
        try:
            if commit:
                shared.commit()
        finally:
            shared.close()
        if commit:
            self._committed(shared)

    @contextmanager
    def joining(self, shared: Ambient) -> Iterator[None]:
        token = self._ambient.set(shared)
        try:
            yield
        finally:
            self._ambient.reset(token)

    @contextmanager
    def borrowing(self, tx: object) -> Iterator[None]:
        """Makes the caller's transaction the ambient one, for code that is not handed `tx`."""
        self.run(lambda _: None, tx)  # for the set-up, which ambient calls take as done
        borrowed = Ambient(self.pool.dialect, join(self.pool, tx).connection)
        try:
            with self.joining(borrowed):
                yield
        finally:
            borrowed.closed = True

    @contextmanager
    def transaction(self) -> Iterator[Ambient]:
        """Begins a transaction to be `joining`, or a savepoint in the ambient one."""
        if outer := self.ambient:
            outer.dialect.adopt(outer.connection, writing=True)
            with outer.savepoint():
                yield outer
            return
        shared, succeeded = self._begin(), False
        try:
            yield shared
            succeeded = True
        finally:
            self.finish(shared, commit=succeeded)

    def declare(self, declaration: Work[None]) -> None:
        """Has `declaration` written, or written again, before the next use of the database."""
        if declaration not in self._declarations:
            self._declarations.append(declaration)
        self._revision += 1

    def prepare(self) -> None:
        if (revision := self._revision) != self._prepared_revision:
            for step in self._set_up():
                self.pool.run(step, atomic=True)
            self._prepared_revision = revision

    def _set_up(self) -> list[Work[object]]:
        schema = migrations.migrate if self._migrate else migrations.require_current
        return [schema, *self._declarations]

    def migrate(self) -> bool:
        changed, _ = self.pool.run(migrations.migrate, atomic=True)
        self.prepare()
        return changed

    @contextmanager
    def redirected(self, url: str) -> Iterator[None]:
        """Uses another database for a while."""
        before = self._pool, self._migrate, self._is_redirected
        self._is_redirected = True
        self._pool, self._migrate, self._prepared_revision = Pool(urls.parse(url), None), True, -1
        try:
            yield
        finally:
            self.pool.gatherer.finish()  # or what is still on its way would reach the real one
            self.close()
            self._pool, self._migrate, self._is_redirected = before

    def close(self) -> None:
        self._prepared_revision = -1
        for close in self.closers:
            close()
        if self._pool is not None:
            self._pool.close()
