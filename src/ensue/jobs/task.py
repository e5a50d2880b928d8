"""A function that can also be run as a job."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from ensue.codec import Arguments, decode_plain, only_stored
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.jobs import batches
from ensue.jobs.batches import Batch, Callback
from ensue.jobs.context import origin
from ensue.jobs.controls import By, pick
from ensue.jobs.core import Core
from ensue.jobs.enqueue import filing_of
from ensue.jobs.handler import Handler
from ensue.jobs.intake import Enqueued, Intake
from ensue.jobs.options import HandlerOptions, JobOptions, refuse_unknown
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.signatures import signature_of
from ensue.storage.transaction import Transaction
from ensue.storage.twins import off_loop
from ensue.times import MICROSECONDS

P = ParamSpec("P")
R = TypeVar("R")

Item = tuple[Any, ...] | Mapping[str, Any]
"""One job's arguments: a tuple by position, or a dict by name."""

_LONGEST_DEPLOY = 3600 * MICROSECONDS


class TaskHandler(Handler):
    kind = "task"

    def __init__(self, fn: Callable[..., Any], prefix: str, options: HandlerOptions) -> None:
        super().__init__(fn, prefix, options)
        self.arguments = Arguments(fn, self.name)
        self.call = self.arguments.call
        self._parameters = list(signature_of(fn).parameters)
        self.check_key_fields(self._parameters, "its signature")

    def decode(self, run: Run) -> tuple[Any, ...]:
        return self.arguments.decode(run.payload or "")

    def begin(self, run: Run) -> tuple[Any, ...]:
        try:
            return self.arguments.decode(run.payload or "")
        except InvalidPayload:
            # Old and new code run together during a deploy, so another worker may do better.
            is_recent = run.claim.database_time - run.created_at < _LONGEST_DEPLOY
            if is_recent and (extra := self._unknown_arguments(run.payload or "")):
                reason = f"{self.name} does not take {extra} here. Waiting for a worker that does."
                raise Snooze(30, reason) from None
            raise

    def _unknown_arguments(self, payload: str) -> str:
        passed = decode_plain(payload)
        names = passed if isinstance(passed, dict) else ()
        return ", ".join(f"{name}=" for name in names if name not in self._parameters)

    def keys(self, arguments: tuple[Any, ...]) -> tuple[str, str | None]:
        named = dict(zip(self._parameters, arguments, strict=False))

        def value_of(by: By) -> object:
            if not callable(by):
                return pick(named, by)
            wanted = _names_taken_by(by)
            if wanted and named.keys() >= set(wanted):
                return by(**{name: named[name] for name in wanted})
            return by(*arguments)

        return self.controls.keys(value_of)

    def describe(self, payload: str) -> dict[str, Any]:
        return only_stored(self.arguments.named(payload), payload)


@functools.cache
def _names_taken_by(fn: Callable[..., Any]) -> list[str]:
    parameters = signature_of(fn).parameters.values()
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


class Enqueuer(Generic[P]):
    """A task, with the options for the jobs that it is about to make."""

    def __init__(self, handler: TaskHandler, core: Callable[[], Core], options: JobOptions) -> None:
        self._handler, self._core, self._options = handler, core, options
        self._intake = Intake(handler, options, handler.arguments.decode)
        self._tx = options.get("tx")

    @property
    def name(self) -> str:
        return self._handler.name

    def using(self, **options: Unpack[JobOptions]) -> Enqueuer[P]:
        refuse_unknown(options, JobOptions, "using()")
        return Enqueuer(self._handler, self._core, self._options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued:
        core = self._core()
        payload = self._handler.arguments.encode(args, kwargs, core.max_payload)
        if self._may_gather(core):
            return Enqueued(core.database.pool.gatherer.add(self._store_gathered, payload))
        return self._enqueue(payload, self._tx)

    def enqueue_many(self, items: Iterable[Item]) -> list[Enqueued]:
        """Stores all of them or none."""
        return self._enqueue_many(items, self._tx)

    def enqueue_batch(self, items: Iterable[Item], *, then: Then | None = None) -> Batch:
        """Like `enqueue_many`, and runs `then` once, when they are all final."""
        return self._enqueue_batch(items, then, self._tx)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued:
        core = self._core()
        payload = self._handler.arguments.encode(args, kwargs, core.max_payload)
        if self._may_gather(core):
            return Enqueued(await core.database.pool.gatherer.aadd(self._store_gathered, payload))
        return await off_loop(functools.partial(self._enqueue, payload), self._tx)

    async def aenqueue_many(self, items: Iterable[Item]) -> list[Enqueued]:
        return await off_loop(functools.partial(self._enqueue_many, items), self._tx)

    async def aenqueue_batch(self, items: Iterable[Item], *, then: Then | None = None) -> Batch:
        return await off_loop(functools.partial(self._enqueue_batch, items, then), self._tx)

    def _may_gather(self, core: Core) -> bool:
        return self._tx is None and core.database.may_gather and self._intake.is_plain(core)

    def _store_gathered(self, payloads: list[str]) -> Sequence[int]:
        core = self._core()
        insert = functools.partial(self._intake.insert, core, payloads, {})
        return core.database.run(insert, atomic=len(payloads) > 1)

    def _enqueue(self, payload: str, tx: object) -> Enqueued:
        core, intake, payloads = self._core(), self._intake, [payload]
        store = functools.partial(intake.store, core, payloads, intake.keys(payloads))
        return core.database.run(store, tx, atomic=intake.debounced)[0]

    def _enqueue_many(self, items: Iterable[Any], tx: object) -> list[Enqueued]:
        core, intake = self._core(), self._intake
        payloads = self._handler.arguments.encode_many(items, core.max_payload)
        store = functools.partial(intake.store, core, payloads, intake.keys(payloads))
        return core.database.run(store, tx)

    def _enqueue_batch(self, items: Iterable[Any], then: Then | None, tx: object) -> Batch:
        core, intake = self._core(), self._intake
        callback = None if then is None else _callback(then, self._options)
        payloads = self._handler.arguments.encode_many(items, core.max_payload)
        keys = intake.keys(payloads)

        def store(tx: Transaction) -> Batch:
            batch = batches.begin(tx, core, self.name, len(payloads), callback)
            intake.store(core, payloads, {**keys, "batch_id": [batch.id] * len(payloads)}, tx)
            return batch

        return core.database.run(store, tx)


Then = Enqueuer[[Batch]]


def _callback(then: Then, batch_options: JobOptions) -> Callback:
    parameters = (
        list(signature_of(then._handler.fn).parameters) if isinstance(then, Enqueuer) else []
    )
    if not parameters:
        raise ConfigurationError(
            f"then= takes a task with a `batch: Batch` parameter, not {then!r}."
        )
    for option in then._options.keys() - {"queue", "priority", "group", "meta"}:
        raise ConfigurationError(f"then= cannot use {option}=. Enqueue such a job from inside it.")
    now = datetime.now(UTC)
    then._handler.arguments.encode((), {parameters[0]: Batch(0, "", 0, 0, 0, 0, now, now)}, 2**20)
    cause = origin()[1].with_meta(batch_options.get("meta")).with_meta(then._options.get("meta"))
    options = {**filing_of(then._handler), **then._options, "meta": cause.meta}
    return Callback(then.name, parameters[0], options)


class Task(Enqueuer[P], Generic[P, R]):
    def __init__(self, handler: TaskHandler, core: Callable[[], Core]) -> None:
        super().__init__(handler, core, {})
        functools.update_wrapper(self, handler.fn, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._handler.fn(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Task {self.name}>"
