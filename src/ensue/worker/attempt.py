"""Calling a handler, and turning what it returns or raises into an outcome."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from time import perf_counter
from typing import Any

from sqlalchemy.exc import DBAPIError

from ensue.codec import encode_result
from ensue.errors import DatabaseUnavailable, InvalidPayload, JobCancelled
from ensue.jobs.context import JobContext, current_run
from ensue.jobs.core import Core
from ensue.jobs.lifecycle import JOB_STARTED
from ensue.jobs.retry import Permanent, Snooze
from ensue.jobs.run import Run, Setback, Verdict
from ensue.jobs.settle import settle
from ensue.messages import Message
from ensue.storage.shared import Shared

log = logging.getLogger("ensue")


class Hopeless(Exception):
    """Wraps an error of ours that no retry could mend."""


class Attempts:
    """Each call needs a context of its own. None raises: the outcome is left on the run."""

    def __init__(self, core: Core, on_error: Callable[[BaseException], object] | None) -> None:
        self._core = core
        self._on_error = on_error
        self._wants = core.lifecycle.wants

    def perform(self, run: Run) -> None:
        current_run.set(run)
        try:
            if run.handler.transactional:
                self._transact(run)
            else:
                self._call(run)
        except BaseException as error:  # sys.exit() in a handler ends only its job
            self.fail(run, error)

    def leave_thread(self) -> None:
        for tidy_up in self._core.thread_endings:
            tidy_up()

    def _call(self, run: Run) -> None:
        arguments = _decode(run)
        if self._core.wrappers or self._wants(JOB_STARTED):
            with self._wrapped(run):
                self._keep(run, run.handler.call(*arguments))
        elif (value := run.handler.call(*arguments)) is not None:
            self._keep(run, value)
        if run.heeded:
            raise JobCancelled

    async def aperform(self, run: Run) -> None:
        current_run.set(run)
        try:
            if run.interruption:  # the loop was blocked for all of its time
                raise run.interruption
            arguments = _decode(run)
            if self._core.wrappers or self._wants(JOB_STARTED):
                with self._wrapped(run):
                    self._keep(run, await run.handler.call(*arguments))
            elif (value := await run.handler.call(*arguments)) is not None:
                self._keep(run, value)
            if run.heeded:
                raise JobCancelled
        except BaseException as error:
            self.fail(run, run.interruption or error)

    def _wrapped(self, run: Run) -> ExitStack:
        self._core.lifecycle.fire(JOB_STARTED, run.id, run.handler.name)
        with ExitStack() as stack:
            for wrapper in self._core.wrappers:
                stack.enter_context(wrapper(JobContext(run)))
            return stack.pop_all()

    def _transact(self, run: Run) -> None:
        try:
            self._call_inside(self._begin(), run)
        except (DBAPIError, DatabaseUnavailable) as error:
            # An outage uses no attempt. A handler that only broke its own connection must.
            if full := self._core.database.pool.full_disk(error):
                raise Snooze(1, str(full)) from None
            if isinstance(error, DBAPIError) and error.connection_invalidated:
                self._begin().close()
            raise

    def _begin(self) -> Shared:
        try:
            return self._core.database.begin()
        except DatabaseUnavailable as error:
            raise Snooze(1, str(error)) from None

    def _call_inside(self, shared: Shared, run: Run) -> None:
        database = self._core.database
        run.started = perf_counter()  # waiting for SQLite's write lock is not the handler's time
        run.shared, counted = shared, False
        try:
            if run.interruption:  # given up as it waited, so nobody would take the lock back
                raise run.interruption
            with database.joining(shared):
                self._call(run)
                shared.flush()
            run.finish()
            shared.dialect.steer_planner(shared)
            counted = bool(settle(shared, self._core, [run]))
        finally:
            database.finish(shared, commit=counted)  # if fenced out, its writes go too
        run.stored = True

    def _keep(self, run: Run, value: Any) -> None:
        if value is None:
            return
        items = value if isinstance(value, list | tuple) else (value,)
        messages = [item for item in items if isinstance(item, Message)]
        try:
            if not messages:
                run.result = encode_result(value, self._core.max_payload)
                run.weight += len(run.result)
            elif len(messages) == len(items):
                run.effects = [*run.effects, *self._core.outbox.prepare(messages)]
                run.weight += sum(len(getattr(item, "payload", "")) for _, item in run.effects)
            else:
                raise InvalidPayload("It mixes events with other values. Return one or the other.")
        except InvalidPayload as error:
            # The handler's work is done, so running it again would only repeat its side effects.
            problem = f"{run.handler.name} ran, but what it returned cannot be stored. {error}"
            raise Hopeless from InvalidPayload(problem)

    def fail(self, run: Run, error: BaseException) -> None:
        run.result, run.effects = None, ()
        if isinstance(error, run.handler.harmless):
            JobContext(run).log(f"Nothing to do: {Setback.of(error).error}")
            return
        if isinstance(error, Snooze):
            message = f"Snoozed for {error.seconds:g} s. {error.reason}".strip()
            run.setback = Setback.note(Verdict.SNOOZED, message, error.seconds)
            return
        if isinstance(error, JobCancelled):
            run.setback = Setback.note(Verdict.CANCELLED, "Stopped before it had finished")
            return
        hopeless = isinstance(error, Hopeless | Permanent)
        if isinstance(error, Hopeless):
            error = error.__cause__ or error
        run.setback = Setback.of(error, Verdict.REFUSED if hopeless else Verdict.FAILED)
        what = f"{run.handler.name} (job {run.id}, attempt {run.attempts + 1})"
        log.warning("%s failed: %s", what, run.setback.error)
        if self._on_error:
            self._on_error(error)


def _decode(run: Run) -> tuple[Any, ...]:
    try:
        return run.handler.begin(run)
    except InvalidPayload as error:
        raise Hopeless from error
