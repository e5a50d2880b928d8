"""Draining on the caller's own thread, inside a test's transaction that no worker could see."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, closing
from contextvars import copy_context
from time import perf_counter, sleep

from ensue.jobs.claim import Claimer, Room
from ensue.jobs.core import Core
from ensue.jobs.run import Run
from ensue.worker.attempt import Attempts
from ensue.worker.capture import capturing_logs
from ensue.worker.errands import catch_up
from ensue.worker.event_loop import EventLoop, lifespans
from ensue.worker.exchange import Exchange
from ensue.worker.presence import Presence
from ensue.worker.report import Report
from ensue.worker.settings import Settings

_ONE_JOB = Room(free_slots=1, seconds=0, jobs=1, size=0, costs={}, holds_nothing=True)


def drain_in_place(
    core: Core,
    settings: Settings,
    to_sync: Callable[[Callable[[Run], Awaitable[None]]], Callable[[Run], None]],
    shield: Callable[[], AbstractContextManager[object]],
    on_error: Callable[[BaseException], object] | None,
) -> int:
    """Each attempt runs inside `shield`. There are no timeouts: no thread could keep them."""
    presence = Presence(core, settings, secrets.token_hex(3), brief=True)
    claimer, report = Claimer(core, settings.scope, 1), Report(core.database, soon=False)
    exchange, attempts = Exchange(core, presence, claimer, report), Attempts(core, on_error)
    made, outcomes = 0, list[Run]()
    with closing(EventLoop(None)) as loop, lifespans(core, loop, brief=True), capturing_logs():
        presence.beat(())
        while True:
            runs: list[Run] = []
            room = None if made == settings.max_jobs else _ONE_JOB
            exchange.trade([run for run in outcomes if not run.stored], room, runs.extend)
            if not (runs or outcomes or exchange.has_more_to_do or (room and catch_up())):
                # A claim may miss a new lane: it looks for them only so often.
                if not (room and exchange.has_work_in_flight(only_overdue=True)):
                    break
                sleep(0.001)
            for run in runs:
                run.started = perf_counter()
                perform = to_sync(attempts.aperform) if run.handler.is_async else attempts.perform
                with shield():
                    copy_context().run(perform, run)
                run.finish()
            made, outcomes = made + len(runs), runs
        presence.retire()
    return made
