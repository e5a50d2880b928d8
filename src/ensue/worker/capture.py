"""Copying what handlers say through `logging` into their jobs' logs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

from ensue.jobs.context import JobContext, current_run


class _Capture(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        run = current_run.get()
        if run is not None and record.name != "ensue":
            try:
                JobContext(run).log(self.format(record), record.levelno)
            except Exception:
                self.handleError(record)
        # Being here at all silences the fallback for programs that never configured logging.
        fallback = logging.lastResort
        if fallback and record.levelno >= fallback.level and self._is_alone(record.name):
            fallback.handle(record)

    def _is_alone(self, name: str) -> bool:
        logger: logging.Logger | None = logging.getLogger(name)
        while logger and logger.handlers in ([], [self]):
            logger = logger.parent
        return logger is None


_handler, _guard = _Capture(), Lock()
_workers = 0


@contextmanager
def capturing_logs() -> Iterator[None]:
    global _workers
    with _guard:
        _workers += 1
        logging.root.addHandler(_handler)
    try:
        yield
    finally:
        with _guard:
            _workers -= 1
            if not _workers:
                logging.root.removeHandler(_handler)
