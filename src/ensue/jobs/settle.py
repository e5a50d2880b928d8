"""Storing outcomes. Each is fenced by its claim, so a stale one changes nothing."""

import logging
from collections.abc import Sequence
from operator import attrgetter

from ensue.jobs import log, serial, transitions
from ensue.jobs.core import Core
from ensue.jobs.effects import apply_all
from ensue.jobs.lifecycle import JOB_FAILED, JOB_SUCCEEDED
from ensue.jobs.run import Claim, Run, Setback, Verdict
from ensue.jobs.ties import ties_of
from ensue.storage.statements import Move, Select, Update
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, microseconds

_MINE = "claim = :token"
_LOCK = Select("ensue_jobs", "id, state, failures, cancelling", "{for_update}", where=_MINE)
# A failure keeps the claim on the row: a thread that timed out may yet succeed, and that counts
# until another attempt begins.
_COUNT_FAILURE = Update(
    "ensue_jobs",
    "attempts = attempts + 1, failures = failures + 1, crashes = 0, error = given_error",
    given=("error",),
)
_POSTPONE = Update(
    "ensue_jobs",
    "state = 'scheduled', worker_id = 0, crashes = 0, "
    "run_at = {now} + given_delay, wake_at = {now} + given_delay",
    given=("delay",),
)
_PROGRESS = Update(
    "ensue_jobs",
    "progress = given_progress",
    where="claim = given_claim",
    given=("progress", "claim"),
)


def _archive(*given: str) -> Move:
    return transitions.to_history(
        _MINE,
        given,
        state="'succeeded'",
        attempts="attempts + CASE state WHEN 'running' THEN 1 ELSE 0 END",
        error="NULL",
        runner=":runner",
        **{column: f"given_{column}" for column in given},
    )


_SUCCEED = _archive("started_at", "finished_at")
_SUCCEED_WITH_RESULTS = _archive("started_at", "finished_at", "result")


def settle(tx: Transaction, core: Core, runs: Sequence[Run]) -> int:
    """Returns how many of the outcomes were successes that counted."""
    if keys := {run.serial_key for run in runs if run.serial_key}:
        tx.lock("keys")  # before any job or batch row, as admission and repairs do
    by_claim: dict[Claim, list[Run]] = {}
    for run in runs:
        by_claim.setdefault(run.claim, []).append(run)
    counted = sum(_settle_claim(tx, core, claim, alike) for claim, alike in by_claim.items())
    serial.advance(tx, keys)
    return counted


def _settle_claim(tx: Transaction, core: Core, claim: Claim, runs: list[Run]) -> int:
    # A plain success is fenced by the statement that stores it. Any other outcome locks first.
    watched = core.lifecycle.wants(JOB_SUCCEEDED)
    successes: list[Run] = []
    others: list[Run] = []
    for run in runs:
        involved = run.setback or run.effects or run.lines or run.progress or run.batch_id
        (others if involved or watched or run.handler.watched else successes).append(run)
    if others:
        successes += _settle_involved(tx, core, claim, others)
    return _succeed(tx, claim, successes)


def _settle_involved(tx: Transaction, core: Core, claim: Claim, runs: list[Run]) -> list[Run]:
    """Stores all but the history rows of the successes, and returns those."""
    mine = {row[0]: row for row in tx.select(_LOCK, [*{r.id for r in runs}], token=claim.token)}
    runs = [run for run in runs if run.id in mine]
    write_progress(tx, runs)
    succeeded = [run for run in runs if not run.setback]
    setbacks = _Setbacks()
    overtaken = {run.id for run in succeeded}  # a timeout, and the late success that followed it
    for run in runs:
        if run.setback and run.id not in overtaken:
            setbacks.add(run, run.setback, *mine[run.id][1:])
    setbacks.store(tx, core)
    serial.reconsider(tx, {r.serial_key for r in runs if r.serial_key and r.id in setbacks.delays})
    succeeded = _still_current(tx, succeeded)
    log.write(tx, [entry for run in succeeded for entry in _unwritten_lines(run)])
    apply_all(tx, [effect for run in succeeded for effect in run.effects])
    tied = [run.id for run in succeeded if run.batch_id or run.handler.watched]
    transitions.moved(tx, core, ties_of(tx, tied), "succeeded")
    core.lifecycle.fire_after(tx, JOB_SUCCEEDED, [(run.id, run.handler.name) for run in succeeded])
    return succeeded


