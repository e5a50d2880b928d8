"""`app.jobs`: finding jobs, and repairing them."""

import asyncio
import builtins
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter, sleep
from typing import Unpack

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.jobs import records, repairs
from ensue.jobs.core import Core
from ensue.jobs.filters import Filters, Selection, check_id
from ensue.jobs.records import COLUMNS, FINAL_STATES, Job, LogLine
from ensue.jobs.transitions import BATCH
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import Duration, seconds

Repair = Callable[..., int]

LAST_ID = 2**63 - 1
_UNFINISHED = ("scheduled", "blocked", "ready", "running")


class Jobs:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._database = core.database

    def get(self, job_id: int) -> Job:
        """Raises NotFound if there is no such job."""
        return self._database.read(lambda tx: self._get(tx, job_id))

    def list(
        self, *, limit: int | None = 100, before: int | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[Job]:
        """The newest matches first. For the next page, pass the last one's id as `before`."""
        selection = Selection(self._core, filters)
        page = check_page(limit, before)
        parts = [
            f"SELECT * FROM (SELECT {COLUMNS[table]} FROM {table} WHERE {where} AND id < :before "
            f"ORDER BY id DESC LIMIT :limit) AS {table}_page"
            for table, where in selection.where().items()
        ]
        sql = f"{' UNION ALL '.join(parts)} ORDER BY 1 DESC LIMIT :limit"
        return self._database.read(
            lambda tx: records.jobs_of(tx, self._core, tx.rows(sql, **page, **selection.params))
        )

    def count(self, **filters: Unpack[Filters]) -> int:
        selection = Selection(self._core, filters)
        # One statement, so that a job which is finishing is seen in exactly one table.
        counts = [f"(SELECT COUNT(*) FROM {t} WHERE {w})" for t, w in selection.where().items()]
        sql = f"SELECT {' + '.join(counts)}"
        return int(self._database.read(lambda tx: tx.value(sql, **selection.params)))

    def log(self, job_id: int) -> builtins.list[LogLine]:
        return self._database.read(lambda tx: records.log_of(tx, self._get(tx, job_id)))

    def retry(self, job_id: int) -> Job:
        """Runs a dead or cancelled job again with fresh retries, or a scheduled one now."""
        return self._repair(repairs.retry, job_id, "only a dead, cancelled or scheduled job can be")

    def cancel(self, job_id: int) -> Job:
        """Cancels a waiting or dead job. A running one is asked to stop, and is not retried."""
        return self._repair(repairs.cancel, job_id, "it is too late for it to be")

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retries the matching dead letters, or the jobs in the `state` given; returns how many."""
        states = ("dead", "cancelled", "scheduled") if filters.get("state") else ("dead",)
        return self._repair_all(repairs.retry, filters, states)

    def cancel_all(self, **filters: Unpack[Filters]) -> int:
        """Cancels the matching unfinished jobs, or those in the `state` given; returns how many."""
        states = (*_UNFINISHED, "dead") if filters.get("state") else _UNFINISHED
        return self._repair_all(repairs.cancel, filters, states)

    def wait(self, job_id: int, timeout: Duration | None = None) -> Job:
        """The job, once it has succeeded, died or been cancelled. Raises TimeoutError."""
        pauses = self._pauses(job_id, timeout)
        while (job := self.get(job_id)).state not in FINAL_STATES:
            sleep(next(pauses))
        return job

    async def await_(self, job_id: int, timeout: Duration | None = None) -> Job:
        """`wait`'s twin. It holds no thread while it waits."""
        pauses = self._pauses(job_id, timeout)
        while (job := await self.aget(job_id)).state not in FINAL_STATES:
            await asyncio.sleep(next(pauses))
        return job

    aget, alist, acount, alog = twin(get), twin(list), twin(count), twin(log)
    aretry, acancel = twin(retry), twin(cancel)
    aretry_all, acancel_all = twin(retry_all), twin(cancel_all)

    def _pauses(self, job_id: int, timeout: Duration | None) -> Iterator[float]:
        if self._database.ambient:
            raise InvalidState(
                f"Job {job_id} may be held up by this open transaction. Wait after the block."
            )
        began, pause = perf_counter(), 0.001
        limit = float("inf") if timeout is None else seconds(timeout, "timeout")
        while (left := limit - (perf_counter() - began)) > 0:
            yield min(pause, left)
            pause = min(pause * 2, 0.1)
        raise TimeoutError(f"Job {job_id} did not finish in {limit:g} s. Is a worker running?")

    def _get(self, tx: Transaction, job_id: int) -> Job:
        sql = " UNION ALL ".join(f"SELECT {c} FROM {t} WHERE id = :id" for t, c in COLUMNS.items())
        if rows := tx.rows(sql, id=check_id(job_id, "job")):
            return records.jobs_of(tx, self._core, rows)[0]
        raise NotFound(f"There is no job {job_id}. Its transaction may not have committed.")

    def _repair(self, repair: Repair, job_id: int, refusal: str) -> Job:
        ids = [check_id(job_id, "job")]
        changed, job = self._database.run(lambda tx: (repair(tx, ids), self._get(tx, job_id)))
        done = "retried" if repair is repairs.retry else "cancelled"
        if not changed and job.state != done:
            raise InvalidState(f"Job {job_id}'s state is {job.state}: {refusal} {done}.")
        return job

    def _repair_all(self, repair: Repair, filters: Filters, states: Sequence[str]) -> int:
        """In batches, so that no transaction is long. Jobs that match only later are left."""
        selection = Selection(self._core, filters)
        parts = [f"SELECT id FROM {t} WHERE {w}" for t, w in selection.where(*states).items()]
        if not parts:
            return 0
        sql = f"{' UNION ALL '.join(parts)} ORDER BY 1"
        ids = self._database.read(lambda tx: tx.column(sql, **selection.params))
        batches = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        return sum(self._database.run(partial(repair, ids=batch)) for batch in batches)


def check_page(limit: int | None, before: int | None) -> dict[str, int]:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise ConfigurationError(f"limit is a whole number from 0, or None, not {limit!r}.")
    return {
        "limit": LAST_ID if limit is None else min(limit, LAST_ID),
        "before": LAST_ID if before is None else check_id(before, "id"),
    }
