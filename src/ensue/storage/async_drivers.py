"""A blocking cursor over an async driver's connection, for use inside `greenlet_spawn`."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from sqlalchemy.util import await_only

_PLACEHOLDER = re.compile(r"%\(([^)]+)\)s|%%")

Answer = tuple[Any, list[Any], int]
"""A description of the columns, the rows, and how many were matched."""


class AwaitingCursor:
    def __init__(self, ask: Callable[[str, Mapping[str, Any]], Any]) -> None:
        self._ask = ask
        self.description, self._rows, self.rowcount = None, list[Any](), -1

    def execute(self, sql: str, params: Mapping[str, Any] | None = None) -> None:
        self.description, self._rows, self.rowcount = await_only(self._ask(sql, params or {}))

    def executemany(self, sql: str, many: Iterable[Mapping[str, Any]]) -> None:
        counts = []
        for params in many:
            self.execute(sql, params)
            counts.append(self.rowcount)
        self.rowcount = sum(counts)

    def fetchall(self) -> list[Any]:
        return self.fetchmany(len(self._rows))

    def fetchmany(self, size: int = 1) -> list[Any]:
        taken, self._rows = self._rows[:size], self._rows[size:]
        return taken

    def fetchone(self) -> Any:
        return next(iter(self.fetchmany()), None)

    def close(self) -> None:
        self._rows = []


async def ask_psycopg(new_cursor: Callable[[], Any], sql: str, params: Any) -> Answer:
    async with new_cursor() as cursor:
        await cursor.execute(sql, params, prepare=False)  # it may be behind a pooler
        rows = await cursor.fetchall() if cursor.description else []
        return cursor.description, rows, cursor.rowcount


async def ask_asyncpg(raw: Any, sql: str, params: Mapping[str, Any]) -> Answer:
    places: dict[str, int] = {}

    def numbered(found: re.Match[str]) -> str:
        return f"${places.setdefault(found[1], len(places) + 1)}" if found[1] else "%"

    # Unnamed, so that it also works behind a pooler.
    statement = await raw.prepare(_PLACEHOLDER.sub(numbered, sql), name="")
    rows = await statement.fetch(*(params[name] for name in places))
    columns = [(each.name, each.type.oid, *[None] * 5) for each in statement.get_attributes()]
    count = statement.get_statusmsg().rpartition(" ")[2]
    return columns or None, list(map(tuple, rows)), int(count) if count.isdigit() else -1
