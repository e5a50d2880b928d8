"""Fair turns at SQLite's one write lock, among this process's threads."""

from bisect import insort
from operator import itemgetter
from threading import Lock, local
from time import perf_counter, sleep

from ensue.errors import DatabaseUnavailable

BUSY_TIMEOUT = 30

_SPELL, _LEAST_SHARE_FREE = 2.0, 0.02
_PAUSE = 0.12
"""Just longer than the most that one of SQLite's waiters sleeps."""
_LONGEST_REST = 0.05


class _Writer(local):
    rested_at = 0.0


class Turns:
    """A lock that goes to whoever has waited longest, counting from when they had rested.

    A thread rests for as long as its last turn took. Otherwise each small write would wait out one
    of a worker's transactions, and keep those too small to be efficient.

    SQLite's own waiters sleep and try again, so handlers that write back to back would starve the
    worker's heartbeat. Other processes can only wait that way, so after a spell in which the lock
    was hardly ever free, it is left free until they have tried again.
    """

    def __init__(self) -> None:
        self._guard = Lock()
        self._taken = False
        self._waiting: list[tuple[float, Lock]] = []
        self._writer = _Writer()
        self._spell_began = self._began = self._ended = perf_counter()
        self._time_free = 0.0

    def take(self) -> None:
        self._queue()
        self._began = now = perf_counter()
        self._time_free += now - self._ended
        if (spell := now - self._spell_began) > _SPELL:
            try:
                if self._time_free < spell * _LEAST_SHARE_FREE:
                    sleep(_PAUSE)
            except BaseException:
                self.end()
                raise
            self._spell_began, self._time_free = perf_counter(), 0

    def _queue(self) -> None:
        with self._guard:
            if not self._taken:
                self._taken = True
                return
            ticket = Lock()
            ticket.acquire()
            place = max(perf_counter(), self._writer.rested_at), ticket
            insort(self._waiting, place, key=itemgetter(0))
        try:
            if not ticket.acquire(timeout=BUSY_TIMEOUT):
                raise DatabaseUnavailable(
                    f"SQLite's write lock has been held for over {BUSY_TIMEOUT} s. "
                    "Keep transactions, and transactional=True handlers, short."
                )
        except BaseException:
            self._withdraw(place)
            raise

    def _withdraw(self, place: tuple[float, Lock]) -> None:
        with self._guard:
            if place in self._waiting:
                self._waiting.remove(place)
                return
        self.end()  # the turn came just as we gave up

    def end(self) -> None:
        self._ended = now = perf_counter()
        self._writer.rested_at = now + min(now - self._began, _LONGEST_REST)
        with self._guard:
            if self._waiting:
                self._waiting.pop(0)[1].release()
            else:
                self._taken = False
