"""Turning the rows that the plugin writes into events."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from ensue.codec import decode_plain
from ensue.errors import EnsueError
from ensue.events.arrivals import Arrival, take_in
from ensue.jobs.run import storable
from ensue.messages import Event
from ensue.storage.statements import Delete, Select, to_json, within
from ensue.wiring import Wiring
from ensue.wordpress.events import READY, HookFired
from ensue.wordpress.tables import Tables

log = logging.getLogger("ensue")

_TABLE = "ensue_outbox"
_MOST_ROWS, _MOST_BYTES = 500, 8 * 2**20


class Row(msgspec.Struct):
    uid: str
    """Random, since ids start again when a site is restored or its table is remade."""
    hook: str
    payload: str


class _Record(msgspec.Struct):
    args: dict[str, Any]
    event: str | None = None
    blog_id: int = 1
    time: float | None = None


class Outbox:
    def __init__(self, site: str) -> None:
        self._site = site
        self.classes: dict[str, type[Event]] = {}
        """Of forwarded hooks."""

    def read(self, wiring: Wiring, tables: Tables) -> bool:
        """Moves a batch across, and returns whether it was a full one.

        Rows are deleted once they are safe with us. A cursor would skip one that commits late.
        """
        table = tables.prefix_of(_TABLE, "Install the plugin: ensue wordpress plugin") + _TABLE
        sql = f"SELECT id, LENGTH(payload) FROM {table} ORDER BY id LIMIT {_MOST_ROWS}"
        waiting = tables.read(lambda tx: tx.rows(sql))
        ids = [row_id for row_id, _ in within(_MOST_BYTES, waiting)]
        if not ids:
            return False
        rows = tables.read(lambda tx: tx.select(Select(table, "id, uid, hook, payload"), ids))
        self.store(wiring, [Row(*row[1:]) for row in sorted(map(tuple, rows))])
        tables.run(lambda tx: tx.change(Delete(table), [row[0] for row in rows]))
        return len(ids) == _MOST_ROWS or len(ids) < len(waiting)

    def store(self, wiring: Wiring, rows: Sequence[Row]) -> None:
        arrivals = list(map(self._arrival, rows))
        wiring.core.database.run(lambda tx: take_in(tx, wiring.publisher, arrivals))

    def _arrival(self, row: Row) -> Arrival:
        origin: dict[str, Any] = {"site": self._site, "hook": storable(row.hook, 200)}
        try:
            record = msgspec.convert(decode_plain(row.payload), _Record)
            time = record.time and datetime.fromtimestamp(record.time, UTC).isoformat()
            origin |= {"blog_id": record.blog_id, "time": time}
            cls = READY.get(record.event) if record.event else self.classes.get(row.hook)
        except (EnsueError, ValueError, OverflowError, OSError):  # it must not hold up the rest
            log.warning("The outbox row of %a cannot be read, and is kept as text", origin["hook"])
            record, cls = _Record({"unreadable": storable(row.payload, 2**20)}), None
        if cls is None:
            cls, fields = HookFired, {"hook": origin["hook"], "args": record.args}
        else:
            fields = record.args if record.event else _coerced(cls, record.args)
        return Arrival(f"wordpress:{row.uid}", cls, to_json(fields), {"wordpress": origin})


def _coerced(cls: type[Event], args: Mapping[str, Any]) -> dict[str, Any]:
    """What fits no reading is left as it came, for its dead letters to show."""
    fields = dict(args)
    for field in msgspec.structs.fields(cls):
        for reading in _readings(args[field.name]) if field.name in args else ():
            with suppress(msgspec.ValidationError, TypeError):
                typed = msgspec.convert(reading, field.type, strict=False)
                fields[field.name] = msgspec.to_builtins(typed)
                break
    return fields


def _readings(value: Any) -> Iterator[Any]:
    """PHP has ids as text or numbers, an empty map as a list, a list with gaps as a map, and
    false or "" for nothing.
    """
    yield value
    if value == []:
        yield {}
    elif isinstance(value, dict) and all(map(str.isdecimal, value)):
        yield list(value.values())
    elif value is False or value == "":
        yield None
    elif type(value) in (int, float):
        yield str(value)
