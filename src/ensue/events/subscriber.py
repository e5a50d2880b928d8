"""A durable handler of events: each delivery is a job of its own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Literal

from ensue.codec import NewerVersion
from ensue.envelope import Envelope
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.events import stored
from ensue.events.stored import StoredEvent
from ensue.jobs.cause import Cause
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.messages import Event
from ensue.signatures import UnresolvedAnnotation, accepted_types, can_take, label, remember_scope
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS


class SubscriberOptions(HandlerOptions, total=False):
    on: Any
    """A class, a union or several classes, in place of the annotation."""
    start: Literal["now", "beginning"]


class Subscriber(Handler):
    kind = "subscriber"

    def __init__(self, fn: Callable[..., Any], prefix: str, options: SubscriberOptions) -> None:
        if isinstance(fn, type):
            raise ConfigurationError(
                f"The class {label(fn)} is no subscriber. Did you mean on={label(fn)}?"
            )
        super().__init__(fn, prefix, options)
        remember_scope(fn)
        self.familiar: Callable[[], Sequence[type[Event]]] = tuple
        self.check_depth: Callable[[StoredEvent], None] = lambda event: None
        self._classes: dict[tuple[str, str | None], type[Event] | None] = {}
        self._on = options.get("on")
        self.start = options.get("start", "now")
        if self.start not in ("now", "beginning"):
            raise ConfigurationError(f'start= is "now" or "beginning", not {self.start!r}.')
        if not can_take(fn, 1):
            raise ConfigurationError(
                f"The subscriber {label(fn)} must take the event as its only required argument. "
                "For the rest, use current_job(), or pass the method of an instance."
            )
        with suppress(UnresolvedAnnotation):  # its class may come later in the module
            accepted_types(fn, Event, self._on)

    @cached_property
    def types(self) -> tuple[type[Event], ...]:
        return accepted_types(self.fn, Event, self._on)

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        events = stored.fetch(tx, list({run.event_id for run in runs if run.event_id}))
        for run in runs:
            run.loaded = events.get(run.event_id or 0)

    def decode(self, run: Run) -> tuple[Any, ...]:
        event: StoredEvent | None = run.loaded
        if event is None:
            raise InvalidPayload(f"The event that job {run.id} was to deliver has been deleted.")
        return (self.event_from(run, event),)

    def begin(self, run: Run) -> tuple[Any, ...]:
        if run.loaded and run.loaded.context:
            self.check_depth(run.loaded)
        return self.decode(run)

    def event_from(self, run: Run, event: StoredEvent) -> Event:
        # Old and new code run together during a deploy, so another worker may do better.
        cls = self._class_of(event)
        if cls is None:
            reason = f"{self.name} does not take {event.name} here. Waiting for a worker that does."
            raise Snooze(_patience(run, event), reason)
        try:
            return event.decode(cls)
        except NewerVersion as error:
            raise Snooze(_patience(run, event), str(error)) from None

    def _class_of(self, event: StoredEvent) -> type[Event] | None:
        kind = event.name, event.lineage
        if (cls := self._classes.get(kind)) is None:
            cls = self._classes[kind] = event.class_among(self.types, self.familiar())
        return cls

    def stored_payload(self, run: Run) -> str | bytes:
        event: StoredEvent | None = run.loaded
        return event.payload if event else ""

    def cause(self, run: Run) -> Cause:
        event: StoredEvent | None = run.loaded
        return Cause.decode(event.context).through(event.id) if event else super().cause(run)

    def envelope(self, run: Run) -> Envelope | None:
        event: StoredEvent | None = run.loaded
        return event.envelope() if event else None


def _patience(run: Run, event: StoredEvent) -> float:
    """The longer no worker has come for an event, the less often its job asks."""
    waited = (run.claim.database_time - event.created_at) / MICROSECONDS
    return min(max(waited / 4, 30), 3600)
