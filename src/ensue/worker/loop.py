"""The loop at the heart of every worker."""

import asyncio
import logging
import math
import secrets
from collections.abc import Callable
from contextlib import ExitStack, closing
from enum import Enum, auto
from time import perf_counter, sleep

from ensue.errors import ConfigurationError, DatabaseUnavailable, InvalidState, SchemaMismatch
from ensue.jobs.claim import Claimer
from ensue.jobs.core import Core
from ensue.jobs.lifecycle import RUN_BEGUN, RUN_ENDED
from ensue.worker import memory
from ensue.worker.alarm import Alarm
from ensue.worker.attempt import Attempts
from ensue.worker.capture import capturing_logs
from ensue.worker.collector import Collector
from ensue.worker.errands import catch_up
from ensue.worker.event_loop import EventLoop, lifespans
from ensue.worker.exchange import Exchange
from ensue.worker.holdings import Holdings
from ensue.worker.news import exchange_news
from ensue.worker.presence import Presence
from ensue.worker.report import Report
from ensue.worker.settings import Settings
from ensue.worker.slots import Slots
from ensue.worker.threads import alongside

log = logging.getLogger("ensue")

MOST_HUNG = 32
"""A worker that cannot be restarted stops claiming once this many handlers have hung."""

_LONGEST_UNSTORED = 0.05
_TIME_TO_EXIT, _TIME_TO_STORE = 1.0, 4.0
_FIRST_PAUSE, _LONG = 0.05, 0.5
_TIME_TO_SETTLE = 60.0
"""A process that outgrows its memory bound this soon, with no job to blame, never fitted it."""


