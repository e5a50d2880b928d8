"""`app.queues`: pausing a queue for every worker."""

from ensue.jobs.options import check_label
from ensue.storage.database import Database
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin

REVISION = "SELECT value FROM ensue_meta WHERE name = 'pauses'"
"""Workers ask this before each claim, and read the pauses only when it has changed."""


def paused(tx: Transaction) -> dict[str, int]:
    """Since when each has been."""
    return dict(map(tuple, tx.rows("SELECT queue, paused_at FROM ensue_pauses ORDER BY queue")))


class Queues:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pause(self, queue: str) -> bool:
        """Workers claim no more of its jobs, and finish those that they hold. It still takes new
        ones. Returns whether that is a change.
        """
        sql = "INSERT INTO ensue_pauses (queue, paused_at) VALUES (:queue, {now})"
        return self._set(queue, sql, pausing=True)

    def resume(self, queue: str) -> bool:
        """Returns whether it was paused."""
        return self._set(queue, "DELETE FROM ensue_pauses WHERE queue = :queue", pausing=False)

    def paused(self) -> list[str]:
        return list(self._database.read(paused))

    apause, aresume, apaused = twin(pause), twin(resume), twin(paused)

    def _set(self, queue: str, sql: str, *, pausing: bool) -> bool:
        name = check_label(queue, "A queue's name").strip()

        def work(tx: Transaction) -> bool:
            tx.lock("pauses")
            if (name in paused(tx)) == pausing:
                return False
            tx.execute(sql, queue=name)
            tx.execute("UPDATE ensue_meta SET value = value + 1 WHERE name = 'pauses'")
            tx.made_work = True
            return True

        return self._database.run(work)
