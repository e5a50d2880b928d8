"""The loop at the heart of every worker."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from enum import Enum, auto
from time import perf_counter, sleep

from msgspec import structs

from ensue.errors import DatabaseUnavailable, InvalidState, SchemaMismatch
from ensue.jobs import leases
from ensue.jobs.claim import Claimer, Room
from ensue.jobs.core import Core
from ensue.jobs.run import Run, Setback, Verdict
from ensue.worker.alarm import Alarm
from ensue.worker.attempt import Attempts
from ensue.worker.capture import capturing_logs
from ensue.worker.event_loop import EventLoop, lifespans
from ensue.worker.exchange import Exchange
from ensue.worker.pacing import Pacing
from ensue.worker.presence import Presence
from ensue.worker.settings import Settings
from ensue.worker.slots import Slots

log = logging.getLogger("ensue")

MOST_HUNG = 32
"""A worker that cannot be restarted stops claiming once this many handlers have hung."""

_LONGEST_WAIT_FOR_SLOT = 1.0
_LONGEST_UNSTORED = 0.05
_TIME_TO_UNWIND, _TIME_TO_STORE = 1.0, 4.0
_GIVEN_BACK = Setback(Verdict.RELEASED)


class Until(Enum):
    STOPPED = auto()
    NOTHING_DUE = auto()
    """It waits for other workers' jobs only if those workers seem to have died."""
    NOTHING_IN_FLIGHT = auto()


