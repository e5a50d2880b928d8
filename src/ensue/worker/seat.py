"""One place under a supervisor, kept filled by one child process after another."""

import logging
import math
import multiprocessing
import signal
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from threading import Event
from time import perf_counter, sleep

from ensue.errors import DatabaseUnavailable, EnsueError
from ensue.jobs import leases
from ensue.jobs.core import Core
from ensue.worker.child import STOP_SIGNALS, TIME_PAST_GRACE, Plan, Report, serve
from ensue.worker.loop import NeverFitted, Until
from ensue.worker.presence import runner_name

log = logging.getLogger("ensue")

_SPAWN = multiprocessing.get_context("spawn")
_GLANCE = 0.05
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_TRIES_IN_A_BURST = 3


class Seat:
    """`keep_filled` needs a thread of its own. `stop` comes from another."""

    def __init__(self, core: Core, plan: Plan) -> None:
        self._core, self._plan = core, plan
        self._is_burst = plan.until is not Until.STOPPED
        self._stopping = Event()
        self._stop_by = math.inf
        self.overdue_at = math.inf
        """When its child is killed, if it has been told to stop."""
        self.attempts = 0
        """How many its children have finished, as last heard."""

    def stop(self, grace: float) -> None:
        self._stop_by = min(self._stop_by, perf_counter() + grace)
        self.overdue_at = self._stop_by + TIME_PAST_GRACE
        self._stopping.set()

    def keep_filled(self) -> None:
        if sys.platform != "win32":
            # Children inherit this, so Ctrl-C waits until they have a handler for it.
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        jobs_left, failures = self._plan.settings.max_jobs, 0
        while jobs_left != 0 and not self._stopping.wait(_pause_after(failures)):
            reports = self._run_child(jobs_left)
            if reports[Report.DONE]:
                return
            if reports[Report.NEVER_FITTED]:
                raise NeverFitted("A new worker process is already over --max-memory. Raise it.")
            if jobs_left is not None:
                jobs_left = max(jobs_left - reports[Report.ATTEMPT], 0)
            failed = reports[Report.FAILED] or not reports[Report.READY]
            failures = failures + 1 if failed else 0
            if self._is_burst and failures == _TRIES_IN_A_BURST:
                raise EnsueError(f"A worker failed {failures} times in a row. The cause is above.")

    def _run_child(self, max_jobs: int | None) -> Counter[Report]:
        plan = replace(self._plan, settings=replace(self._plan.settings, max_jobs=max_jobs))
        ours, theirs = _SPAWN.Pipe()
        process = _SPAWN.Process(target=serve, args=(plan, theirs), name="ensue-worker")
        with ours:
            try:
                with theirs:
                    process.start()
            except OSError as error:
                log.error("Cannot start a worker process: %s", error)
                return Counter()
            reports = self._follow(process, ours)
        if process.exitcode:
            log.warning("Worker process %s %s", process.pid, _cause_of_death(process.exitcode))
        self._rescue(runner_name(process.pid or 0, plan.token))
        return reports

    def _follow(self, process: BaseProcess, pipe: Connection) -> Counter[Report]:
        """Relays orders and reports until the child has ended."""
        reports: Counter[Report] = Counter()
        ordered = kill_at = math.inf
        earlier = self.attempts
        while True:
            # Not the pipe's end: whatever a handler forked may hold it open.
            ended = process.exitcode is not None
            if self._stop_by < ordered:
                ordered = self._stop_by
                with suppress(OSError):
                    pipe.send(max(ordered - perf_counter(), 0))
            report = _receive(pipe, 0 if ended else _GLANCE)
            if isinstance(report, int):
                self.attempts = max(self.attempts, earlier + report)
            elif report:
                reports[report] += 1
                if report is Report.READY:
                    log.info("Worker process %s is ready", process.pid)
                elif report is Report.STOPPING:
                    kill_at = perf_counter() + self._plan.settings.grace + TIME_PAST_GRACE
            elif ended:
                return reports
            elif perf_counter() > min(kill_at, self.overdue_at):
                log.warning("Worker process %s has outlasted its grace period", process.pid)
                process.kill()
                process.join()

    def _rescue(self, runner: str) -> None:
        """Comes before the replacement, which in a burst would find nothing due and leave."""
        began, failures = perf_counter(), 0
        while True:
            try:
                rescued = self._core.database.run(
                    lambda tx: leases.rescue_now(tx, self._core, runner)
                )
            except DatabaseUnavailable as error:
                if self._is_burst and perf_counter() - began > self._plan.settings.lease:
                    raise
                if not failures:
                    log.warning("%s Waiting for it.", error)
                failures += 1
                if self._stopping.wait(min(_pause_after(failures), 1)):
                    return  # its lease will run out instead
            except Exception:
                log.exception("Cannot rescue the jobs of %s before its lease ends", runner)
                return
            else:
                if rescued:
                    log.warning("Rescued %d jobs from %s", rescued, runner)
                return


def _receive(pipe: Connection, timeout: float) -> Report | int | None:
    try:
        return pipe.recv() if pipe.poll(timeout) else None
    except (EOFError, OSError):
        sleep(timeout)
        return None


def _pause_after(failures: int) -> float:
    return failures and min(_SHORTEST_PAUSE * 2.0 ** min(failures - 1, 16), _LONGEST_PAUSE)


def _cause_of_death(exit_code: int) -> str:
    if exit_code < 0:
        return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)})"
    return f"exited with code {exit_code}"
