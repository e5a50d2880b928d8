"""Keeping the methods of aggregates, sagas and projections from calling Ensue."""

from contextlib import AbstractContextManager
from typing import Any, NoReturn

from ensue.errors import InvalidState
from ensue.storage.database import Database

_REFUSAL = (
    "An aggregate, saga or projection cannot call Ensue, and so cannot reach another. "
    "Let a subscriber or a command handler do that."
)


class _OutOfBounds:
    """Stands where the ambient transaction would, and refuses every use."""

    closed = False

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidState(_REFUSAL)


_OUT_OF_BOUNDS: Any = _OutOfBounds()


def pure(database: Database) -> AbstractContextManager[None]:
    return database.joining(_OUT_OF_BOUNDS)


def refuse_if_pure(database: Database) -> None:
    """For a call that could do harm before it reaches the database."""
    if database.ambient is _OUT_OF_BOUNDS:
        raise InvalidState(_REFUSAL)
