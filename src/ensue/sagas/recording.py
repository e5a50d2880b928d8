"""Storing what a batch of steps decided, with their jobs' success."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ensue.commands.sending import Route, Sending
from ensue.jobs.core import Core
from ensue.sagas.instance import Instance, Timer
from ensue.sagas.ledger import Ledger, ledger
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction

MOST_PARKED = 1000

_LIVE = Select("ensue_jobs", "id")


@dataclass
class Outcome:
    saga_key: str
    name: str
    job_id: int
    notes: list[tuple[str, str, int | None]] = field(default_factory=list)
    """Kind, message and event."""
    parked: int | None = None
    fired: str | None = None
    requeued: Sending | None = None
    """The timeout that fired, for the back of the line."""
    # The rest is set only if the saga's methods ran.
    state: str | None = None
    key: Any = None
    key_types: list[str] = field(default_factory=list)
    revision: int = 1
    failures_to: Route | None = None
    done_once: list[str] = field(default_factory=list)
    commands: list[Sending] = field(default_factory=list)
    compensations: list[Sending] = field(default_factory=list)
    timers: dict[str, tuple[str, Sending] | None] = field(default_factory=dict)
    finished: bool = False
    abort_reason: str | None = None


class Recorder:
    def __init__(self, core: Core) -> None:
        self._core = core

    def __call__(self, tx: Transaction, outcomes: list[Outcome]) -> None:
        with ledger(tx, self._core, {outcome.saga_key for outcome in outcomes}) as book:
            sent = [job_id for saga in book.instances.values() for job_id in saga.book.commands]
            live = {job_id for (job_id,) in tx.select(_LIVE, sent)}
            for outcome in outcomes:
                saga = book.open(outcome.saga_key, outcome.name)
                if saga.book.phase == "running":
                    saga.book.commands = {i: n for i, n in saga.book.commands.items() if i in live}
                _record(book, saga, outcome)


def _record(book: Ledger, saga: Instance, outcome: Outcome) -> None:
    if saga.book.stuck_on == outcome.job_id:  # it timed out, and then succeeded after all
        saga.book.stuck_on = None
    for kind, message, event_id in outcome.notes:
        book.note(saga, kind, message, outcome.job_id, event_id)
    if outcome.parked:
        saga.book.parked.append(outcome.parked)
        if len(saga.book.parked) > MOST_PARKED:
            message = f"Only the last {MOST_PARKED:,} early events are kept"
            book.note(saga, "expired", message, event_id=saga.book.parked.pop(0))
    if outcome.fired and outcome.requeued:
        timer = saga.book.timers[outcome.fired]
        book.send(saga, outcome.requeued, None, partial(setattr, timer, "job_id"))
    if outcome.state is not None:
        _keep_state(saga, outcome)
        _act(book, saga, outcome)


def _keep_state(saga: Instance, outcome: Outcome) -> None:
    saga.state, book = outcome.state, saga.book
    book.phase, book.parked, book.key = "running", [], outcome.key
    book.revision, book.failures_to = outcome.revision, outcome.failures_to
    book.done_once, book.key_types = outcome.done_once, outcome.key_types
    book.compensations += outcome.compensations
    book.timers.pop(outcome.fired or "", None)


def _act(book: Ledger, saga: Instance, outcome: Outcome) -> None:
    ends = outcome.finished or outcome.abort_reason is not None
    for name, timer in outcome.timers.items():
        book.cancel_timer(saga, name)
        if timer and not ends:
            saga.book.timers[name] = Timer(timer[0])
            book.send(saga, timer[1], "timeout", partial(setattr, saga.book.timers[name], "job_id"))
    for command in outcome.commands:
        if ends:  # parting words: they are neither cancelled nor waited for
            book.send(saga, command, "sent")
        else:
            book.send_command(saga, command)
    if outcome.abort_reason is not None:
        book.abort(saga, outcome.abort_reason)
    elif outcome.finished:
        book.finish(saga)
