"""A saga instance as stored. The engine's part of it needs none of the saga's code."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from ensue.commands.sending import Route, Sending
from ensue.storage.statements import Select
from ensue.storage.transaction import Row, Transaction

Phase = Literal["waiting", "running", "finished", "compensating", "aborted"]

COLUMNS = "id, saga_key, name, version, payload, book, created_at, updated_at"
_BY_KEY = Select("ensue_sagas", COLUMNS, key="saga_key")


class Timer(msgspec.Struct):
    token: str
    """A timeout counts only while its instance shows the token that it was set with."""
    job_id: int = 0


class Book(msgspec.Struct, omit_defaults=True):
    phase: Phase = "waiting"
    key: Any = None
    key_types: list[str] = []
    revision: int = 1
    reason: str | None = None
    stuck_on: int | None = None
    """The dead job that is holding it up."""
    failures_to: Route | None = None
    """Where to tell it of a command's failure, if it handles those."""
    parked: list[int] = []
    """Events that came before its start."""
    done_once: list[str] = []
    commands: dict[int, str] = {}
    """Their names, by job, until they end."""
    timers: dict[str, Timer] = {}
    compensations: list[Sending] = []
    undoing: tuple[int, str] | None = None
    """The job and name of the compensation that has been sent."""
    given_up: dict[int, str] = {}
    """Compensations that were cancelled, by job."""

    @property
    def ended(self) -> bool:
        return self.phase not in ("waiting", "running")

    @property
    def shortfall(self) -> str | None:
        return f"Not compensated: {', '.join(self.given_up.values())}" if self.given_up else None


class Signal(msgspec.Struct, omit_defaults=True):
    """The payload of a step that delivers no published event: a timeout, or a failure."""

    saga_key: str
    name: str
    data: msgspec.Raw
    lineage: str | None = None
    revision: int = 1
    timer: str | None = None
    token: str | None = None
    gave_way: bool = False


@dataclass(eq=False)
class Instance:
    id: int
    """0 until it is stored."""
    saga_key: str
    name: str
    version: int
    state: str | None
    book: Book
    created_at: int = 0
    updated_at: int = 0

    @classmethod
    def of(cls, row: Row) -> "Instance":
        return cls(*row[:5], _decoder.decode(row[5]), *row[6:])  # type: ignore[call-arg]

    @property
    def status(self) -> str:
        return "stuck" if self.book.stuck_on else self.book.phase


def fetch(tx: Transaction, saga_keys: Collection[str]) -> dict[str, Instance]:
    return {row[1]: Instance.of(row) for row in tx.select(_BY_KEY, list(saga_keys))}


_decoder = msgspec.json.Decoder(Book)
_VERSIONS = Select("ensue_sagas", "saga_key, version", key="saga_key")


def versions(tx: Transaction, saga_keys: Collection[str]) -> dict[str, int]:
    return dict(map(tuple, tx.select(_VERSIONS, list(saga_keys))))