class NeverFitted(ConfigurationError):
    """A fresh process would be over the memory bound too."""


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
        claimer: Claimer | None = None,
        lingers: bool = False,
    ) -> None:
        """One that `lingers` goes on claiming past its time, while a long job keeps it anyway."""
        if core.database.ambient:
            raise InvalidState(
                "A worker cannot see this open transaction. Start it after the block."
            )
        self.needs_restart = False
        """A supervised worker stops when a handler hangs, since only exiting ends the thread."""
        self.outgrown = False
        """Whether it stopped for passing its memory bound."""
        self.ran_dry = False
        """Whether it stopped for having nothing more that it could do."""
        self._core, self._settings, self._until = core, settings, until
        self._supervised = supervisor_token is not None
        self._loop, self._alarm = EventLoop(loop), Alarm(core.database)
        token = supervisor_token or secrets.token_hex(3)
        self._presence = Presence(core, settings, token, brief=until is not Until.STOPPED)
        claimer = claimer or Claimer(core, settings.scope, settings.concurrency)
        self._report = Report(core.database, soon=until is Until.STOPPED)
        self._exchange = Exchange(core, self._presence, claimer, self._report)
        attempts = Attempts(core, on_error)
        self._slots = Slots(settings.concurrency, attempts, self._loop, self._alarm.ring)
        self._holdings = Holdings(settings, self._slots)
        self._collector = Collector()
        self._work_until, self._lingers = math.inf, lingers

    @property
    def attempts(self) -> int:
        """How many it has finished."""
        return self._holdings.attempts

    def stop(self, grace: float | None = None) -> None:
        deadline = perf_counter() + (self._settings.grace if grace is None else grace)
        self._slots.stop_by = min(deadline, self._slots.stop_by)
        self._alarm.ring()

    @property
    def _stopping(self) -> bool:
        return self._slots.stop_by < math.inf or perf_counter() >= self._work_until

    def run(self, on_start: Callable[[], object] = lambda: None) -> None:
        self._core.database.prepare()
        with ExitStack() as stack:
            stack.enter_context(closing(self._loop))
            stack.enter_context(capturing_logs())
            stack.enter_context(closing(self._collector))
            stack.enter_context(
                lifespans(self._core, self._loop, brief=self._until is not Until.STOPPED)
            )
            if excess := self._excess_memory():
                raise _never_fitted(excess)
            settled_at = perf_counter() + _TIME_TO_SETTLE
            if self._until is Until.STOPPED:  # the others leave instead of waiting for new work
                stack.enter_context(self._alarm.listening())
            stack.enter_context(self._slots.patrolled())
            self._presence.beat(self._holdings.ids)
            stack.enter_context(alongside("ensue-lease", self._presence.cover))
            lifecycle, runner = self._core.lifecycle, self._presence.name
            lifecycle.fire(RUN_BEGUN, runner)
            stack.callback(lambda: lifecycle.fire(RUN_ENDED, runner, self.attempts))
            on_start()
            if self._settings.max_time is not None:
                self._work_until = perf_counter() + self._settings.max_time
            try:
                while not self._stopping:
                    self._persist(self._work)
            except BaseException:
                self.stop(grace=0)
                raise
            finally:
                self._wind_down()
        if self.outgrown and not self.attempts and perf_counter() < settled_at:
            raise _never_fitted(self._excess_memory() or "This process passed its max_memory")

    def _work(self) -> None:
        now = perf_counter()
        if self._lingers and any(now - run.started > _LONG for run in self._slots.running.copy()):
            self._work_until = max(self._work_until, now + 3 * _LONG)
        if self._cycle() | (not self._holdings.has_had_enough and catch_up()):
            self._alarm.hurry()
        elif not self._holdings and self._is_done():
            self.ran_dry = not self._holdings.has_had_enough
            self.stop()
        else:
            until = min(self._work_until, self._exchange.next_due, self._presence.next_beat)
            pause = until - perf_counter()
            self._alarm.sleep(min(pause, _LONGEST_UNSTORED) if self._slots.backlog else pause)

    def _cycle(self) -> bool:
        """Returns whether there may be more to do at once."""
        slots, holdings, rescued = self._slots, self._holdings, False
        if perf_counter() >= self._presence.next_beat:
            rescued = self._presence.beat(holdings.ids)
            exchange_news(self._core.database, slots)
        holdings.collect(stopping=self._stopping)
        if self._supervised and slots.left_behind:
            self._retire_for_hanging()
        if not self._stopping and (excess := self._excess_memory()):
            log.warning("%s, so its worker is stopping", excess)
            self.outgrown = True
            self.stop()
        outcomes = holdings.outcomes
        room = None if self._stopping or self._is_clogged() else holdings.room()
        free, before = slots.free, holdings.claimed
        self._exchange.trade([run for run in outcomes if not run.stored], room, holdings.take)
        self._collector.adapt(len(holdings.ids))
        self._report.tallies.count(outcomes)
        holdings.forget_outcomes()
        self._report.send_if_due()
        if taken := holdings.claimed - before:
            self._alarm.hurry()
        # With slots to spare the queue is probably empty, and asking again would delay the start.
        more = taken and taken >= free
        return bool(more or rescued or self._exchange.has_more_to_do or (outcomes and not holdings))

    def _retire_for_hanging(self) -> None:
        if not self._stopping:
            log.warning("A handler has hung, so this process will be replaced")
            self.needs_restart = True
            self.stop()
        # A hung job's retry must not start before this process, and so its thread, has ended.
        grace = self._settings.grace if self._slots.running else 0
        self._holdings.delay_hung_retries(grace + _TIME_TO_EXIT)

    def _excess_memory(self) -> str | None:
        most = self._settings.max_memory
        if most is None or (used := memory.in_use()) <= most:
            return None
        return (
            f"This process uses {memory.describe(used)}, "
            f"more than its max_memory of {memory.describe(most)}"
        )

    def _is_clogged(self) -> bool:
        return len(self._slots.left_behind) >= MOST_HUNG

    def _is_done(self) -> bool:
        if self._holdings.has_had_enough:
            return True
        if self._until is Until.STOPPED:
            return False
        only_overdue = self._until is Until.NOTHING_DUE
        return self._is_clogged() or not self._exchange.has_work_in_flight(only_overdue)

    def _persist(self, step: Callable[[], object]) -> None:
        """Repeats `step` until the database lets it through, or it is time to give up."""
        failing_since, pause = None, _FIRST_PAUSE
        while True:
            try:
                step()
                break
            except SchemaMismatch:
                raise
            except Exception as error:
                self._presence.lost_contact()
                outage = isinstance(error, DatabaseUnavailable)
                first, failing_since = not failing_since, failing_since or perf_counter()
                hopeless = not outage or perf_counter() - failing_since > self._settings.lease
                if hopeless and self._until is not Until.STOPPED:
                    raise
                if first:
                    log.warning("%s Trying again.", error, exc_info=not outage)
            sleep(pause)
            # A longer pause could outlast the lease once the database is back.
            pause = min(pause * 2, self._presence.interval)
            if self._stopping:
                return
        if failing_since:
            log.info("The database is back")

    def _wind_down(self) -> None:
        """Stores every outcome, and gives back what has not started or cannot finish in time."""
        self.stop()
        try:
            last_try = False
            while self._holdings and not last_try:
                last_try = perf_counter() > self._slots.stop_by + _TIME_TO_STORE
                self._persist(self._cycle)
                if self._holdings:
                    self._alarm.sleep(_LONGEST_UNSTORED)
            self._presence.retire()
            self._report.send()
        except DatabaseUnavailable as error:
            log.warning("%s Other workers will take over what this one held.", error)


def _never_fitted(excess: str) -> NeverFitted:
    return NeverFitted(f"{excess}, before running any job. Raise max_memory (--max-memory).")