def _still_current(tx: Transaction, runs: list[Run]) -> list[Run]:
    """Gives back those that were decided on state which has changed since, to run again."""
    outdated: set[Run] = set()
    writers = [run for run in runs if run.effects]
    for kind in {type(run.handler) for run in writers}:
        outdated.update(kind.outdated(tx, [run for run in writers if type(run.handler) is kind]))
    transitions.release(tx, [run.id for run in outdated])
    return [run for run in runs if run not in outdated]


def write_progress(tx: Transaction, runs: Sequence[Run]) -> None:
    moved = [run for run in runs if run.progress != run.progress_written]
    columns = [run.progress for run in moved], [run.claim.token for run in moved]
    tx.change(_PROGRESS, [run.id for run in moved], *columns)


def _succeed(tx: Transaction, claim: Claim, runs: list[Run]) -> int:
    runs.sort(key=attrgetter("id"))  # so that history's pages fill in order
    offset = claim.time_of(0)
    columns: list[list[object]] = [
        [offset + int(run.started * MICROSECONDS) for run in runs],
        [offset + int(run.finished * MICROSECONDS) for run in runs],
    ]
    shape, results = _SUCCEED, list(map(attrgetter("result"), runs))
    if any(results):
        shape = _SUCCEED_WITH_RESULTS
        columns.append(results)
    ids = [run.id for run in runs]
    return tx.change(shape, ids, *columns, token=claim.token, runner=claim.runner)


def _unwritten_lines(run: Run) -> list[log.Entry]:
    return log.of_lines(run, run.lines[run.lines_written :]) if run.lines else []


class _Setbacks:
    """Sorts a batch of setbacks by what is to become of each, then stores each sort at once."""

    def __init__(self) -> None:
        self.errors: dict[int, str] = {}
        self.delays: dict[int, int] = {}
        self.released: list[int] = []
        self.dead: list[int] = []
        self.cancelled: dict[int, str] = {}
        self.retried: list[tuple[int, str, str, bool]] = []
        self.entries: list[log.Entry] = []

    def add(self, run: Run, setback: Setback, state: str, failures: int, cancelling: int) -> None:
        if state != "running":  # stored already, by a commit whose reply was lost
            return
        failed = setback.verdict in (Verdict.FAILED, Verdict.REFUSED)
        wait: float | None = setback.delay
        if run.started:
            started = log.started_by(run.claim.runner)
            self.entries.append(log.of_run(run, "started", started, logging.INFO, run.started))
            self.entries += _unwritten_lines(run)
            kind, level = (
                ("failed", logging.ERROR) if failed else (setback.verdict.value, logging.INFO)
            )
            message = setback.details or setback.error
            self.entries.append(log.of_run(run, kind, message, level, run.finished))
        if failed:
            self.errors[run.id] = setback.error
            retried = setback.verdict is Verdict.FAILED
            wait = run.handler.retry.wait_after(failures + 1) if retried else None
        if cancelling or setback.verdict is Verdict.CANCELLED:
            self.cancelled[run.id] = "Cancelled"
        elif setback.verdict is Verdict.RELEASED:
            self.released.append(run.id)
        elif wait is None:
            self.dead.append(run.id)
        else:
            self.delays[run.id] = microseconds(max(wait, setback.delay))
            if failed:
                self.retried.append((run.id, run.handler.name, setback.error, False))

    def store(self, tx: Transaction, core: Core) -> None:
        log.write(tx, self.entries)
        tx.change(_COUNT_FAILURE, list(self.errors), list(self.errors.values()))
        tx.change(_POSTPONE, list(self.delays), list(self.delays.values()))
        transitions.release(tx, self.released)
        transitions.bury(tx, core, self.dead)
        transitions.cancel(tx, core, self.cancelled)
        core.lifecycle.fire_after(tx, JOB_FAILED, self.retried)
