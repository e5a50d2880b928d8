"""Keeping the methods of aggregates and sagas away from the database, and so from each other."""

from contextlib import AbstractContextManager
from typing import Any, NoReturn

from ensue.errors import InvalidState
from ensue.storage.database import Database


class _OutOfBounds:
    """Stands where the ambient transaction would, and refuses every use."""

    closed = False

    def __getattr__(self, name: str) -> NoReturn:
        raise InvalidState(
            "The methods of an aggregate or saga cannot use the database or call another. "
            "Return an event or command, and let a subscriber or command handler act on it."
        )


_OUT_OF_BOUNDS: Any = _OutOfBounds()


def pure(database: Database) -> AbstractContextManager[None]:
    return database.joining(_OUT_OF_BOUNDS)
