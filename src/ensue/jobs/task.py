"""A function that can also be run as a job."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from msgspec import Struct

from ensue.codec import Arguments, decode_plain
from ensue.jobs.core import Core
from ensue.jobs.enqueue import Template
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions, JobOptions, refuse_unknown
from ensue.jobs.run import Run
from ensue.storage.twins import off_loop

P = ParamSpec("P")
R = TypeVar("R")

Item = tuple[Any, ...] | Mapping[str, Any]
"""One job's arguments: a tuple by position, or a dict by name."""

_ROWS_PER_STATEMENT, _BYTES_PER_STATEMENT = 5000, 8 * 2**20


class Enqueued(Struct, frozen=True, gc=False):
    """A job that has been stored. `app.jobs.get(id)` tells what has become of it."""

    id: int


class TaskHandler(Handler):
    kind = "task"

    def __init__(self, fn: Callable[..., Any], prefix: str, options: HandlerOptions) -> None:
        super().__init__(fn, prefix, options)
        self.arguments = Arguments(fn, self.name)
        self.call = self.arguments.call

    def decode(self, run: Run) -> tuple[Any, ...]:
        return self.arguments.decode(run.payload or "")

    def describe(self, payload: str) -> dict[str, Any]:
        passed = decode_plain(payload)
        return {key: value for key, value in self.arguments.named(payload).items() if key in passed}


class Enqueuer(Generic[P]):
    """A task, with the options for the jobs that it is about to make."""

    def __init__(self, handler: TaskHandler, core: Callable[[], Core], options: JobOptions) -> None:
        self._handler, self._core, self._options = handler, core, options
        self._template = Template.of(handler, options)
        self._tx = options.get("tx")

    @property
    def name(self) -> str:
        return self._handler.name

    def using(self, **options: Unpack[JobOptions]) -> Enqueuer[P]:
        refuse_unknown(options, JobOptions, "using()")
        return Enqueuer(self._handler, self._core, self._options | options)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued:
        return self._enqueue(args, kwargs, self._tx)

    def enqueue_many(self, items: Iterable[Item]) -> list[Enqueued]:
        """Stores all of them or none."""
        return self._enqueue_many(items, self._tx)

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Enqueued:
        return await off_loop(functools.partial(self._enqueue, args, kwargs), self._tx)

    async def aenqueue_many(self, items: Iterable[Item]) -> list[Enqueued]:
        return await off_loop(functools.partial(self._enqueue_many, items), self._tx)

    def _enqueue(self, args: tuple[Any, ...], kwargs: dict[str, Any], tx: object) -> Enqueued:
        core, store = self._core(), self._template.store
        payload = self._handler.arguments.encode(args, kwargs, core.max_payload)
        (job_id,) = core.database.run(lambda tx: store(tx, [payload]), tx, atomic=False)
        return Enqueued(job_id)

    def _enqueue_many(self, items: Iterable[Any], tx: object) -> list[Enqueued]:
        core, store = self._core(), self._template.store
        parts = list(split(self._handler.arguments.encode_many(items, core.max_payload)))
        ids = core.database.run(lambda tx: [i for part in parts for i in store(tx, part)], tx)
        return list(map(Enqueued, ids))


class Task(Enqueuer[P], Generic[P, R]):
    def __init__(self, handler: TaskHandler, core: Callable[[], Core]) -> None:
        super().__init__(handler, core, {})
        functools.update_wrapper(self, handler.fn, updated=())

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._handler.fn(*args, **kwargs)
        return result

    def __repr__(self) -> str:
        return f"<Task {self.name}>"


def split(payloads: Sequence[str]) -> Iterable[Sequence[str]]:
    """Parts small enough that no statement needs much memory, here or on the server."""
    largest = max(map(len, payloads), default=1)
    step = max(1, min(_ROWS_PER_STATEMENT, _BYTES_PER_STATEMENT // largest))
    return (payloads[start : start + step] for start in range(0, len(payloads), step))
