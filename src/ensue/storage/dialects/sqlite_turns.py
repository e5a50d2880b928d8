"""Fair turns at SQLite's one write lock, among this process's threads."""

from collections import deque
from threading import Lock

from ensue.errors import DatabaseUnavailable

BUSY_TIMEOUT = 30


class Turns:
    """A lock that goes to whoever has waited longest.

    SQLite's own waiters sleep and try again, so handlers that write back to back would starve the
    worker's heartbeat.
    """

    def __init__(self) -> None:
        self._guard = Lock()
        self._taken = False
        self._waiting: deque[Lock] = deque()

    def take(self) -> None:
        with self._guard:
            if not self._taken:
                self._taken = True
                return
            ticket = Lock()
            ticket.acquire()
            self._waiting.append(ticket)
        try:
            if not ticket.acquire(timeout=BUSY_TIMEOUT):
                raise DatabaseUnavailable(
                    f"SQLite's write lock has been held for over {BUSY_TIMEOUT} s. "
                    "Keep transactions, and transactional=True handlers, short."
                )
        except BaseException:
            self._withdraw(ticket)
            raise

    def _withdraw(self, ticket: Lock) -> None:
        with self._guard:
            if ticket in self._waiting:
                self._waiting.remove(ticket)
                return
        self.end()  # the turn came just as we gave up

    def end(self) -> None:
        with self._guard:
            if self._waiting:
                self._waiting.popleft().release()
            else:
                self._taken = False
