"""Paging through a filter that no index serves, a window of rows at a time and against the clock.

An index for each filter would slow every job down, for the sake of a page that is seldom open.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from ensue.errors import ConfigurationError
from ensue.jobs.run import storable
from ensue.storage.schema import TEXT_COLUMNS
from ensue.storage.statements import to_json
from ensue.storage.transaction import Transaction

T = TypeVar("T")
Key = tuple[Any, ...]

PAGE = 50
BROWSING, SEARCHING = 0.08, 1.0
"""Seconds of looking, for one request."""

_BITE = 250_000
"""Bytes that a search loads between looks at the clock. Masking them is slow."""

_WIDEST = 20_000


class Source(NamedTuple):
    table: str
    narrow: str = "TRUE"
    """The condition that an index serves."""
    match: str = "TRUE"
    """The condition that is tested on each row of a window."""


class Found(NamedTuple, Generic[T]):
    rows: list[T]
    after: str | None
    """Where to go on from, unless this is the end."""
    ran_out: bool = False
    """Whether that is for lack of time, and not of room."""
    passed: int = 0
    """About how many rows it has looked at."""


@dataclass
class Walk(Generic[T]):
    sources: Sequence[Source]
    load: Callable[[Transaction, list[int]], Mapping[int, T]]
    """Fetches matches by id. It may leave some out."""
    params: Mapping[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ("id",)
    descending: bool = True
    stride: int = PAGE + 1
    """The most matches to take from one window."""
    weigh: Callable[[Transaction, list[int]], Mapping[int, int]] | None = None
    """For a search, which loads whole payloads: the bytes of each match, by id."""

    def find(
        self, tx: Transaction, after: str | None, seconds: float, most: int = PAGE
    ) -> Found[T]:
        deadline, window, passed = perf_counter() + seconds, self.stride, 0
        place, found = self._key(after), list[tuple[Key, T]]()
        while True:
            began = perf_counter()
            keys, place = self._step(tx, place, window)
            for part in self._bites(tx, keys):
                loaded = self.load(tx, [key[-1] for key in part])
                found += [(key, loaded[key[-1]]) for key in part if key[-1] in loaded]
                if part[-1] != keys[-1] and (len(found) > most or perf_counter() > deadline):
                    place = part[-1]
                    break
            passed += min(window, len(keys)) if len(keys) >= self.stride else window
            rows, now = [row for _, row in found[:most]], perf_counter()
            if len(found) > most:
                return Found(rows, to_json(found[most - 1][0]))
            if place is None:
                return Found(rows, None)
            if now > deadline:
                return Found(rows, to_json(place), len(rows) < most, passed)
            affordable = int(window * (deadline - now) / (now - began))
            window = max(min(affordable, 8 * window, _WIDEST), self.stride)

    def _bites(self, tx: Transaction, keys: list[Key]) -> Iterator[list[Key]]:
        sizes = self.weigh(tx, [key[-1] for key in keys]) if self.weigh else {}
        start, room = 0, _BITE
        for end, key in enumerate(keys, 1):
            room -= sizes.get(key[-1], 0)
            if room <= 0 or end == len(keys):
                yield keys[start:end]
                start, room = end, _BITE

    def _step(
        self, tx: Transaction, after: Key | None, window: int
    ) -> tuple[list[Key], Key | None]:
        """The matches in the next window of each source, and how far all have been read."""
        keys, ends = set[Key](), list[Key]()
        onwards, back, direction = ("<", ">=", "DESC") if self.descending else (">", "<=", "ASC")
        order = ", ".join(f"{column} {direction}" for column in self.columns)
        for table, narrow, match in self.sources:
            params = dict(self.params)
            rows = f"SELECT {', '.join(self.columns)} FROM {table} WHERE {narrow}"
            rows += self._bound(tx, onwards, after, params)
            edge = tx.rows(f"{rows} ORDER BY {order} LIMIT 1 OFFSET :skip", **params, skip=window)
            rows += self._bound(tx, back, edge[0] if edge else None, params)
            sql = f"{rows} AND ({match}) IS TRUE ORDER BY {order} LIMIT {self.stride}"
            matches = list(map(tuple, tx.rows(sql, **params)))
            keys.update(matches)
            ends += matches[-1:] if len(matches) == self.stride else map(tuple, edge)
        ordered = sorted(keys, reverse=self.descending)
        if not ends:
            return ordered, None
        end = max(ends) if self.descending else min(ends)
        return [key for key in ordered if (key >= end if self.descending else key <= end)], end

    def _bound(
        self, tx: Transaction, comparison: str, key: Sequence[Any] | None, params: dict[str, Any]
    ) -> str:
        if key is None:
            return ""
        named = {f"key_{len(params) + index}": value for index, value in enumerate(key)}
        params |= named
        return " AND " + tx.dialect.beyond(self.columns, comparison, [f":{n}" for n in named])

    def _key(self, after: str | None) -> Key | None:
        if after is None:
            return None
        kinds = tuple(str if column in TEXT_COLUMNS else int for column in self.columns)
        try:
            key: Key = msgspec.json.decode(after, type=tuple[kinds])  # type: ignore[valid-type]
            if all(e == storable(e) if isinstance(e, str) else abs(e) < 2**63 for e in key):
                return key
        except msgspec.DecodeError:
            pass
        raise ConfigurationError(
            f"after={after!r:.40} is no place in this list. Start again from its first page."
        )
