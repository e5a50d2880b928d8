"""A command as a job."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from ensue.codec import NewerVersion, decode_message, only_stored
from ensue.commands import receipts
from ensue.commands.refusals import AlreadyDone, Rejected
from ensue.jobs.cause import Cause
from ensue.jobs.handler import Handler
from ensue.jobs.options import HandlerOptions
from ensue.jobs.retry import Snooze
from ensue.jobs.run import Run
from ensue.messages import Command, attributes_of
from ensue.storage.transaction import Transaction


class CommandOptions(HandlerOptions, total=False):
    on: Any
    """A class, a union or several classes, in place of the annotation."""


class Header(Cause, frozen=True, omit_defaults=True):
    """A command job's context: its cause, and what its children do not inherit."""

    revision: int = 1
    key: str | None = None
    expected: int | None = None


class Loaded(msgspec.Struct):
    header: Header
    duplicate: bool = False
    follows_twin: bool = False
    stream: str = ""
    page: Any = None
    version: int = 0


class CommandHandler(Handler):
    """It also answers to its command's names, so a sender need not know it."""

    kind = "command handler"
    watched = True
    has_versions = False
    harmless = (AlreadyDone,)

    def __init__(self, fn: Callable[..., Any], cls: type[Command], options: HandlerOptions) -> None:
        super().__init__(fn, "", options)
        self.command = cls
        self.aliases = tuple(n for n in (*self.aliases, *cls.__ensue__.names) if n != self.name)
        self.check_key_fields(attributes_of(cls), cls.__name__)

    @staticmethod
    def load(tx: Transaction, runs: Sequence[Run]) -> None:
        for run in runs:
            run.loaded = Loaded(_header(run.context))
        used, seen = receipts.used(tx, _keys(runs)), set()
        for run in runs:
            if key := run.loaded.header.key:
                run.loaded.duplicate, run.loaded.follows_twin = key in used, key in seen
                seen.add(key)

    def describe(self, payload: str) -> dict[str, Any]:
        command = decode_message(self.command, payload, self.command.__ensue__.version)
        return only_stored(msgspec.structs.asdict(command), payload)

    def decode(self, run: Run) -> tuple[Any, ...]:
        try:
            return (decode_message(self.command, run.payload or "", run.loaded.header.revision),)
        except NewerVersion as error:
            raise Snooze(30, str(error)) from None

    def begin(self, run: Run) -> tuple[Any, ...]:
        if run.loaded.duplicate:
            raise AlreadyDone("A command with this idempotency key has been carried out.")
        if run.loaded.follows_twin:
            raise Snooze(1, "A command with the same idempotency key is running.")
        if run.loaded.header.expected is not None and not self.has_versions:
            raise Rejected(f"{self.name} is no aggregate's, so it has no version to expect.")
        if key := run.loaded.header.key:
            run.effects = [(receipts.record, (key, run.id))]
        return self.decode(run)

    @staticmethod
    def outdated(tx: Transaction, runs: Sequence[Run]) -> Collection[Run]:
        """Those whose key a twin has used meanwhile. Run again, they will see that."""
        used, late = receipts.used(tx, _keys(runs)), []
        for run in runs:
            if (key := run.loaded.header.key) in used:
                late.append(run)
            elif key:
                used.add(key)
        return late


def _keys(runs: Sequence[Run]) -> list[str]:
    return [run.loaded.header.key for run in runs if run.loaded.header.key]


def _header(context: str | None) -> Header:
    with suppress(msgspec.DecodeError):
        return _decoder.decode(context or "{}")
    return Header()


_decoder = msgspec.json.Decoder(Header)
