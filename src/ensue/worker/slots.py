"""Running claimed jobs, a fixed number at a time, and timing them out.

A slot is a baton. Whoever finishes a job takes the next from the backlog, and passes the baton
between the threads and the event loop only when the next job is of the other sort.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import Context
from queue import SimpleQueue
from threading import Event, Lock, Thread
from time import perf_counter

from msgspec import structs

from ensue.errors import JobCancelled, JobTimeout
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.worker.attempt import Attempts
from ensue.worker.event_loop import EventLoop

LARGEST_BATCH_BYTES = 4 * 2**20

_PATROL_INTERVAL = 0.02
_TIME_TO_UNWIND = 2.0
"""How long a cancelled coroutine has before it is left behind, as a thread is at once."""
_TIME_TO_UNWIND_AT_STOP = 1.0


class Slots:
    def __init__(
        self, count: int, attempts: Attempts, loop: EventLoop, wake: Callable[[], None]
    ) -> None:
        self.free = count
        self.backlog: deque[Run] = deque()
        self.running: dict[Run, None] = {}
        """Whoever pops a run, be it the runner or the watchdog, has its baton."""
        self.finished: deque[Run] = deque()
        self.unstored = 0
        self.left_behind: set[Run] = set()
        """Still executing, though their outcomes have been given and their slots replaced."""
        self.stop_by = math.inf
        """When the patrol ends what still runs. The worker's loop may be stuck behind it."""
        self._withheld: deque[Run] = deque()
        self._attempts, self._loop, self._wake = attempts, loop, wake
        self._guard = Lock()
        self._for_threads: SimpleQueue[Run | None] = SimpleQueue()
        self._idle_threads = 0
        self._threads: list[Thread] = []
        self._busy, self._closed = Event(), Event()

    @contextmanager
    def patrolled(self) -> Iterator[None]:
        """Jobs may be submitted inside this. Only hung handlers' threads outlive it."""
        patrol = Thread(target=self._patrol, name="ensue-timeouts", daemon=True)
        patrol.start()
        try:
            yield
        finally:
            with self._guard:
                self._closed.set()
                self._busy.set()
                for _ in range(self._idle_threads):
                    self._for_threads.put(None)
            patrol.join()
            for thread in () if self.left_behind or self.running else self._threads:
                thread.join()

    def submit(self, runs: list[Run]) -> None:
        with self._guard:
            self.backlog.extend(runs)
            batons = min(self.free, len(runs))
            self.free -= batons
            self._busy.set()
        for _ in range(batons):
            self._pass_on(self._next())

    def take_back(self, claimed_before: float) -> list[Run]:
        """Removes the unstarted jobs that have waited since then."""
        withheld = [self._withheld.popleft() for _ in range(len(self._withheld))]
        return withheld + self._unqueue(claimed_before)

    def _unqueue(self, claimed_before: float) -> list[Run]:
        taken: list[Run] = []
        try:
            while self.backlog[0].claim.local_time < claimed_before:
                taken.append(self.backlog.popleft())
        except IndexError:
            pass
        return taken

    def _next(self) -> Run | None:
        """The baton's next job, or None once it has been put down."""
        while True:
            try:
                return self.backlog.popleft()
            except IndexError:
                with self._guard:
                    if not self.backlog:
                        self.free += 1
                        break
        self._wake()
        return None

    def _pass_on(self, run: Run | None) -> None:
        if run is None:
            return
        run.started = perf_counter()
        self.running[run] = None
        if run.handler.is_async:
            self._loop.get().call_soon_threadsafe(self._spawn, run)
            return
        with self._guard:
            reused = self._idle_threads > 0
            self._idle_threads -= reused
        if not reused:
            # Not a ThreadPoolExecutor, whose threads would keep the process alive if one hung.
            thread = Thread(target=self._serve, name="ensue-slot", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._for_threads.put(run)

    def _serve(self) -> None:
        try:
            self._run_jobs()
        finally:
            self._attempts.leave_thread()

    def _run_jobs(self) -> None:
        perform = self._attempts.perform
        while run := self._for_threads.get():
            while run and not run.handler.is_async:
                Context().run(perform, run)
                run = self._finish(run)
            self._pass_on(run)
            with self._guard:
                if self._closed.is_set():
                    return
                self._idle_threads += 1

    def _spawn(self, run: Run) -> None:
        asyncio.get_running_loop().create_task(self._aserve(run), context=Context())

    async def _aserve(self, run: Run) -> None:
        # Set only now: a task that is cancelled before its first step would hand in no outcome.
        run.task = asyncio.current_task()
        await self._attempts.aperform(run)
        run.task = None
        following = self._finish(run)
        if following and following.handler.is_async:
            self._spawn(following)
        else:
            self._pass_on(following)

    def _finish(self, run: Run) -> Run | None:
        """Hands in an outcome, and returns the job that this baton has started next."""
        run.finished = now = perf_counter()
        if self.running.pop(run, False) is False:
            if run.setback is None:  # a late success may still count
                run.late = True
                self.finished.append(run)
            self.left_behind.discard(run)
            self._wake()
            return None
        self.finished.append(run)
        if run.weight:
            self._weigh(run)
        if following := self._next():
            following.started = now
            self.running[following] = None
        return following

    def _weigh(self, run: Run) -> None:
        """Gives back the backlog once the outcomes that wait to be stored take too much memory."""
        self.unstored += run.weight
        if self.unstored > 2 * LARGEST_BATCH_BYTES:
            self._withheld.extend(self._unqueue(math.inf))

    def _patrol(self) -> None:
        while self._busy.wait() and not self._closed.wait(_PATROL_INTERVAL):
            now = perf_counter()
            if (overdue := now - self.stop_by) > 0:
                self._withheld.extend(self._unqueue(math.inf))
            for run in self.running.copy():
                if overdue > 0:
                    stopping = Snooze(0, "Its worker was stopping.")
                    self._interrupt(run, stopping, patient=overdue < _TIME_TO_UNWIND_AT_STOP)
                elif run.shared or not run.handler.transactional:  # or it awaits its transaction
                    self._check_time(run, now)
            with self._guard:
                if not (self.running or self.backlog or self._closed.is_set()):
                    self._busy.clear()

    def ask_to_stop(self, run: Run) -> None:
        """A coroutine is cancelled. A thread has to look for itself."""
        run.cancelling = True
        if run.handler.is_async:
            self._interrupt(run, JobCancelled(), patient=True)

    def _check_time(self, run: Run, now: float) -> None:
        timeout = run.handler.timeout
        if timeout and (late := now - run.started - timeout) > 0:
            error = JobTimeout(f"Timed out after {timeout:g} s. Raise timeout= if it needs more.")
            self._interrupt(run, error, patient=late < _TIME_TO_UNWIND)

    def _interrupt(self, run: Run, reason: Exception, *, patient: bool) -> None:
        if run.interruption is None:
            run.interruption = reason
            if task := run.task:
                task.get_loop().call_soon_threadsafe(task.cancel)
        if patient and run.handler.is_async:
            return
        self.left_behind.add(run)
        stand_in = structs.replace(run, finished=perf_counter(), lines=list(run.lines or ()))
        if self.running.pop(run, False) is False:
            self.left_behind.discard(run)
            return
        run.lines_written = len(stand_in.lines or ())
        if run.shared:
            run.shared.interrupt()
        self._attempts.fail(stand_in, run.interruption)
        self.finished.append(stand_in)
        self._pass_on(self._next())
        self._wake()
