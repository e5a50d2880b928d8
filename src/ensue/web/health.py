"""Whether every chore is being done."""

from typing import NamedTuple

from ensue.jobs.core import Core
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS
from ensue.web.masking import Mask

_USUAL_PATIENCE = 30
"""Seconds. A worker reports every five."""
_LIVE_WORKER = "SELECT 1 FROM ensue_workers WHERE seen_at + lease >= {now} LIMIT 1"


class ChoreHealth(NamedTuple):
    name: str
    ok: bool
    idle: float | None
    """Seconds since a worker did it, or found that it had nothing to do."""
    error: str | None


def check(tx: Transaction, core: Core, patience: float | None) -> list[ChoreHealth]:
    """With no `patience`, a worker must be running too. Hosts that work in bursts give one."""
    sql = "SELECT name, {now} - done_at, done_at, error FROM ensue_chores"
    reports = {name: (age / MICROSECONDS if at else None, e) for name, age, at, e in tx.rows(sql)}
    lacks_worker = patience is None and not tx.rows(_LIVE_WORKER)
    allowed = _USUAL_PATIENCE if patience is None else patience
    found = []
    for name in (*(chore.name for chore in core.chores), *core.errands):
        idle, error = reports.get(name, (None, None))
        ok = idle is not None and idle <= allowed and not (error or lacks_worker)
        found.append(ChoreHealth(name, ok, idle, error and Mask().text(error)))
    return found
