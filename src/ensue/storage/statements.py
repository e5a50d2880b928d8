"""The shapes of statement whose SQL differs between databases.

Any other statement is a plain string. All of them take `:named` parameters, and the `{macros}`
that a dialect defines. A statement over a batch of keys reaches its rows by that key alone; a
condition on an indexed column is written `(…) IS TRUE` so that no planner prefers its index.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, json


class Shape(Struct, frozen=True, cache_hash=True):
    table: str


class Insert(Shape, frozen=True):
    """Adds rows that share `expressions` (column, SQL) and differ in the `varying` columns."""

    expressions: tuple[tuple[str, str], ...]
    varying: tuple[str, ...]
    returns_ids: bool = True
    wakes: bool = False
    """The rows are work, so idle workers should hear of them."""
    unless_taken: bool = False
    """A single row that a unique index refuses is dropped, and no id comes back."""


class Batch(Shape, frozen=True, kw_only=True):
    """Acts on the rows with the given keys. A `given` value x is `given_x` in the SQL."""

    where: str = "TRUE"
    key: str = "id"
    given: tuple[str, ...] = ()


class Select(Batch, frozen=True):
    columns: str
    lock: str = ""


class Each(Batch, frozen=True):
    """Gives a row of `columns` for each key, such as a subquery that probes an index."""

    columns: str


class Update(Batch, frozen=True):
    assignments: str


class Take(Batch, frozen=True):
    """Updates the rows that nobody else has locked, and gives `columns` of each, the key first."""

    columns: str
    assignments: str


class Delete(Batch, frozen=True):
    pass


class Move(Batch, frozen=True):
    """Deletes rows, and inserts `expressions` (column, SQL) of each into `target`."""

    target: str
    expressions: tuple[tuple[str, str], ...]


class Compiled(Struct, frozen=True):
    named: str
    """With `:named` parameters."""
    native: str
    """In the style of the driver that we ship with."""
    writes: bool


def bound(*columns: str) -> tuple[tuple[str, str], ...]:
    """Expressions that fill each column from the parameter of its own name."""
    return tuple((column, f":{column}") for column in columns)


def within(most_bytes: int, rows: Iterable[Sequence[Any]]) -> Iterator[Sequence[Any]]:
    """The first of these rows, each an id and a size, up to the one that fills the batch."""
    for row in rows:
        yield row
        if (most_bytes := most_bytes - row[1]) <= 0:
            return


def to_json(value: object) -> str:
    return json.encode(value).decode()
