"""Choosing jobs by what they are, across the live table and history."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, TypedDict

from ensue.errors import ConfigurationError, NotFound
from ensue.jobs.core import Core
from ensue.jobs.options import refuse_unknown
from ensue.jobs.records import HISTORY_STATES
from ensue.jobs.run import storable
from ensue.storage.dialects.base import Dialect
from ensue.storage.schema.jobs import STATES
from ensue.storage.statements import to_json
from ensue.times import stamp

_LONGEST_SEARCH = 500


class Filters(TypedDict, total=False):
    """A job must match them all. Where several values are given, any of them will do."""

    state: str | Iterable[str] | None
    name: Any
    """A stored name, a task or a handler's function, or several."""
    queue: str | Iterable[str] | None
    group: str | Iterable[str] | None
    event_id: int | None
    parent_id: int | None
    batch_id: int | None
    search: str | None
    """Text in the name, arguments or error, in any letter case. It reads every other match."""
    since: datetime | None
    until: datetime | None
    """Both bound the time when the job was, or is, due."""


class Selection:
    """Filters as SQL."""

    def __init__(self, core: Core, filters: Filters) -> None:
        refuse_unknown(filters, Filters, "A job filter")
        self.params: dict[str, Any] = {}
        self._conditions: list[str] = []
        self.states: Sequence[str] = [
            _state(state) for state in several(filters.get("state"))
        ] or STATES
        self._any("name", [n for each in several(filters.get("name")) for n in _names(core, each)])
        self._any("queue", [str(each).strip() for each in several(filters.get("queue"))])
        self._any("group_name", [str(each).strip() for each in several(filters.get("group"))])
        self._any("event_id", [check_id(i, "event") for i in several(filters.get("event_id"))])
        self._any("parent_id", [check_id(i, "job") for i in several(filters.get("parent_id"))])
        self._any("batch_id", [check_id(i, "batch") for i in several(filters.get("batch_id"))])
        if (since := filters.get("since")) is not None:
            self._conditions.append(f"run_at >= {self._bind(stamp(since, 'since='))}")
        if (until := filters.get("until")) is not None:
            self._conditions.append(f"run_at <= {self._bind(stamp(until, 'until='))}")
        if (search := filters.get("search")) is not None:
            self._search(core.database.pool.dialect, str(search).strip())

    def where(self, *only: str) -> dict[str, str]:
        """The condition for each table that can hold a match, in the `only` states if given."""
        states = [state for state in self.states if not only or state in only]
        tables = {
            "ensue_jobs": [state for state in states if state not in HISTORY_STATES],
            "ensue_history": [state for state in states if state in HISTORY_STATES],
        }
        return {
            table: " AND ".join([f"state IN ({', '.join(map(repr, held))})", *self._conditions])
            for table, held in tables.items()
            if held
        }

    def _bind(self, value: object) -> str:
        name = f"filter_{len(self.params)}"
        self.params[name] = storable(value) if isinstance(value, str) else value
        return f":{name}"

    def _any(self, column: str, values: list[Any]) -> None:
        if values:
            self._conditions.append(f"{column} IN ({', '.join(map(self._bind, values))})")

    def _search(self, dialect: Dialect, text: str) -> None:
        if not 0 < len(text) <= _LONGEST_SEARCH:
            raise ConfigurationError(
                f"search= takes 1 to {_LONGEST_SEARCH} characters. To match everything, pass None."
            )
        event = "(SELECT e.payload FROM ensue_events e WHERE e.id = event_id)"
        payload, as_stored = f"COALESCE(payload, {event})", to_json(storable(text))[1:-1]
        places = {("name", text), ("error", text), (payload, text), (payload, as_stored)}
        tests = (
            dialect.contains(place, storable(each), self._bind) for place, each in sorted(places)
        )
        self._conditions.append(f"({' OR '.join(tests)})")


def check_id(given: object, what: str) -> int:
    text = str(given).strip()
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise NotFound(f"There is no {what} {given!r:.40}. An id is a whole number.")
    return int(text)


def several(value: Any) -> list[Any]:
    if value is None:
        return []
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not values:
        raise ConfigurationError("A filter is an empty list. To match everything, pass None.")
    return values


def _state(given: object) -> str:
    state = str(given).strip().lower().replace("canceled", "cancelled")
    if state not in STATES:
        raise ConfigurationError(f"{given!r} is not a state. Use one of: {', '.join(STATES)}.")
    return state


def _names(core: Core, given: Any) -> tuple[str, ...]:
    """With its aliases, under which older jobs are stored."""
    name = given.strip() if isinstance(given, str) else getattr(given, "name", None)
    found = [h for h in core.handlers.values() if h.fn == given or name in (h.name, *h.aliases)]
    if not found and not isinstance(name, str):
        raise ConfigurationError(f"{given!r} is not a handler of this app. Pass its stored name.")
    return tuple({each for h in found for each in (h.name, *h.aliases)}) or (str(name),)
