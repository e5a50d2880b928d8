"""How far each projection has got, as users read it."""

from datetime import datetime

from msgspec import Struct

from ensue.projections.projection import HEAD
from ensue.storage.transaction import Transaction
from ensue.times import instant

_UNROUTED = "SELECT COUNT(*) FROM ensue_events {position_index} WHERE position IS NULL"
_OF_JOB = "SELECT j.%s FROM ensue_jobs AS j WHERE j.id = p.job_id"
_ALL = f"""SELECT p.name, p.position, ({HEAD}) - p.position + (%s), p.updated_at,
    ({_OF_JOB % "id"}), ({_OF_JOB % "state"}), ({_OF_JOB % "error"})
    FROM ensue_projections AS p ORDER BY p.name"""


class ProjectionRecord(Struct, frozen=True):
    name: str
    status: str
    """current, behind, failing (it will be retried) or stopped (it needs `resume`)."""
    position: int
    lag: int
    """How many events it has yet to read."""
    error: str | None
    job_id: int | None
    updated_at: datetime


def read(tx: Transaction, *, unrouted: int | None = None) -> list[ProjectionRecord]:
    """There may be any number of `unrouted` events, so a caller in a hurry gives its own count."""
    records = []
    for name, position, lag, moved, job_id, state, error in tx.rows(
        _ALL % (_UNROUTED if unrouted is None else unrouted)
    ):
        if state == "dead":  # it holds the projection up, even if a rebuild has caught up since
            status = "stopped"
        elif lag:
            status = "failing" if error else "behind"
        else:
            status, error = "current", None
        records.append(
            ProjectionRecord(name, status, position, int(lag), error, job_id, instant(moved))
        )
    return records
