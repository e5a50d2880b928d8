"""A kind of job. The layers above subclass this, so the worker never asks which kind it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

from ensue.envelope import Envelope
from ensue.errors import ConfigurationError
from ensue.jobs.cause import Cause
from ensue.jobs.controls import Controls, pick
from ensue.jobs.options import HandlerOptions, check_filing
from ensue.jobs.retry import Retry
from ensue.jobs.run import Run
from ensue.messages import check_name
from ensue.signatures import handler_name, is_async
from ensue.storage.transaction import Transaction
from ensue.times import seconds


class Handler(ABC):
    kind: str
    watched = False
    """Whether the core's watchers hear of its successes too."""
    harmless: tuple[type[Exception], ...] = ()
    """Errors which mean that there was nothing to do, so that its job succeeds."""

    def __init__(self, fn: Callable[..., Any], prefix: str, options: HandlerOptions) -> None:
        if not callable(fn):
            raise ConfigurationError(
                f"A {self.kind} is a function, not {fn!r}. Did you mean name=?"
            )
        self.fn = fn
        self.call: Callable[..., Any] = fn
        self.is_async = is_async(fn)
        self.name = check_name(options.get("name") or prefix + handler_name(fn))
        aliases = options.get("aliases", ())
        self.aliases = tuple(map(check_name, [aliases] if isinstance(aliases, str) else aliases))
        self.queue, self.priority, self.group = check_filing(options)
        self.retry = options.get("retry", Retry())
        timeout = options.get("timeout", 300)
        self.timeout = None if timeout is None else seconds(timeout, "timeout", positive=True)
        self.transactional = options.get("transactional", False)
        self.controls = Controls(
            self.name, options.get("concurrency"), options.get("rate"), options.get("serial_by")
        )
        if not isinstance(self.retry, Retry):
            raise ConfigurationError(f"retry= takes a Retry(times=…), not {self.retry!r}.")
        if self.transactional and self.is_async:
            raise ConfigurationError(
                f"{self.name} is transactional, so its connection would block the event loop. "
                "Make it a plain def."
            )

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        """Fetches what else these runs need, as they are claimed."""
        return

    @abstractmethod
    def decode(self, run: Run) -> tuple[Any, ...]:
        """The arguments for `call`. Raises InvalidPayload if what was stored no longer fits."""

    def begin(self, run: Run) -> tuple[Any, ...]:
        """Starts an attempt, and returns the arguments for `call`."""
        return self.decode(run)

    @staticmethod
    def outdated(tx: Transaction, runs: Sequence[Run]) -> Collection[Run]:
        """Which of these successes rest on state that has changed since `load`."""
        return ()

    def keys(self, arguments: tuple[Any, ...]) -> tuple[str, str | None]:
        """The tenant and serial key of a job whose one argument is a message."""
        return self.controls.keys(
            lambda by: by(*arguments) if callable(by) else pick(arguments[0], by)
        )

    def check_key_fields(self, fields: Collection[str], owner: str) -> None:
        for field in self.controls.fields.difference(fields):
            raise ConfigurationError(
                f"{self.name} goes by {field!r}, which {owner} does not have. "
                f"It has: {', '.join(fields) or 'no fields'}."
            )

    def stored_payload(self, run: Run) -> str | bytes:
        return run.payload or ""

    def describe(self, payload: str) -> dict[str, Any]:
        """All of a stored payload's values in their own types, if this kind knows them."""
        return {}

    def cause(self, run: Run) -> Cause:
        """What the jobs and events that this run makes inherit."""
        return Cause.decode(run.context)

    def envelope(self, run: Run) -> Envelope | None:
        return None
