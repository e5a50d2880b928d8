"""Which handler each command has, and turning commands into jobs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from threading import RLock
from typing import Any

import msgspec

from ensue.codec import encode_message
from ensue.commands import sending
from ensue.commands.handler import CommandHandler, Header
from ensue.commands.sending import Route, Sending
from ensue.errors import ConfigurationError, InvalidPayload
from ensue.events.publish import Publisher
from ensue.jobs.context import current_run, origin
from ensue.jobs.controls import key_text
from ensue.jobs.core import Core, Death
from ensue.jobs.effects import Effect
from ensue.jobs.intake import Enqueued
from ensue.jobs.options import check_label
from ensue.jobs.serial import YIELDING
from ensue.messages import Command, Message
from ensue.signatures import UnresolvedAnnotation
from ensue.storage.schema import KEY_LENGTH
from ensue.storage.transaction import Transaction
from ensue.times import Duration, seconds

_TWINS = YIELDING + ":"
"""Begins the serial key under which commands with one idempotency key take turns."""


class Dispatcher:
    """The app's outbox: commands end here, and events go on to the publisher."""

    def __init__(self, core: Core, publisher: Publisher) -> None:
        self._core, self._publisher = core, publisher
        self._handlers: dict[type[Command], CommandHandler] = {}
        self._unresolved: list[Callable[[], Iterable[CommandHandler]]] = []
        self._resolving = RLock()

    def register(self, make_handlers: Callable[[], Iterable[CommandHandler]]) -> None:
        """Now if it can, or else once the annotations' classes are defined."""
        try:
            self._add(make_handlers)
        except UnresolvedAnnotation:
            self._unresolved.append(make_handlers)
            self._core.database.declare(self._resolve)

    def _add(self, make_handlers: Callable[[], Iterable[CommandHandler]]) -> None:
        for handler in list(make_handlers()):
            if other := self._handlers.get(handler.command):
                raise ConfigurationError(
                    f"{handler.command.__name__} is handled by {other.name}, so {handler.name} "
                    "cannot handle it too. For several reactions, publish an event."
                )
            self._core.register(handler)
            self._handlers[handler.command] = handler

    def _resolve(self, tx: object = None) -> None:
        with self._resolving:
            while self._unresolved:
                self._add(self._unresolved[0])
                del self._unresolved[0]

    @property
    def handlers(self) -> Mapping[type[Command], CommandHandler]:
        self._resolve()
        return self._handlers

    def require_handler(self, command: Command) -> CommandHandler:
        self._encode(command)  # so that `execute` refuses what `send` would
        if handler := self.handlers.get(type(command)):
            return handler
        raise ConfigurationError(
            f"{type(command).__name__} has no handler in this app. Register one with @app.command "
            "or in an aggregate; or, if another service has it, use send()."
        )

    def scoped_key(self, command: Command, key: str | None) -> str | None:
        if key is None:
            return None
        return key_text(check_label(key, "idempotency_key", KEY_LENGTH), command.__ensue__.name)

    def send(
        self,
        command: Command,
        tx: object,
        key: str | None,
        expected_version: int | None,
        delay: Duration | None,
        meta: Mapping[str, Any] | None,
    ) -> Enqueued:
        _check_command(command)
        check_expected(self.handlers.get(type(command)), expected_version)
        wait = 0 if delay is None else seconds(delay, "delay=")
        draft = self.draft(command, self.scoped_key(command, key), meta, expected_version, wait)
        return Enqueued(
            self._core.database.run(lambda t: self.store(t, [draft]), tx, atomic=False)[0]
        )

    def draft(
        self,
        command: Command,
        key: str | None = None,
        meta: Mapping[str, Any] | None = None,
        expected_version: int | None = None,
        delay: float = 0,
    ) -> Sending:
        """Checks a command, as a child of the job that is running here."""
        payload, info = self._encode(command), command.__ensue__
        parent_id, cause = origin("send", info.name)
        fields = msgspec.structs.asdict((cause.after_waiting() if delay else cause).with_meta(meta))
        context = Header(
            **fields, revision=info.version, key=key, expected=expected_version
        ).encode()
        route, tenant, serial_key = Route(info.name), "", None
        if handler := self.handlers.get(type(command)):
            route = Route(handler.name, handler.queue, handler.priority, handler.group)
            if handler.controls:
                tenant, serial_key = handler.keys((command,))
            if serial_key and delay:  # it joins its line only when it is due
                tenant, serial_key = "", None
            elif key and not serial_key:
                serial_key = _TWINS + key_text(key, length=KEY_LENGTH - len(_TWINS))
        return Sending(
            route, info.name, payload, context, parent_id, tenant, serial_key, delay=delay
        )

    def store(self, tx: Transaction, sendings: Sequence[Sending]) -> list[int]:
        return sending.store(tx, self._core, sendings)

    def prepare(self, messages: Sequence[Message]) -> list[Effect]:
        commands = [each for each in messages if isinstance(each, Command)]
        drafts = list(map(self.draft, commands, _delivery_keys(commands)))
        events = [each for each in messages if not isinstance(each, Command)]
        return self._publisher.prepare(events) + [(self.store, draft) for draft in drafts]

    def announce(self, tx: Transaction, deaths: Sequence[Death]) -> None:
        self._publisher.announce(tx, deaths)

    def _encode(self, command: Command) -> str:
        _check_command(command)
        return encode_message(command, self._core.max_payload)


def _check_command(command: object) -> None:
    if not isinstance(command, Command):
        given = "a class" if isinstance(command, type) else f"a {type(command).__name__}"
        raise InvalidPayload(f"Only an instance of a Command can be carried out, not {given}.")


def check_expected(handler: CommandHandler | None, version: int | None) -> None:
    if version is None:
        return
    if type(version) is not int or not 0 <= version < 2**62:
        raise ConfigurationError(f"expected_version= is a whole number from 0, not {version!r}.")
    if handler and not handler.has_versions:
        raise ConfigurationError(f"{handler.name} is no aggregate's, so it has no version.")


def _delivery_keys(commands: Sequence[Command]) -> Iterator[str | None]:
    """The same whenever an event is delivered, even if the commands hold a new id or time."""
    run, counts = current_run.get(), Counter[str]()
    for name in (command.__ensue__.name for command in commands):
        counts[name] += 1
        if run and run.event_id:
            yield key_text(f"{run.handler.name}:{run.event_id}:{counts[name]}", name)
        else:
            yield None
