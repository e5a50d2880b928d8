"""A worker's row in the database: its heartbeat, and its watch over the other workers."""

import logging
import os
import socket
from collections.abc import Container
from contextlib import suppress
from threading import Event
from time import perf_counter

from ensue.errors import DatabaseUnavailable
from ensue.jobs import leases
from ensue.jobs.core import Core
from ensue.jobs.run import storable
from ensue.storage.transaction import Transaction
from ensue.worker.settings import Settings

log = logging.getLogger("ensue")

_LONGEST_BEAT = 1.0
_LONGEST_COVER = 300
"""A loop that is stuck for longer is better given up for dead."""


def runner_name(pid: int, token: str) -> str:
    """The token tells apart containers that have the same host name and process id."""
    return f"{storable(socket.gethostname(), 150)}:{pid}:{token}"


class Presence:
    def __init__(self, core: Core, settings: Settings, token: str, *, brief: bool) -> None:
        self._core, self._settings, self._brief = core, settings, brief
        self.name = runner_name(os.getpid(), token)
        self.id = 0
        self.interval = min(settings.lease / 5, _LONGEST_BEAT)
        self.next_beat = self._next_sweep = 0.0
        self._writable_since: float | None = None

    def beat(self, held: Container[int]) -> bool:
        """Returns whether any jobs were rescued."""
        self.id = self._core.database.run(self._renew)
        now = perf_counter()
        # A late beat means that the database was busy, or that this process was paused.
        if self._writable_since is None or now - self.next_beat > 2 * self.interval:
            self._writable_since = now
        self.next_beat = now + self.interval
        return now >= self._next_sweep and self._sweep(held, now - self._writable_since)

    def _sweep(self, held: Container[int], watched: float) -> bool:
        began = perf_counter()

        def sweep(tx: Transaction) -> int:
            leases.reconcile(tx, self.id, held)
            return leases.rescue(tx, self._core, watched, brief=self._brief)

        if rescued := self._core.database.run(sweep):
            log.warning("Rescued %d jobs from workers that fell silent", rescued)
        # Behind an old snapshot, it reads an index entry for every job that has run since.
        self._next_sweep = began + min(30 * (perf_counter() - began), self._settings.lease / 3)
        return bool(rescued)

    def _renew(self, tx: Transaction) -> int:
        if self.id and leases.renew(tx, self.id):
            return self.id
        if self.id:
            log.warning("This worker lost its lease, and others may have repeated its jobs")
        s = self._settings
        return leases.register(tx, self._core, self.name, s.lease, s.concurrency, s.scope)

    def cover(self, stop: Event) -> None:
        """Renews the lease from another thread while the loop is held up, as by a slow hook."""
        while not stop.wait(self.interval):
            if self.interval < perf_counter() - self.next_beat < _LONGEST_COVER and self.next_beat:
                with suppress(DatabaseUnavailable):
                    self._core.database.run(lambda tx: leases.renew(tx, self.id))

    def lost_contact(self) -> None:
        self._writable_since, self.next_beat, self._next_sweep = None, 0, 0

    def retire(self) -> None:
        if self.id:
            self._core.database.run(lambda tx: leases.retire(tx, self.id))
