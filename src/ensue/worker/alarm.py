"""Sleeping until there may be work. Polling is the guarantee; wake-ups only shorten the wait."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from threading import Event

from ensue.errors import DatabaseUnavailable
from ensue.storage.database import Database
from ensue.worker.threads import alongside

log = logging.getLogger("ensue")

_SHORTEST_POLL = 0.002


class Alarm:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._rings: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._poll = _SHORTEST_POLL

    def ring(self) -> None:
        if self._rings.empty():
            self._rings.put(None)

    def hurry(self) -> None:
        """Work comes in bursts, and not every job of a burst rings."""
        self._poll = _SHORTEST_POLL

    def sleep(self, at_most: float) -> None:
        pause, self._poll = (
            self._poll,
            min(self._poll * 2, self._database.pool.dialect.longest_poll),
        )
        with suppress(Empty):
            self._rings.get(timeout=max(min(pause, at_most), 0.001))
            self.hurry()

    @contextmanager
    def listening(self) -> Iterator[None]:
        self._database.wakers.append(self.ring)
        try:
            with alongside("ensue-listen", self._listen):
                yield
        finally:
            self._database.wakers.remove(self.ring)

    def _listen(self, stop: Event) -> None:
        pool = self._database.pool
        while not stop.is_set():
            try:
                for _ in pool.watch(stop):
                    self.ring()
                return
            except DatabaseUnavailable as error:
                log.debug("Not listening for new work: %s", error)
                stop.wait(0.5)
