"""A worker's dealings with the job table: one transaction stores outcomes and claims more."""

import logging
import math
import random
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter

from msgspec import structs

from ensue.errors import DatabaseUnavailable, InvalidPayload
from ensue.jobs import leases, queues
from ensue.jobs.claim import Claimer, Room
from ensue.jobs.core import Chore, Core
from ensue.jobs.run import Claim, Run, Setback, Verdict
from ensue.jobs.settle import settle
from ensue.storage.transaction import Contended, Transaction
from ensue.times import MICROSECONDS
from ensue.worker.presence import Presence
from ensue.worker.report import Report

log = logging.getLogger("ensue")

_random = random.SystemRandom()
_PAUSE_AFTER_FAILED_CHORE, _PAUSE_WHEN_CONTENDED = 1.0, 2.0
_WORTH_A_CONNECTION = 200
"""So many are stored beside the chores and the next claim, as a session gets only one core."""


class Exchange:
    def __init__(self, core: Core, presence: Presence, claimer: Claimer, report: Report) -> None:
        self._core, self._presence, self._claimer, self._report = core, presence, claimer, report
        self._database = core.database
        questions = [queues.REVISION, *(chore.due for chore in core.chores)]
        self._look = f"SELECT {{now}}, {', '.join(f'({each})' for each in questions)}"
        self._pauses_revision = 0
        self._one_writer = core.database.pool.dialect.one_writer
        self._clock = 0, 0.0
        self._next_chore = 0.0
        self._did_chores = False
        self._paused_until: dict[str, float] = {}

    def trade(
        self, outcomes: list[Run], room: Room | None, start: Callable[[list[Run]], None]
    ) -> None:
        """Stores the outcomes, and hands new runs to `start`. With no `room`, it only stores."""
        self._did_chores, self._next_chore = False, math.inf
        self._claimer.made_progress = False
        if not room or len(outcomes) < _WORTH_A_CONNECTION:
            start(self._swap(outcomes, room))
        elif self._one_writer:  # the handlers run on one core while SQLite stores on another
            start(self._swap([], room))
            self._store(outcomes)
        else:
            self._side_by_side(outcomes, room, start)

    def _side_by_side(
        self, outcomes: list[Run], room: Room, start: Callable[[list[Run]], None]
    ) -> None:
        run, claimer = self._database.run, self._claimer
        # Working out keys has to wait for the storing, so it comes last.
        room = structs.replace(room, keys_first=False)
        with ThreadPoolExecutor(2, "ensue-store") as beside:
            storing = beside.submit(self._store, outcomes)
            chores = beside.submit(self._do_chores, run(self._due_chores))
            start(run(lambda tx: claimer.claim(tx, self._new_claim(), room)))
            storing.result()
            chores.result()
        if claimer.lanes.unkeyed:
            run(lambda tx: claimer.work_out_keys(tx, self._new_claim()))

    def _do_chores(self, due: list[Chore]) -> None:
        if due:
            self._did_chores = sum(map(self._do, due)) > 0
            self._next_chore = math.inf  # one that is held up is polled for, not spun on

    def _swap(self, outcomes: list[Run], room: Room | None) -> list[Run]:
        due: list[Chore] = []

        def swap(tx: Transaction) -> list[Run]:
            settle(tx, self._core, outcomes)
            return self._claimer.claim(tx, self._new_claim(), room) if room else []

        def look_then_swap(tx: Transaction) -> list[Run] | None:
            due[:] = self._due_chores(tx) if room else ()
            return None if due else swap(tx)

        try:
            runs = self._database.run(look_then_swap)
            if runs is None:
                # Chores go first, since what they make ready may outrank what was ready before.
                self._do_chores(due)
                runs = self._database.run(swap)
        except DatabaseUnavailable:
            raise
        except Exception:
            if not outcomes:
                raise
            self._store(outcomes)
            return []
        return runs

    def _due_chores(self, tx: Transaction) -> list[Chore]:
        now, pauses_revision, *times = tx.rows(self._look)[0]
        answered = perf_counter()  # so times derived from it never run ahead of the database's
        self._clock = now, answered
        if pauses_revision != self._pauses_revision:
            self._claimer.lanes.pass_over(queues.paused(tx))
            self._pauses_revision = pauses_revision
        pairs = list(zip(self._core.chores, times, strict=True))
        self._report.chores |= {c.name: None for c, time in pairs if time is None or time > now}
        pending = [(c, time) for c, time in pairs if time is not None and not self._is_paused(c)]
        earliest = min((time for _, time in pending), default=math.inf)
        self._next_chore = answered + (earliest - now) / MICROSECONDS
        return [chore for chore, time in pending if time <= now]

    @property
    def has_more_to_do(self) -> bool:
        return self._did_chores or self._claimer.made_progress

    @property
    def next_due(self) -> float:
        """When, by `perf_counter`, a chore falls due or a rate allows more."""
        return min(self._next_chore, self._claimer.lanes.next_release or math.inf)

    def _is_paused(self, chore: Chore) -> bool:
        return perf_counter() < self._paused_until.get(chore.name, 0)

    def has_work_in_flight(self, only_overdue: bool) -> bool:
        """Whether a chore is due, or any job that could run here is ready or running."""
        chores = [chore for chore in self._core.chores if not self._is_paused(chore)]

        def look(tx: Transaction) -> bool:
            awaits = partial(self._claimer.awaits, tx, self._new_claim(), not only_overdue)
            return leases.in_flight(tx, awaits, chores, only_overdue)

        return self._database.run(look)

    def _do(self, chore: Chore) -> int:
        try:
            done = self._database.run(chore.run)
        except DatabaseUnavailable:
            raise
        except Exception as error:  # jobs can still run
            self._report.chores[chore.name] = Setback.of(error).error
            log.exception("The %s chore failed", chore.name)
            self._paused_until[chore.name] = perf_counter() + _PAUSE_AFTER_FAILED_CHORE
            return 0
        self._report.chores[chore.name] = None
        return done

    def _new_claim(self) -> Claim:
        then, local_then = self._clock
        now = perf_counter()
        time = then + int((now - local_then) * MICROSECONDS)
        return Claim(_random.getrandbits(62), self._presence.id, self._presence.name, time, now)

    def _store(self, outcomes: list[Run]) -> None:
        """Halves a batch that the database refuses, so that one bad outcome sinks only itself."""
        try:
            self._database.run(lambda tx: settle(tx, self._core, outcomes))
        except DatabaseUnavailable:
            raise
        except Exception as error:
            if len(outcomes) > 1:
                self._store(outcomes[: len(outcomes) // 2])
                self._store(outcomes[len(outcomes) // 2 :])
                return
            problem = InvalidPayload(f"The database refused this job's outcome: {error}")
            setback = Setback.of(problem, Verdict.REFUSED)
            if isinstance(error, Contended):
                setback = Setback.note(Verdict.SNOOZED, str(error), _PAUSE_WHEN_CONTENDED)
            bare = structs.replace(
                outcomes[0], setback=setback, result=None, effects=(), lines=None
            )
            self._database.run(lambda tx: settle(tx, self._core, [bare]))
