"""Fetching from another system, in a thread of each worker, so that its outage stalls no job."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from threading import Event, Thread

from ensue.errors import DatabaseUnavailable, EnsueError
from ensue.jobs.core import Core
from ensue.jobs.run import Setback
from ensue.worker.event_loop import is_brief
from ensue.worker.report import Report

log = logging.getLogger("ensue")

_PAUSE, _PAUSE_AFTER_FAILURE = 0.25, 2.0


def add_errand(core: Core, name: str, step: Callable[[], object]) -> None:
    """`step` returns whether there may be more to fetch at once. It is reported as a chore."""
    core.errands.append(name)
    core.lifespans.append(partial(_running, core, name, step))


@contextmanager
def _running(core: Core, name: str, step: Callable[[], object]) -> Iterator[None]:
    if core.database.is_throwaway:  # a test must not use up what was meant for the real one
        yield
        return
    errand, stop = _Errand(core, name, step), Event()
    if is_brief.get():  # a drain or a burst takes what is there, and leaves
        while errand.attempt() == 0:
            pass
        yield
        return
    thread = Thread(target=errand.repeat, args=(stop,), name="ensue-errand", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=2)  # it may be waiting for a server that is away


class _Errand:
    def __init__(self, core: Core, name: str, step: Callable[[], object]) -> None:
        self._name, self._step = name, step
        self._report = Report(core.database, soon=True)
        self._error: str | None = None

    def repeat(self, stop: Event) -> None:
        while not stop.wait(self.attempt()):
            pass

    def attempt(self) -> float:
        """Returns how long to pause."""
        before = self._error
        try:
            pause, self._error = 0 if self._step() else _PAUSE, None
        except Exception as error:
            pause, self._error = _PAUSE_AFTER_FAILURE, Setback.of(error).error
            if self._error != before:
                unforeseen = not isinstance(error, EnsueError)
                log.warning("Cannot %s: %s", self._name, error, exc_info=unforeseen)
        self._report.chores[self._name] = self._error
        with suppress(DatabaseUnavailable):
            self._report.send_if_due() if self._error == before else self._report.send()
        return pause
