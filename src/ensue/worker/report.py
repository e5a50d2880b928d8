"""What a worker tells the dashboard: how its attempts went, and that its chores are being done."""

import logging
from time import perf_counter

from ensue.errors import DatabaseUnavailable
from ensue.jobs.tallies import Tallies
from ensue.storage.database import Database
from ensue.storage.statements import Insert, Update
from ensue.storage.transaction import Contended, Transaction

log = logging.getLogger("ensue")

_INTERVAL = 5.0
"""All workers add to the same few rows, so each does so seldom."""

_INTRODUCE = Insert("ensue_chores", (), ("name",), returns_ids=False)
_DONE = Update("ensue_chores", "done_at = {now}, error = NULL", key="name")
_FAILED = Update(
    "ensue_chores", "failed_at = {now}, error = given_error", key="name", given=("error",)
)


class Report:
    def __init__(self, database: Database, *, soon: bool) -> None:
        self.tallies = Tallies()
        self.chores: dict[str, str | None] = {}
        """Each one's error, or None if it was done or had nothing to do."""
        self._database = database
        self._due = 0 if soon else perf_counter() + _INTERVAL

    def send_if_due(self) -> None:
        if perf_counter() >= self._due:
            self.send()

    def send(self) -> None:
        self._due = perf_counter() + _INTERVAL
        counted = True  # even after an outage, since the commit may have gone through
        try:
            self._database.run(self._store)
        except Contended:  # by a worker that has stalled, which must not stall this one
            counted = False
        except DatabaseUnavailable:
            raise
        except Exception:  # jobs can still run
            log.exception("This worker's counts could not be stored")
        finally:
            if counted:
                self.tallies, self.chores = Tallies(), {}

    def _store(self, tx: Transaction) -> None:
        names = sorted(self.chores)
        errors = {name: error for name in names if (error := self.chores[name])}
        with tx.dialect.impatient(tx):
            tx.lock("reports")
            known = tx.column("SELECT name FROM ensue_chores")
            tx.insert(_INTRODUCE, {}, [name for name in names if name not in known])
            tx.change(_DONE, [name for name in names if name not in errors])
            tx.change(_FAILED, list(errors), list(errors.values()))
            self.tallies.store(tx)
