"""A connection that threads can use, and that is made anew after any failure."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from threading import Lock
from typing import TypeVar

from ensue.errors import EnsueError
from ensue.integrations.brokers.adapter import TIMEOUT, Adapter, Settings, adapter_for
from ensue.integrations.brokers.loop import TidyLoop
from ensue.jobs.retry import Snooze

T = TypeVar("T")


class BrokerError(EnsueError):
    """The broker cannot be reached just now, or has refused something."""


class Connection:
    """It has a loop of its own, so that closing it also ends whatever its client left running."""

    def __init__(self, settings: Settings, channel: str) -> None:
        self._settings, self._channel, self._address = settings, channel, settings.address
        self._kind = adapter_for(settings.address)
        self._adapter: Adapter | None = None
        self._loop = TidyLoop()
        self._closing = Lock()
        self._closed = False
        self.failure: str | None = None
        """Once there is one, this connection is of no more use."""

    def call(self, work: Callable[[Adapter], Awaitable[T]], *, sending: bool = False) -> T:
        if self.failure:
            raise BrokerError(self.failure)
        try:
            return self._run(work, TIMEOUT)
        except Exception as error:
            silent = isinstance(error, TimeoutError | CancelledError)
            reason = "it did not answer" if silent else f"{type(error).__name__}: {error}"
            problem = f"The broker at {self._address.host}: {self._address.censor(reason)}"
            if not (sending and isinstance(error, self._kind.refusals)):
                self.failure = self.failure or problem
        raise BrokerError(problem)  # out here, it has no cause that could show a password

    def close(self) -> None:
        with self._closing:
            if not self._closed:
                self._closed, self.failure = True, self.failure or "The connection was closed."
                with suppress(Exception):
                    self._run(lambda adapter: adapter.close(), 1)
                self._loop.end()

    def _run(self, work: Callable[[Adapter], Awaitable[T]], timeout: float) -> T:
        async def run() -> T:
            self._adapter = self._adapter or self._kind(self._settings, self._channel)
            return await work(self._adapter)

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result(timeout)
        finally:
            future.cancel()


class Link:
    """Only an errand connects, so no job waits for a broker that is known to be away."""

    def __init__(self, settings: Settings, channel: str, *, taking: bool) -> None:
        self._settings, self._channel, self._taking = settings, channel, taking
        self._connection: Connection | None = None
        self._connecting, self._counting = Lock(), Lock()
        self._workers = 0

    def connect(self) -> Connection:
        with self._connecting:
            if self._connection and not self._connection.failure:
                return self._connection
            if self._connection:
                self._connection.close()
            fresh = Connection(self._settings, self._channel)
            try:
                fresh.call(lambda adapter: adapter.open(taking=self._taking))
            except BrokerError as error:
                fresh.failure = str(error)
                raise
            finally:
                with self._counting:  # the last worker may have left meanwhile
                    self._connection = fresh if self._workers else None
                if fresh.failure or self._connection is not fresh:
                    fresh.close()
            return fresh

    def check(self) -> None:
        self.connect().call(lambda adapter: adapter.check())

    def send(self, body: bytes, message_id: str, key: str | None) -> None:
        if (connection := self._connection) is None:
            raise Snooze(0.5, "This worker is still connecting to the broker.")
        connection.call(lambda adapter: adapter.send(body, message_id, key), sending=True)

    @contextmanager
    def lifespan(self) -> Iterator[None]:
        """The last worker of a process to leave hangs up, which frees what it had been sent."""
        with self._counting:
            self._workers += 1
        try:
            yield
        finally:
            with self._counting:
                self._workers -= 1
                idle = None if self._workers else self._connection
                if idle:
                    self._connection = None
            if idle:
                idle.close()
