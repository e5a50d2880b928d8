"""Driver connections, lent one at a time.

SQLAlchemy's pool does the same, but its checkout is a tenth of the cost of an enqueue.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any

from ensue.errors import DatabaseUnavailable

MOST_CONNECTIONS = 16
_PATIENCE = 60


class Link:
    """A connection in autocommit mode."""

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        self.cursor = connection.cursor()
        self.used_at = perf_counter()

    def close(self) -> None:
        for part in (self.cursor, self.connection):
            with suppress(Exception):  # it may have been lost already
                part.close()


class Links:
    def __init__(self, connect: Callable[[], Link]) -> None:
        self._connect = connect
        self._idle: deque[Link] = deque()
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(MOST_CONNECTIONS):
            self._permits.put(None)

    def borrow(self) -> Link:
        try:
            self._permits.get(timeout=_PATIENCE)
        except Empty:
            raise DatabaseUnavailable(
                f"All {MOST_CONNECTIONS} of Ensue's connections have been busy for {_PATIENCE} s. "
                "Look for a transaction that is holding locks."
            ) from None
        try:
            return self._idle.pop()
        except IndexError:
            pass
        try:
            return self._connect()
        except BaseException:
            self._permits.put(None)
            raise

    def give_back(self, link: Link, *, keep: bool) -> None:
        if keep:
            link.used_at = perf_counter()
            self._idle.append(link)
        else:
            link.close()
        self._permits.put(None)

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
