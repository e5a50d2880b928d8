"""What it means for a saga when one of its jobs ends, or is retried. Any worker can do this."""

from collections.abc import Sequence

import msgspec

from ensue.commands.sending import Sending
from ensue.jobs.core import Core
from ensue.jobs.ties import Ties
from ensue.sagas.instance import SAGA, Instance, Signal
from ensue.sagas.ledger import Ledger, ledger
from ensue.sagas.saga import CommandFailed
from ensue.storage.dialects.base import to_json
from ensue.storage.statements import Select
from ensue.storage.transaction import Transaction

_DETAILS = Select("ensue_jobs", "id, error, context")


def watch(core: Core, tx: Transaction, jobs: Sequence[Ties], state: str) -> None:
    """`jobs` are entering `state`: succeeded, dead, cancelled, or ready again."""
    commands = [(job.saga_key, job) for job in jobs if job.saga_key]
    steps = [
        (job.serial_key.removeprefix(SAGA), job)
        for job in jobs
        if job.serial_key and job.serial_key.startswith(SAGA) and "dead" in (state, job.state)
    ]
    if not commands and not steps:
        return
    failed = [job.id for _, job in commands + steps if state == "dead"]
    details = {row[0]: row[1:] for row in tx.select(_DETAILS, failed)}
    with ledger(tx, core, {key for key, _ in commands + steps}) as book:
        for key, job in steps:
            _hold_up(book, book.open(key, job.name), job, state, details.get(job.id, ("",))[0])
        for key, job in commands:
            if saga := book.instances.get(key):
                error, context = details.get(job.id, ("Cancelled", None))
                _command_moved(book, saga, job, state, error or "", context)


def _hold_up(book: Ledger, saga: Instance, job: Ties, state: str, error: str) -> None:
    if state == "dead":
        saga.book.stuck_on = job.id
        book.note(saga, "stuck", error, job.id)
    elif saga.book.stuck_on == job.id:
        saga.book.stuck_on = None
        skipped = state == "cancelled"
        book.note(saga, "skipped" if skipped else "resumed", job.name, job.id)


def _command_moved(
    book: Ledger, saga: Instance, job: Ties, state: str, error: str, context: str | None
) -> None:
    if job.id == saga.book.undoing:
        book.open(saga.saga_key, saga.name)
        _hold_up(book, saga, job, state, error)
        if state in ("succeeded", "cancelled"):
            saga.book.undoing = None
            if state == "succeeded":
                book.note(saga, "compensated", job.name, job.id)
            elif job.state != "dead":
                book.note(saga, "skipped", job.name, job.id)
            book.compensate(saga)
        return
    if state == "ready" or job.id not in saga.book.commands:
        return
    if state == "succeeded" and saga.book.phase != "compensating":
        return  # writing would outdate a step in flight; its next step forgets this job
    book.open(saga.saga_key, saga.name)
    command = saga.book.commands.pop(job.id)
    if state != "succeeded":
        book.note(saga, "failed" if state == "dead" else state, f"{command}: {error}", job.id)
    if saga.book.phase != "running":
        book.compensate(saga)
    elif route := saga.book.failures_to:
        failure = CommandFailed(command=command, job_id=job.id, error=error)
        signal = Signal(saga.saga_key, "CommandFailed", msgspec.Raw(to_json(failure)))
        book.send(saga, Sending(route, signal.name, to_json(signal), context, job.id), None)
    else:
        book.abort(saga, f"{command} failed: {error}")
