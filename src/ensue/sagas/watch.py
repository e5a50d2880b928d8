"""What it means for a saga when one of its jobs ends, or is retried. Any worker can do this."""

from collections.abc import Sequence

import msgspec

from ensue.commands.sending import Sending
from ensue.jobs.core import Core
from ensue.jobs.serial import SAGA
from ensue.jobs.ties import Ties
from ensue.sagas.instance import Instance, Signal
from ensue.sagas.ledger import Ledger, ledger
from ensue.sagas.saga import CommandFailed
from ensue.storage.statements import Select, to_json
from ensue.storage.transaction import Transaction

_DETAILS = Select("ensue_jobs", "id, error, context")
_UNDOING = Select(
    "ensue_sagas",
    "saga_key",
    key="saga_key",
    where="(status NOT IN ('running', 'finished')) IS TRUE",
)


def watch(core: Core, tx: Transaction, jobs: Sequence[Ties], state: str) -> None:
    """`jobs` are entering `state`: succeeded, dead, cancelled, or ready again."""
    commands = [(job.saga_key, job) for job in jobs if job.saga_key]
    steps = [
        (job.serial_key.removeprefix(SAGA), job)
        for job in jobs
        if job.serial_key and job.serial_key.startswith(SAGA) and "dead" in (state, job.state)
    ]
    if commands and not steps and state == "succeeded":  # most tell their saga nothing
        tx.lock("keys")
        ended = {key for (key,) in tx.select(_UNDOING, list({key for key, _ in commands}))}
        commands = [(key, job) for key, job in commands if key in ended]
    if not commands and not steps:
        return
    failed = [job.id for _, job in commands + steps if state == "dead"]
    details = {row[0]: row[1:] for row in tx.select(_DETAILS, failed)}
    with ledger(tx, core, {key for key, _ in commands + steps}) as book:
        for key, job in steps:
            error = details.get(job.id, ("",))[0] or ""
            _step_moved(book, book.open(key, job.name), job, state, error)
        for key, job in commands:
            if saga := book.instances.get(key):
                error, context = details.get(job.id, ("Cancelled", None))
                _command_moved(book, saga, job, state, error or "", context)


def _step_moved(book: Ledger, saga: Instance, job: Ties, state: str, error: str) -> None:
    if not saga.book.ended:
        _hold_up(book, saga, job, state, error)
    elif state == "dead":  # it would have been ignored, so it holds nothing up
        book.note(saga, "failed", error, job.id)
        book.free_key(job)


def _command_moved(
    book: Ledger, saga: Instance, job: Ties, state: str, error: str, context: str | None
) -> None:
    if saga.book.undoing and job.id == saga.book.undoing[0]:
        _compensation_moved(book, saga, job, saga.book.undoing[1], state, error)
    elif job.id in saga.book.given_up:
        _given_up_moved(book, saga, job, state)
    elif state == "ready":
        _command_retried(book, saga, job)
    elif job.id in saga.book.commands:
        _command_ended(book, saga, job, state, error, context)


def _hold_up(book: Ledger, saga: Instance, job: Ties, state: str, error: str) -> None:
    if state == "dead":
        saga.book.stuck_on = job.id
        book.note(saga, "stuck", error, job.id)
    elif saga.book.stuck_on == job.id:
        saga.book.stuck_on = None
        skipped = state == "cancelled"
        book.note(saga, "skipped" if skipped else "resumed", job.name, job.id)


def _compensation_moved(
    book: Ledger, saga: Instance, job: Ties, name: str, state: str, error: str
) -> None:
    book.open(saga.saga_key, saga.name)
    if state in ("dead", "ready"):
        _hold_up(book, saga, job, state, f"{name}: {error}")
        return
    saga.book.undoing = saga.book.stuck_on = None
    if state == "cancelled":
        saga.book.given_up[job.id] = name
    book.note(saga, "compensated" if state == "succeeded" else "given up", name, job.id)
    book.compensate(saga)


def _given_up_moved(book: Ledger, saga: Instance, job: Ties, state: str) -> None:
    if state == "succeeded":
        book.open(saga.saga_key, saga.name)
        book.note(saga, "compensated", saga.book.given_up.pop(job.id), job.id)


def _command_retried(book: Ledger, saga: Instance, job: Ties) -> None:
    if saga.book.phase == "running":
        book.open(saga.saga_key, saga.name).book.commands[job.id] = job.name
        book.note(saga, "retried", job.name, job.id)
    elif saga.book.phase != "finished":
        book.refuse_retry(saga, job.id, job.name)


def _command_ended(
    book: Ledger, saga: Instance, job: Ties, state: str, error: str, context: str | None
) -> None:
    if state == "succeeded" and saga.book.phase != "compensating":
        return  # writing would outdate a step in flight; its next step forgets this job
    book.open(saga.saga_key, saga.name)
    command = saga.book.commands.pop(job.id)
    if state != "succeeded":
        kind, message = ("failed", f"{command}: {error}") if state == "dead" else (state, command)
        book.note(saga, kind, message, job.id)
    if state == "dead" and saga.book.phase != "finished":
        book.free_key(job)
    if saga.book.phase != "running":
        book.compensate(saga)
    elif route := saga.book.failures_to:
        failure = CommandFailed(command=command, job_id=job.id, error=error)
        signal = Signal(saga.saga_key, "CommandFailed", msgspec.Raw(to_json(failure)))
        book.send(saga, Sending(route, signal.name, to_json(signal), context, job.id), None)
    else:
        book.abort(saga, f"{command} failed: {error}")
