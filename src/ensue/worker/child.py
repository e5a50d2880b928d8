"""One supervised process, from the inside."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing.connection import Connection
from threading import Lock, Thread, Timer
from typing import NoReturn

from ensue.errors import EnsueError
from ensue.jobs.core import Core
from ensue.worker.loop import NeverFitted, Until, Worker
from ensue.worker.settings import Settings

log = logging.getLogger("ensue")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
TIME_PAST_GRACE = 10.0

_TIME_TO_EXIT = 3.0
_GLANCE = 0.2


class Report(Enum):
    """What a child tells its supervisor, beside how many attempts it has finished.

    The only thing it is told is a grace period to stop in.
    """

    READY = auto()
    ATTEMPT = auto()
    STOPPING = auto()
    """Though it was not told to: a handler hung, it grew too large, or it was sent a signal."""
    FAILED = auto()
    NEVER_FITTED = auto()
    DONE = auto()


@dataclass(frozen=True)
class Plan:
    load: Callable[[], Core]
    """Imports the app. It is pickled, so it must be a module's function or a partial of one."""
    settings: Settings
    until: Until
    token: str


def serve(plan: Plan, pipe: Connection) -> None:
    _Child(plan, pipe).run()


class _Child:
    def __init__(self, plan: Plan, pipe: Connection) -> None:
        self._plan, self._pipe = plan, pipe
        self._sending = Lock()
        self._worker: Worker | None = None
        self._signalled = False
        self._attempts_reported = 0

    def run(self) -> None:
        # Only the supervisor counts signals, so one sent to the whole group counts once.
        for number in STOP_SIGNALS:
            signal.signal(number, self._on_signal)
        if sys.platform != "win32":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        Thread(target=self._obey, name="ensue-orders", daemon=True).start()
        try:
            self._work()
        except Exception as error:
            log.error("%s", error, exc_info=not isinstance(error, EnsueError))
            self._report(Report.NEVER_FITTED if isinstance(error, NeverFitted) else Report.FAILED)
        _exit_after(_TIME_TO_EXIT)  # exit hooks may run, but the app's threads may not linger

    def _work(self) -> None:
        plan = self._plan
        core = plan.load()
        if plan.settings.max_jobs is not None:
            core.wrappers.insert(0, lambda job: self._counted())
        worker = Worker(core, plan.settings, plan.until, supervisor_token=plan.token)
        self._worker = worker
        worker.run(on_start=lambda: self._report(Report.READY))
        if plan.settings.max_jobs is not None:
            for _ in range(worker.attempts - self._attempts_reported):  # these never decoded
                self._report(Report.ATTEMPT)
        self._report(worker.attempts)
        if worker.needs_restart:
            _exit()
        core.database.close()
        if not (self._signalled or (worker.outgrown and plan.until is Until.STOPPED)):
            self._report(Report.DONE)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        """Reported beforehand, so that the count outlives a crash."""
        self._report(Report.ATTEMPT)
        yield

    def _report(self, report: Report | int) -> None:
        with self._sending, suppress(OSError):  # the supervisor may be gone
            self._attempts_reported += report is Report.ATTEMPT
            self._pipe.send(report)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True
        self._stop(None)

    def _obey(self) -> None:
        announced, finished = False, 0
        with suppress(EOFError, OSError):
            while True:
                if self._pipe.poll(_GLANCE):
                    self._stop(self._pipe.recv())
                elif worker := self._worker:
                    if worker.attempts > finished:
                        self._report(finished := worker.attempts)
                    if not announced and (
                        worker.needs_restart or worker.outgrown or self._signalled
                    ):
                        self._report(Report.STOPPING)
                        announced = True
        _exit_after(self._plan.settings.grace + TIME_PAST_GRACE)
        self._stop(None)
        log.warning("The supervisor is gone, so this worker is stopping")

    def _stop(self, grace: float | None) -> None:
        if self._worker is None:
            os._exit(0)  # still importing, so it holds nothing
        self._worker.stop(grace)


def _exit() -> NoReturn:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(0)


def _exit_after(seconds: float) -> None:
    timer = Timer(seconds, _exit)
    timer.daemon = True
    timer.start()
