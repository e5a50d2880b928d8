"""A saga's steps as jobs. Each instance is a serial key, so its steps run one at a time."""

import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from ensue.codec import NewerVersion, decode_message, decode_state, encode_message, encode_state
from ensue.commands.aggregate import stored_name
from ensue.commands.dispatch import Dispatcher
from ensue.commands.purity import pure
from ensue.commands.sending import Route, Sending
from ensue.errors import InvalidPayload
from ensue.events import stored
from ensue.events.stored import StoredEvent
from ensue.events.subscriber import Subscriber, SubscriberOptions
from ensue.jobs import serial
from ensue.jobs.context import current_run, origin
from ensue.jobs.controls import By
from ensue.jobs.core import Core
from ensue.jobs.retry import Permanent, Snooze
from ensue.jobs.run import Run
from ensue.jobs.serial import SAGA
from ensue.messages import Command, Event, resolve
from ensue.sagas import instance as instances
from ensue.sagas import keys
from ensue.sagas.instance import Book, Instance, Signal
from ensue.sagas.recording import Outcome, Recorder
from ensue.sagas.saga import CommandFailed, Saga, Script, Step
from ensue.storage.statements import to_json
from ensue.storage.transaction import Transaction


class SagaHandler(Subscriber):
    kind = "saga"

    def __init__(
        self,
        cls: type[Saga],
        prefix: str,
        key: By,
        options: SubscriberOptions,
        core: Core,
        dispatcher: Dispatcher,
        recorder: Recorder,
    ) -> None:
        self.script, self.key = Script(cls), key
        cls.__ensue_key__ = key
        named: SubscriberOptions = {"name": stored_name(cls, prefix), "serial_by": key, "on": Event}
        super().__init__(self._step, "", options | named)
        self.controls.share_line(SAGA, self.name)
        self._core, self._dispatcher, self._recorder = core, dispatcher, recorder
        self._route = Route(self.name, self.queue, self.priority, self.group)

    @cached_property
    def types(self) -> tuple[type[Event], ...]:
        return tuple(cls for cls in self.script.types if cls is not CommandFailed)

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        Subscriber.load(tx, runs)
        found = instances.fetch(tx, {_saga_key(run) for run in runs if run.serial_key})
        parked = stored.fetch(tx, [i for each in found.values() for i in each.book.parked])
        signalled = [run.serial_key for run in runs if run.serial_key and not run.event_id]
        in_line = Counter(key for _, key, _ in tx.select(serial.MEMBERS, signalled))
        for run in runs:
            saga = found.get(_saga_key(run))
            early = [parked[i] for i in saga.book.parked if i in parked] if saga else []
            run.extra = _Loaded(saga, early, in_line[run.serial_key] > 1)

    def decode(self, run: Run) -> tuple[Any, ...]:
        if run.event_id:
            return super().decode(run)
        try:
            return (_signals.decode(run.payload or ""),)
        except msgspec.DecodeError as error:
            raise InvalidPayload(f"This is no signal of a saga's: {error}.") from None

    def keys(self, arguments: tuple[Any, ...]) -> tuple[str, str | None]:
        if isinstance(signal := arguments[0], Signal):
            return self.controls.keys(lambda by: "")[0], SAGA + signal.saga_key
        return super().keys(arguments)

    @staticmethod
    def outdated(tx: Transaction, runs: Sequence[Run]) -> Collection[Run]:
        """Those whose instance an operator, or a command's death, has changed meanwhile."""
        tx.lock("keys")
        now = instances.versions(tx, [_saga_key(run) for run in runs])
        return [run for run in runs if now.get(_saga_key(run), 0) != run.extra.version]

    def _step(self, stimulus: Event | Signal) -> None:
        run = current_run.get()
        assert run is not None
        loaded: _Loaded = run.extra
        book = loaded.saga.book if loaded.saga else Book()
        outcome = Outcome(_saga_key(run), self.name, run.id)
        label = stimulus.name if isinstance(stimulus, Signal) else stimulus.__ensue__.name
        timer = book.timers.get(stimulus.timer or "") if isinstance(stimulus, Signal) else None
        if isinstance(stimulus, Signal) and stimulus.token != (timer and timer.token):
            return  # a timeout that was cancelled or reset as it fell due
        if book.ended:
            outcome.notes.append(("ignored", f"{label} came after the end", run.event_id))
        elif isinstance(stimulus, Signal) and timer and loaded.others and not stimulus.gave_way:
            outcome.fired, outcome.requeued = stimulus.timer, self._give_way(run, stimulus)
        elif isinstance(stimulus, Signal):
            outcome.fired = stimulus.timer
            key = keys.restore(book.key, book.key_types, self.script.types)
            self._advance(run, outcome, book, self._event_in(stimulus), key)
        elif (key := keys.key_of(stimulus, self.key)) is None:
            return  # it belongs to no instance
        elif book.phase == "waiting" and not self.script.starters.taking(type(stimulus)):
            outcome.notes.append(("parked", f"{label} came before the start", run.event_id))
            outcome.parked = run.event_id
        else:
            self._advance(run, outcome, book, stimulus, key)
        run.effects = [*run.effects, (self._recorder, outcome)]

    def _advance(self, run: Run, outcome: Outcome, book: Book, event: Event, key: object) -> None:
        """Runs the saga's methods: for this event, and after a start for those that came early."""
        script, loaded, starting = self.script, run.extra, book.phase == "waiting"
        state = script.cls() if starting else self._state_of(loaded.saga)
        ids = [run.event_id, *(each.id for each in loaded.parked)]
        events = [event, *(self.event_from(run, each) for each in loaded.parked)]
        step = Step(key, list(book.done_once))
        with pure(self._core.database):
            notes = script.play(state, events, step, starting=starting)
        outcome.notes += [(kind, message, ids[index]) for index, kind, message in notes]
        gone = [event_id for event_id in book.parked if event_id not in ids]
        outcome.notes += [("expired", "An early event has been deleted", each) for each in gone]
        self._prepare(run, outcome, state, step)

    def _prepare(self, run: Run, outcome: Outcome, state: Saga, step: Step) -> None:
        """Encodes all that a step asked for, so that storing it cannot fail."""
        draft = self._dispatcher.draft
        outcome.state = encode_state(state, self._core.max_payload)
        outcome.key, outcome.key_types = keys.flatten(step.key)
        outcome.revision, outcome.done_once = state.__ensue__.version, step.done_once
        outcome.failures_to = self._route if CommandFailed in self.script.types else None
        outcome.commands = [draft(each) for each in step.messages if isinstance(each, Command)]
        outcome.compensations = list(map(draft, step.compensations))
        outcome.timers = {
            name: timer and self._timer(outcome.saga_key, name, *timer)
            for name, timer in step.timers.items()
        }
        outcome.finished, outcome.abort_reason = step.finished, step.abort_reason
        events = [each for each in step.messages if not isinstance(each, Command)]
        run.effects = self._dispatcher.prepare(events) if events else []

    def _timer(self, saga_key: str, name: str, event: Event, delay: float) -> tuple[str, Sending]:
        """It gets its serial key only when due, so it holds up no other step."""
        info, token = event.__ensue__, secrets.token_hex(6)
        data = msgspec.Raw(encode_message(event, self._core.max_payload))
        lineage = " ".join(info.lineage[1:]) or None
        signal = Signal(saga_key, info.name, data, lineage, info.version, name, token)
        parent_id, cause = origin()
        context = cause.after_waiting().encode()
        label = f"{name}, in {delay:g} s"
        return token, Sending(self._route, label, to_json(signal), context, parent_id, delay=delay)

    def _give_way(self, run: Run, signal: Signal) -> Sending:
        """Its job is older than theirs, but the events in line may have come in time."""
        payload = to_json(msgspec.structs.replace(signal, gave_way=True))
        tenant, key = self.keys((signal,))
        return Sending(self._route, signal.name, payload, run.context, run.id, tenant, key)

    def _event_in(self, signal: Signal) -> Event:
        cls = resolve(self.script.types, stored.names_of(signal.name, signal.lineage))
        if cls is None:
            raise Permanent(f"{self.name} no longer handles {signal.name}. Restore its method.")
        revision = stored.revision_for(cls, signal.name, signal.revision)
        return decode_message(cls, bytes(signal.data), revision)

    def _state_of(self, saga: Instance) -> Saga:
        try:
            return decode_state(self.script.cls, saga.state or "{}", saga.book.revision)
        except NewerVersion as error:
            raise Snooze(30, str(error)) from None


class _Loaded(NamedTuple):
    saga: Instance | None
    parked: list[StoredEvent]
    others: bool
    """Whether more steps are in line behind a signal."""

    @property
    def version(self) -> int:
        return self.saga.version if self.saga else 0


def _saga_key(run: Run) -> str:
    return (run.serial_key or "").removeprefix(SAGA)


_signals = msgspec.json.Decoder(Signal)
