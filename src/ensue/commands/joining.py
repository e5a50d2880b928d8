"""Running a command in the transaction of whoever executes it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sqlalchemy.exc import DBAPIError

from ensue.commands.refusals import Conflict
from ensue.storage.database import Database
from ensue.storage.joined import Ambient

UNSEEN = "A transaction at REPEATABLE READ cannot see that: roll it back and try again."


@contextmanager
def all_or_nothing(database: Database, tx: object) -> Iterator[Ambient]:
    """A savepoint in the caller's transaction, or else one of ours. Calls inside join it."""
    with (
        nullcontext() if tx is None else database.borrowing(tx),
        database.transaction() as shared,
        database.joining(shared),
    ):
        yield shared


@contextmanager
def conflicts_named(database: Database) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:  # only a caller's connection raises these
        cause = error.orig
        if isinstance(cause, Exception) and database.pool.dialect.diagnose(cause) == "conflict":
            raise Conflict("Another transaction got there first. Roll back and retry.") from error
        raise
