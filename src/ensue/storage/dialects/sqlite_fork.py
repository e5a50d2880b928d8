"""Keeping a forked child's commits when it has inherited an open connection.

SQLite counts its file locks in memory, so the child believes that it holds its parent's and takes
none. When the parent then closes, it finds nobody else there and deletes the log that the child is
still writing. Our idle connections are closed before a fork, but a caller's or a running worker's
cannot be, so the child takes the locks that it is believed to hold.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

# What every open connection holds, as (length, start): https://sqlite.org/walformat.html
_SHARED_LOCKS = {"": (510, 2**30 + 2), "-shm": (1, 128)}

_databases: set[Path] = set()


def guard_forks(database: Path) -> None:
    _databases.add(database.resolve())


if sys.platform != "win32":
    import fcntl

    def _take_inherited_locks() -> None:
        # Through the inherited descriptors: closing one of our own would drop every lock.
        inherited = {}
        for name in os.listdir("/dev/fd") if _databases else ():  # noqa: PTH208
            with suppress(OSError):  # the listing's own is closed by now
                status = os.fstat(int(name))
                inherited[status.st_dev, status.st_ino] = int(name)
        for database in _databases:
            for suffix, span in _SHARED_LOCKS.items():
                with suppress(OSError, KeyError):  # it was not open
                    status = Path(f"{database}{suffix}").stat()
                    descriptor = inherited[status.st_dev, status.st_ino]
                    fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB, *span)

    os.register_at_fork(after_in_child=_take_inherited_locks)
