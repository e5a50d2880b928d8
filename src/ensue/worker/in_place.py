"""Draining on the caller's own thread, inside a test's transaction that no worker could see."""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing
from contextvars import copy_context
from time import perf_counter

from ensue.jobs.claim import Claimer, Room
from ensue.jobs.core import Core
from ensue.jobs.run import Run
from ensue.worker.attempt import Attempts
from ensue.worker.capture import capturing_logs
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
    on_error: Callable[[BaseException], object] | None,
) -> int:
    """There are no timeouts, since there is no other thread to keep them."""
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
            if not (runs or outcomes or exchange.has_more_to_do):
                break
            for run in runs:
                run.started = perf_counter()
                perform = to_sync(attempts.aperform) if run.handler.is_async else attempts.perform
                copy_context().run(perform, run)
                run.finish()
            made, outcomes = made + len(runs), runs
        presence.retire()
    return made
