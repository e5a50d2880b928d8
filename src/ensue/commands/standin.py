"""What `current_job()` gives a handler that `execute` calls, since that makes no job."""

from __future__ import annotations

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ensue.commands.handler import CommandHandler
from ensue.jobs.context import current_run, origin
from ensue.jobs.run import Run

if TYPE_CHECKING:
    from sqlalchemy import Connection
    from sqlalchemy.orm import Session


class _Lent:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.opened: Session | None = None

    @property
    def session(self) -> Session:
        from sqlalchemy.orm import Session  # slow to load, and many never need it

        if self.opened is None:
            self.opened = Session(self.connection, join_transaction_mode="create_savepoint")
        return self.opened


@contextmanager
def standing_in(
    handler: CommandHandler, key: str | None, connection: Connection | None = None
) -> Iterator[None]:
    """What the handler makes still descends from the calling job, if there is one."""
    job_id, cause = origin()
    # It ends up in `idempotency_key`, which no two commands may share.
    mark = int(hashlib.sha256(key.encode()).hexdigest()[:16], 16) if key else secrets.randbits(64)
    lent = connection and _Lent(connection)
    fields: Any = None, job_id, None, 0, cause.encode(), None, None, None, mark, 0
    run = Run(handler, *fields)
    run.shared = lent  # type: ignore[assignment]
    token = current_run.set(run)
    try:
        yield
        if lent and lent.opened:
            lent.opened.commit()
    finally:
        current_run.reset(token)
        if lent and lent.opened:
            lent.opened.close()
