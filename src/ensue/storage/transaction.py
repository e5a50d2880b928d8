"""The one protocol that every operation is written against."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from ensue.storage.statements import Batch, Compiled, Each, Insert, Select, Take

if TYPE_CHECKING:
    from ensue.storage.dialects.base import Dialect

Row = Sequence[Any]
Params = Mapping[str, Any]


class Contended(Exception):
    """A transaction of ours gave up waiting for a lock that it may get later."""


class Cursor(Protocol):
    @property
    def rowcount(self) -> int: ...
    @property
    def lastrowid(self) -> Any: ...
    def fetchall(self) -> Sequence[Row]: ...


class Transaction(ABC):
    """A way to run statements. A kind of connection has only to supply `send`."""

    own = False
    """Whether it is ours alone. In a caller's, we take no lock that a worker wants."""

    is_rerun = False
    """Whether its work has been tried before, and rolled back."""

    sees_commit = False
    _locks: tuple[str, ...] = ()

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.made_work = False
        self.after_commit: list[Callable[[], object]] = []
        """Called once a transaction that we began has committed."""

    @abstractmethod
    def send(self, statement: Compiled, params: Params) -> Cursor: ...

    def rows(self, sql: str, /, **params: Any) -> Sequence[Row]:
        return self.send(self.dialect.compile(sql), params).fetchall()

    def column(self, sql: str, /, **params: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, **params)]

    def value(self, sql: str, /, **params: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.rows(sql, **params)
        return rows[0][0] if rows else None

    def execute(self, sql: str, /, **params: Any) -> int:
        """Returns how many rows it matched."""
        return self.send(self.dialect.compile(sql), params).rowcount

    def insert(self, shape: Insert, params: Params, *varying: Sequence[Any]) -> Sequence[int]:
        """Adds a row for each value in the `varying` columns, and returns their ids in order."""
        if not varying[0]:
            return []
        self.made_work |= shape.wakes
        return self.dialect.insert(self, shape, params, varying)

    def select(self, shape: Select | Each, keys: Sequence[Any], /, **params: Any) -> Sequence[Row]:
        return self.dialect.select(self, shape, keys, params) if keys else []

    def change(
        self, shape: Batch, keys: Sequence[Any], /, *given: Sequence[Any], **params: Any
    ) -> int:
        """Updates, deletes or moves rows by key, and returns how many."""
        return self.dialect.change(self, shape, (keys, *given), params) if keys else 0

    def take(self, shape: Take, keys: Sequence[Any], /, **params: Any) -> Sequence[Row]:
        return self.dialect.take(self, shape, keys, params) if keys else []

    def then(self, callback: Callable[[], object]) -> None:
        """Calls it after the commit, or now if the commit is the caller's and cannot be seen."""
        self.after_commit.append(callback) if self.sees_commit else callback()

    def lock(self, name: str) -> None:
        """Takes one of the counter rows until this transaction ends."""
        if name not in self._locks:
            self.counter(name)
            if self.own:  # in any other, rolling back to a savepoint may let go of it
                self._locks += (name,)

    def counter(self, name: str) -> int:
        """Locks it, and returns its value."""
        sql = "SELECT value FROM ensue_meta WHERE name = :name {for_update}"
        return int(self.value(sql, name=name))
