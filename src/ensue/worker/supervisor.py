"""Keeping worker processes alive, and stopping them."""

import logging
import math
import secrets
import signal
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from multiprocessing import resource_tracker
from time import perf_counter

from ensue.errors import ConfigurationError
from ensue.jobs.core import Core
from ensue.worker import threads
from ensue.worker.child import STOP_SIGNALS, Plan
from ensue.worker.loop import NeverFitted, Until
from ensue.worker.seat import Seat
from ensue.worker.settings import Settings

log = logging.getLogger("ensue")

MOST_PROCESSES = 256

_GLANCE = 0.05
_ECHO = 0.1
"""Launchers such as `timeout` pass on a signal that the whole group was also sent."""
_TIME_TO_RESCUE = 5.0


class Supervisor:
    """`load` imports the app in each child. `run` takes over the main thread and its signals."""

    def __init__(
        self, core: Core, load: Callable[[], Core], settings: Settings, until: Until, processes: int
    ) -> None:
        if not 1 <= processes <= MOST_PROCESSES:
            raise ConfigurationError(f"processes is from 1 to {MOST_PROCESSES}, not {processes}.")
        self._core, self._settings = core, settings
        self._signals: list[float] = []
        token = secrets.token_hex(3)
        self._seats = [
            Seat(core, Plan(load, replace(settings, max_time=None, max_jobs=share), until, token))
            for share in _shares(settings.max_jobs, processes)
        ]

    def run(self, on_progress: Callable[[int], object] = lambda attempts: None) -> None:
        self._core.database.prepare()
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: self._signals.append(perf_counter()))
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # starting it would undo a seat's signal mask
        queues = self._settings.scope.queues
        log.info(
            "Serving %s on %s (processes: %d, concurrency: %d)",
            "all queues" if queues is None else ", ".join(sorted(queues)),
            self._core.database.pool.name,
            len(self._seats),
            self._settings.concurrency,
        )
        endings = [threads.start("ensue-seat", seat.keep_filled)[1] for seat in self._seats]
        self._watch(endings, on_progress)
        for ending in endings:
            if ending.done():
                ending.result()
        log.info("Stopped")

    def _watch(self, endings: list[Future[None]], on_progress: Callable[[int], object]) -> None:
        max_time, grace = self._settings.max_time, self._settings.grace
        deadline = perf_counter() + (math.inf if max_time is None else max_time)
        signals, announced = self._signals, False
        while True:
            ended, running = wait(endings, _GLANCE)
            on_progress(sum(seat.attempts for seat in self._seats))
            if not running:
                return
            now = perf_counter()
            hopeless = any(isinstance(ending.exception(), NeverFitted) for ending in ended)
            if signals and not announced and now - signals[0] > _ECHO:
                log.info("Stopping. Jobs have %g s to finish; signal again to stop now.", grace)
                announced = True
            if signals or hopeless or now > deadline:
                insisted = signals and signals[-1] - signals[0] > _ECHO
                for seat in self._seats:
                    seat.stop(0 if insisted else grace)
            if all(now > seat.overdue_at + _TIME_TO_RESCUE for seat in self._seats):
                return  # the children are dead, and the database does not answer


def _shares(total: int | None, parts: int) -> list[int | None]:
    return [None if total is None else (total + part) // parts for part in range(parts)]
