"""Stopping a worker that lives in a web server's process, as that process ends."""

import atexit
import threading
from collections.abc import Callable


def before_exit(stop: Callable[[], None]) -> None:
    """The last jobs may need executors, as every `a…` call does, and those refuse work by the time
    of `atexit`. Python has no public hook that comes earlier.
    """
    try:
        threading._register_atexit(stop)  # type: ignore[attr-defined]
    except RuntimeError:  # the main thread has already ended, and the server is on another
        atexit.register(stop)