class Worker:
    """Runs jobs on the thread that calls `run`. `stop` may come from any thread, or a signal."""

    def __init__(
        self,
        core: Core,
        settings: Settings,
        until: Until = Until.STOPPED,
        *,
        supervisor_token: str | None = None,
        loop: asyncio.AbstractEventLoop | None = None,
        on_error: Callable[[BaseException], object] | None = None,
    ) -> None:
        if core.database.ambient:
            raise InvalidState(
                "A worker cannot see this open transaction. Start it after the block."
            )
        self.attempts = 0
        """How many it has finished."""
        self.needs_restart = False
        """A supervised worker stops when a handler hangs, since only exiting ends the thread."""
        self._core, self._settings, self._until = core, settings, until
        self._supervised = supervisor_token is not None
        self._on_error, self._loop = on_error, EventLoop(loop)
        self._alarm, self._pacing = Alarm(core.database), Pacing(settings.concurrency)
        self._presence = Presence(core, settings, supervisor_token or secrets.token_hex(3))
        self._claimer = Claimer(core, settings.queues)
        self._exchange = Exchange(core, self._presence, self._claimer)
        self._outcomes: list[Run] = []
        self._held: Counter[int] = Counter()
        self._claimed = 0
        self._stop_by: float | None = None

    def stop(self, grace: float | None = None) -> None:
        deadline = perf_counter() + (self._settings.grace if grace is None else grace)
        self._stop_by = min(deadline, self._stop_by or deadline)
        self._alarm.ring()

    def run(self, on_start: Callable[[], object] = lambda: None) -> None:
        self._core.database.prepare()
        with ExitStack() as stack:
            stack.enter_context(closing(self._loop))
            stack.enter_context(capturing_logs())
            stack.enter_context(lifespans(self._core, self._loop))
            stack.enter_context(self._alarm.listening())
            attempts = Attempts(self._core, self._on_error)
            self._slots = Slots(self._settings.concurrency, attempts, self._loop, self._alarm.ring)
            stack.enter_context(closing(self._slots))
            self._presence.beat(self._held)
            on_start()
            try:
                self._work()
            except BaseException:
                self.stop(grace=0)
                raise
            finally:
                self._wind_down()

    def _work(self) -> None:
        max_time, max_jobs = self._settings.max_time, self._settings.max_jobs
        deadline = perf_counter() + (1e18 if max_time is None else max_time)
        while self._stop_by is None and perf_counter() < deadline:
            if self._persist(self._cycle):
                self._alarm.hurry()
            elif not self._held and (self._claimed == max_jobs or self._is_done()):
                break
            else:
                self._rest(min(deadline, self._exchange.next_chore))

    def _cycle(self) -> bool:
        """Returns whether there may be more to do at once."""
        slots, rescued = self._slots, False
        if perf_counter() >= self._presence.next_beat:
            rescued = self._presence.beat(self._held)
            self._exchange.share_news(list(slots.running.copy()))
        self._collect()
        stored = bool(self._outcomes)
        runs = self._exchange.trade([run for run in self._outcomes if not run.stored], self._room())
        self._forget_outcomes()
        if runs:
            self._claimed += len(runs)
            self._held.update([run.id for run in runs])
            slots.submit(runs)
        return bool(runs or rescued or self._exchange.did_chores or (stored and not self._held))

    def _collect(self) -> None:
        slots = self._slots
        finished = [slots.finished.popleft() for _ in range(len(slots.finished))]
        self._pacing.learn(finished)
        self.attempts += len(finished)
        if self._supervised and slots.left_behind and self._stop_by is None:
            log.warning("A handler has hung, so this process will be replaced")
            self.needs_restart = True
            self.stop()
        if self.needs_restart:
            self._hold_retries(finished)
        patience = -1 if self._stop_by else _LONGEST_WAIT_FOR_SLOT
        if stalled := slots.take_back(perf_counter() - patience):
            self._pacing.forget([*stalled, *slots.running.copy()])
            self._claimed -= len(stalled)
            for run in stalled:
                run.setback = _GIVEN_BACK
        self._outcomes += finished + stalled

    def _hold_retries(self, finished: list[Run]) -> None:
        """A hung job's retry must not start before this process, and the thread, have ended."""
        hung = {run.id for run in self._slots.left_behind.copy()}
        delay = _TIME_TO_UNWIND + (self._settings.grace if self._slots.running else 0)
        for run in finished:
            if run.id in hung and run.setback and run.setback.verdict is Verdict.FAILED:
                run.setback = structs.replace(run.setback, delay=delay)

    def _forget_outcomes(self) -> None:
        held = self._held
        for run in self._outcomes:
            if not run.late and (count := held.pop(run.id)) > 1:
                held[run.id] = count - 1
        self._outcomes = []

    def _room(self) -> Room | None:
        if self._stop_by or len(self._slots.left_behind) >= MOST_HUNG:
            return None
        most = self._settings.max_jobs
        still_held = len(self._held) - sum(not run.late for run in self._outcomes)
        return self._pacing.room(self._slots, still_held, most and most - self._claimed)

    def _is_done(self) -> bool:
        if self._until is Until.STOPPED or self._presence.next_beat == 0:
            return False
        if len(self._slots.left_behind) >= MOST_HUNG:
            return True
        only_overdue = self._until is Until.NOTHING_DUE
        lanes = self._core.database.run(lambda tx: leases.lanes_in_flight(tx, only_overdue))
        waiting = any(map(self._claimer.lanes.handler_for, lanes))
        return not waiting and self._exchange.next_chore > perf_counter()

    def _rest(self, until: float) -> None:
        pause = min(until, self._presence.next_beat) - perf_counter()
        self._alarm.sleep(min(pause, _LONGEST_UNSTORED) if self._slots.backlog else pause)

    def _persist(self, step: Callable[[], bool]) -> bool:
        """Repeats `step` until the database lets it through, or it is time to give up."""
        began, pause = perf_counter(), 0.05
        while True:
            try:
                result = step()
            except SchemaMismatch:
                raise
            except Exception as error:
                self._presence.lost_contact()
                outage = isinstance(error, DatabaseUnavailable)
                endless = self._until is Until.STOPPED
                if not endless and (not outage or perf_counter() - began > self._settings.lease):
                    raise
                if pause == 0.05:
                    log.warning("%s Trying again.", error, exc_info=not outage)
                sleep(pause)
                pause = min(pause * 2, 1.0)
                if self._stop_by:
                    return False
            else:
                if pause > 0.05:
                    log.info("The database is back")
                return result

    def _wind_down(self) -> None:
        """Stores every outcome, and gives back what has not started or cannot finish in time."""
        self.stop()
        try:
            while self._held or self._slots.finished:
                overdue = perf_counter() - (self._stop_by or 0)
                if overdue > 0:
                    self._slots.interrupt_all(patient=overdue < _TIME_TO_UNWIND)
                if overdue > _TIME_TO_STORE and self._presence.next_beat == 0:
                    break
                self._persist(self._cycle)
                if self._held:
                    self._alarm.sleep(_LONGEST_UNSTORED)
            self._presence.retire()
        except DatabaseUnavailable as error:
            log.warning("%s Other workers will take over what this one held.", error)
