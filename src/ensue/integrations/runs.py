"""Bounded runs in the background of a web server, for hosts that can keep no worker."""

import hashlib
import logging
import os
from contextvars import Context
from functools import partial
from threading import Event, Lock, Thread
from time import perf_counter

import msgspec

from ensue.errors import EnsueError
from ensue.integrations.exiting import before_exit
from ensue.jobs.core import Core
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, microseconds
from ensue.worker.loop import Until, Worker
from ensue.worker.settings import Settings, WorkerOptions

log = logging.getLogger("ensue")

DEFAULTS: WorkerOptions = {
    "max_time": 30,
    "max_memory": "90%",
    "concurrency": 4,
    # So that one run is long enough to rescue its predecessor's jobs.
    "lease": 20,
    # A thread cannot be stopped, so a job that was given back would run twice at once.
    "grace": 86_400,
}

_GRACE_AT_EXIT, _TIME_TO_STORE = 2.0, 3.0
_SINCE_LAST = "SELECT {now} - value FROM ensue_meta WHERE name = :name"


class Runs:
    """One process's part in them. `nudge` never waits and never raises."""

    def __init__(self, core: Core, settings: Settings, every: float) -> None:
        self._core, self._settings, self._every = core, settings, every
        self._busy, self._closed = Lock(), Event()
        self._ask_at = 0.0
        """When it is next worth asking the database for a turn."""
        self._pinged = False
        self._worker: Worker | None = None
        self._pid = os.getpid()
        before_exit(self.close)

    @property
    def _row_name(self) -> str:
        """In ensue_meta. Only processes that would run the same jobs take turns with each other."""
        work = msgspec.json.encode(
            [sorted(self._core.handlers), self._settings.scope], order="sorted"
        )
        return f"web_run:{hashlib.sha256(work).hexdigest()[:16]}"

    @property
    def due(self) -> bool:
        return perf_counter() >= self._ask_at and not self._busy.locked()

    def nudge(self, *, pinged: bool = False) -> None:
        """A ping that comes early waits for its turn, since the next may be a minute away."""
        self._pinged |= pinged
        if (pinged or self.due) and self._busy.acquire(blocking=False):
            try:
                # A context of its own, so that it joins no transaction of the request's.
                Thread(
                    target=Context().run, args=(self._serve,), name="ensue-web", daemon=True
                ).start()
            except RuntimeError as error:  # the host allows no more threads
                self._ask_at = perf_counter() + self._every
                self._busy.release()
                log.warning("Cannot start a run: %s", error)

    def close(self) -> None:
        """Gives running jobs a moment to finish, and gives back the rest."""
        if os.getpid() == self._pid:  # a forked child inherits exit hooks, but no threads
            self._closed.set()
            if worker := self._worker:
                worker.stop(_GRACE_AT_EXIT)
                if self._busy.acquire(timeout=_GRACE_AT_EXIT + _TIME_TO_STORE):
                    self._busy.release()

    def _serve(self) -> None:
        try:
            self._take_turn()
            while self._pinged and not self._closed.wait(self._ask_at - perf_counter()):
                self._take_turn()
        finally:
            self._busy.release()

    def _take_turn(self) -> None:
        database, began = self._core.database, perf_counter()
        if began < self._ask_at:
            return
        self._ask_at = began + self._every
        try:
            if wait := database.run(partial(_claim_turn, self._row_name, self._every)):
                self._ask_at = perf_counter() + wait
                return
            while self._run():  # a new turn at once keeps the other processes out
                database.run(partial(_claim_turn, self._row_name, 0))
        except Exception as error:
            self._pinged = False
            log.warning("A run failed: %s", error, exc_info=not isinstance(error, EnsueError))

    def _run(self) -> bool:
        """Returns whether to go on."""
        self._pinged = False
        self._worker = worker = Worker(self._core, self._settings, Until.NOTHING_DUE, lingers=True)
        if not self._closed.is_set():
            worker.run()
        return worker.attempts > 0 and not (worker.ran_dry or worker.outgrown)


def _claim_turn(name: str, every: float, tx: Transaction) -> float:
    """Records that a run begins, or else returns how long until one may."""
    if wait := _wait_left(every, tx.value(_SINCE_LAST, name=name)):
        return wait
    tx.lock("schema")  # our own row may not exist yet
    since = tx.value(_SINCE_LAST, name=name)
    wait = _wait_left(every, since)
    if since is None:
        tx.execute("INSERT INTO ensue_meta (name, value) VALUES (:name, {now})", name=name)
    elif not wait:
        tx.execute("UPDATE ensue_meta SET value = {now} WHERE name = :name", name=name)
    return wait


def _wait_left(every: float, since: int | None) -> float:
    if since is None or since < 0:  # the first run, or the clock was put back
        return 0
    return max(microseconds(every) - since, 0) / MICROSECONDS
