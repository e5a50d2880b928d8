"""Checkpoints that cannot lose a commit, and that keep the write-ahead log small.

Up to SQLite 3.51.2 (but for 3.44.6 and 3.50.7), a checkpoint that races a commit can lose that
commit. So automatic checkpoints are off on every connection that we open or are handed, and ours
run while a second connection holds the write lock. That also lets them outwait overlapping
readers, which automatic ones never do, so every version takes this path.
"""

import logging
import sqlite3
from contextlib import closing
from pathlib import Path
from threading import Event, Lock, Thread
from time import perf_counter, sleep

from ensue.errors import DatabaseUnavailable
from ensue.storage.dialects.sqlite_fork import guard_forks
from ensue.storage.dialects.sqlite_turns import Turns

WAL_LIMIT = 4 * 2**20
"""The log is cut back to this size whenever it restarts, so a larger one is due a checkpoint."""

_MOST_WRITES_PER_LOG = 300
"""As many of the smallest commits as fit. A log that restarts before it must grow is far faster."""
_LOOK_INTERVAL = 0.01
_READER_PATIENCE = 0.25
_SALTS = slice(16, 24)
"""The part of the log's header that changes whenever it restarts."""
# The frame that a long reader holds is stored, or each brief process would wait for it anew.
_GIVE_UP = "INSERT OR REPLACE INTO ensue_meta (name, value) VALUES ('long_reader_frame', ?)"
_WAS_GIVEN_UP = "SELECT 1 FROM ensue_meta WHERE name = 'long_reader_frame' AND value = ?"

log = logging.getLogger("ensue")


class Checkpointer:
    def __init__(self, database: Path, turns: Turns) -> None:
        self._uri = f"{database.as_uri()}?mode=rw"
        self._wal = Path(f"{database.resolve()}-wal")
        self._turns = turns
        self._size_when_run = self._writes = 0
        self._salts_when_run = b""
        self._next_look, self._writes_per_log = 0.0, _MOST_WRITES_PER_LOG
        self._watch: tuple[Thread, Event] | None = None
        self._guard = Lock()
        guard_forks(database)

    def after_write(self) -> None:
        """Call it while holding the turn, with no transaction open."""
        self._writes += 1
        # Asking for the log's size makes Linux write its inode with the next commit.
        if self._writes >= self._writes_per_log or perf_counter() > self._next_look:
            self._run_if_due()
            self._next_look = perf_counter() + _LOOK_INTERVAL

    def _run_if_due(self) -> None:
        size = self._size_if_due()
        if not size and self._writes < self._writes_per_log:
            return
        fitted = self._writes * 2 // 3 if size else self._writes_per_log + 3
        self._writes_per_log, self._writes = min(max(fitted, 100), _MOST_WRITES_PER_LOG), 0
        try:
            self._checkpoint(outwait_readers=size > 2 * WAL_LIMIT)
            if size:
                self._size_when_run, self._salts_when_run = size, self._salts()
        except (sqlite3.Error, OSError) as error:  # the commit stands, and the next one tries again
            log.debug("Checkpoint put off: %s", error)

    def _size_if_due(self) -> int:
        try:
            if (size := self._wal.stat().st_size) <= WAL_LIMIT:
                return 0
            # If a reader pins the log, try again only once it has grown by half.
            return 0 if size <= self._size_when_run * 1.5 and self._is_pinned() else size
        except OSError:  # there is no log, or the process is out of descriptors
            return 0

    def _is_pinned(self) -> bool:
        """Whether the log has not restarted since it was last checkpointed for its size."""
        return self._salts() == self._salts_when_run

    def _salts(self) -> bytes:
        with self._wal.open("rb") as wal:  # SQLite holds no lock on it that closing could drop
            return wal.read(_SALTS.stop)[_SALTS]

    def _checkpoint(self, *, outwait_readers: bool) -> None:
        with closing(self._connect()) as writer, closing(self._connect()) as copier:
            writer.execute("BEGIN IMMEDIATE")
            began, has_readers = perf_counter(), outwait_readers and self._is_pinned()
            while True:
                _, frames, copied = copier.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
                waited = perf_counter() - began
                if copied == frames:
                    break
                if not outwait_readers or writer.execute(_WAS_GIVEN_UP, (copied,)).fetchall():
                    return
                if waited > _READER_PATIENCE:
                    writer.execute(_GIVE_UP, (copied,))
                    writer.commit()
                    return
                has_readers = True
                sleep(0.002)
            if has_readers:
                # The log restarts only when the readers that began before now have ended too.
                sleep(min(2 * waited, _READER_PATIENCE))

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self._uri, uri=True, timeout=1, isolation_level=None)
        connection.execute("PRAGMA wal_autocheckpoint = 0")
        return connection

    def keep_watch(self) -> None:
        """Checkpoints from a thread too, for callers' connections, whose commits we never see."""
        with self._guard:
            if self._watch is None:
                stop = Event()
                thread = Thread(target=self._patrol, args=(stop,), name="ensue-wal", daemon=True)
                thread.start()
                self._watch = thread, stop

    def _patrol(self, stop: Event) -> None:
        while not stop.wait(0.25):
            if self._size_if_due():
                try:
                    self._turns.take()
                except DatabaseUnavailable:
                    continue
                try:
                    self._run_if_due()
                finally:
                    self._turns.end()

    def close(self) -> None:
        with self._guard:
            watch, self._watch = self._watch, None
        if watch:
            watch[1].set()
            watch[0].join(timeout=2)
