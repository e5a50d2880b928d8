"""Fetching from another system, in a thread of each worker, so that its outage stalls no job."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from threading import Event

from ensue.errors import DatabaseUnavailable, EnsueError
from ensue.jobs.core import Core
from ensue.jobs.run import Setback
from ensue.worker.event_loop import is_brief
from ensue.worker.report import Report
from ensue.worker.threads import alongside

log = logging.getLogger("ensue")

_PAUSE, _PAUSE_AFTER_FAILURE = 0.25, 2.0

Step = Callable[[], int | None]
"""Returns how many it fetched, or just whether there may be more to fetch at once."""

_catching_up: ContextVar[tuple["_CatchUp", ...]] = ContextVar("catching_up", default=())


def add_errand(
    core: Core, name: str, step: Step, backlog: Callable[[], float] = lambda: math.inf
) -> None:
    """It is reported as a chore. `backlog` counts what is left, for a drain or a burst."""
    core.errands.append(name)
    core.lifespans.append(partial(_running, core, name, step, backlog))


def catch_up() -> bool:
    """A drain or a burst calls this between its claims. Returns whether it had anything to do."""
    behind = [each for each in _catching_up.get() if each.left > 0]
    for each in behind:
        each.errand.attempt()
    return bool(behind)


@contextmanager
def _running(core: Core, name: str, step: Step, backlog: Callable[[], float]) -> Iterator[None]:
    if core.database.is_throwaway:  # a test must not use up what was meant for the real one
        yield
        return
    if is_brief.get():
        brief = _CatchUp(core, name, step, backlog)
        brief.errand.attempt()  # before any job, which may need its connection
        token = _catching_up.set((*_catching_up.get(), brief))
        try:
            yield
        finally:
            _catching_up.reset(token)
        return
    with alongside("ensue-errand", _Errand(core, name, step).repeat):
        yield


class _CatchUp:
    """Takes what was there at the start. `left` only falls, so it ends however fast more comes."""

    def __init__(self, core: Core, name: str, step: Step, backlog: Callable[[], float]) -> None:
        self.errand, self.left = _Errand(core, name, self._fetch), math.inf
        self._step, self._backlog = step, backlog

    def _fetch(self) -> None:
        left, self.left = self.left, 0  # a failure ends it too
        if fetched := self._step():
            self.left = min(left - fetched, self._backlog())


class _Errand:
    def __init__(self, core: Core, name: str, step: Step) -> None:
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
