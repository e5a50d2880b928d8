"""Giving new jobs their unique, serial, debounce and limit keys as they are stored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from uuid import UUID

from msgspec import Struct

from ensue.errors import ConfigurationError, EnsueError, InvalidPayload
from ensue.jobs import admission, serial, unique
from ensue.jobs.controls import key_text
from ensue.jobs.core import Core
from ensue.jobs.enqueue import Template, filing_of
from ensue.jobs.handler import Handler
from ensue.jobs.lifecycle import JOB_STORED
from ensue.jobs.options import JobOptions
from ensue.jobs.unique import Columns
from ensue.storage.transaction import Transaction

_ROWS_PER_STATEMENT, _BYTES_PER_STATEMENT = 5000, 8 * 2**20


class Enqueued(Struct, frozen=True, gc=False):
    """A job that has been stored. `app.jobs.get(id)` tells what has become of it."""

    id: int
    duplicate: bool = False
    """Nothing was stored, since this job already had the unique key."""


class Intake:
    def __init__(
        self, handler: Handler, options: JobOptions, decode: Callable[[str], tuple[Any, ...]]
    ) -> None:
        self._handler, self._decode = handler, decode
        self._keyed = bool(handler.controls)
        self._template = Template(handler.name, filing_of(handler) | options, keyed=self._keyed)
        given = options.get("unique")
        self._unique_by_payload = given is True
        self._unique = None if isinstance(given, bool) else _key(options, "unique", handler.name)
        self._serial = _key(options, "serial", "")
        debounce = _key(options, "debounce", handler.name)
        self.debounced = debounce is not None
        if debounce is not None:
            if self._serial or given or handler.controls.serial_by:
                raise ConfigurationError(
                    "debounce= cannot be combined with a serial or unique key."
                )
            self._serial = serial.DEBOUNCED + debounce

    def is_plain(self, core: Core) -> bool:
        """Whether a job would be nothing but its payload, whichever thread stored it."""
        has_keys = self._keyed or self._serial or self._unique or self._unique_by_payload
        return not (has_keys or self._template.inherits or core.lifecycle.wants(JOB_STORED))

    def keys(self, payloads: Sequence[str]) -> Columns:
        """Worked out before the transaction, as it may call the user's functions."""
        columns: dict[str, Sequence[Any]] = {}
        if self._keyed and payloads:
            columns["tenant"], serial_keys = zip(*map(self._keys_of, payloads), strict=True)
            if self._handler.controls.serial_by is not None:
                columns["serial_key"] = serial_keys
        if self._serial:
            columns["serial_key"] = [self._serial] * len(payloads)
        if self._unique:
            columns["unique_key"] = [self._unique] * len(payloads)
        elif self._unique_by_payload:
            name = self._handler.name
            columns["unique_key"] = [key_text(self._decode(each), name) for each in payloads]
        return columns

    def _keys_of(self, payload: str) -> tuple[str, str | None]:
        handler = self._handler
        try:
            return handler.keys(self._decode(payload) if handler.controls.need_arguments else ())
        except EnsueError:
            raise
        except Exception as error:
            problem = f"A key of {handler.name} cannot be worked out: {error!r:.200}"
            raise InvalidPayload(problem) from error

    def store(
        self, core: Core, payloads: Sequence[str], columns: Columns, tx: Transaction
    ) -> list[Enqueued]:
        # In a batch every job has to be counted, so its duplicates are cancelled, not left out.
        if "unique_key" in columns and tx.own and "batch_id" not in columns:
            return [
                Enqueued(*holder)
                for part in _parts_of(payloads, columns)
                for holder in unique.store(tx, core, self._template, *part)
            ]
        # Lining them up now saves rewriting every row, but holds the keys' lock until we commit.
        only_serial = "serial_key" in columns and not ("unique_key" in columns or self.debounced)
        if line_up := only_serial and tx.own and 1 < len(payloads) <= _ROWS_PER_STATEMENT:
            columns = {**columns, "waiting": [1] * len(payloads)}
        ids = self.insert(core, payloads, columns, tx)
        if line_up:
            serial.advance(tx, set(columns["serial_key"]))
        elif self.debounced and tx.own:
            tx.lock("keys")
            admission.admit(tx, core, ids)
        return list(map(Enqueued, ids))

    def insert(
        self, core: Core, payloads: Sequence[str], columns: Columns, tx: Transaction
    ) -> Sequence[int]:
        if not columns and len(payloads) == 1:
            return self._template.store(tx, core, payloads)
        ids: list[int] = []
        for part, each in _parts_of(payloads, columns):
            ids += self._template.store(tx, core, part, **each)
        return ids


def _parts_of(payloads: Sequence[str], columns: Columns) -> Iterator[tuple[Sequence[str], Columns]]:
    for part in parts(payloads):
        yield payloads[part], {name: column[part] for name, column in columns.items()}


def _key(options: Mapping[str, object], option: str, scope: str) -> str | None:
    value = options.get(option)
    if value is None:
        return None
    if value == "" or isinstance(value, bool) or not isinstance(value, str | int | UUID):
        raise ConfigurationError(f"{option}= takes text, a number or a UUID, not {value!r:.60}.")
    return key_text(value, scope)


def parts(payloads: Sequence[str]) -> Iterator[slice]:
    """Small enough that no statement needs much memory, here or on the server."""
    largest = max(map(len, payloads), default=1)
    step = max(1, min(_ROWS_PER_STATEMENT, _BYTES_PER_STATEMENT // largest))
    return (slice(start, start + step) for start in range(0, len(payloads), step))
