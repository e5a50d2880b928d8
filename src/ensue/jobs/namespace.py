"""`app.jobs`: finding jobs, and repairing them."""

import asyncio
import builtins
from collections.abc import Iterator, Sequence
from functools import partial
from time import sleep
from typing import Unpack

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.jobs import batches, records
from ensue.jobs.backoff import backoff
from ensue.jobs.batches import Batch
from ensue.jobs.core import Core
from ensue.jobs.filters import Filters, Selection, check_id
from ensue.jobs.records import COLUMNS, FINAL_STATES, OUTLINE, Job, LogLine
from ensue.jobs.repairs import REPAIRS, Action
from ensue.jobs.run import storable
from ensue.jobs.transitions import BATCH
from ensue.storage.transaction import Row, Transaction
from ensue.storage.twins import twin
from ensue.times import Duration, seconds

LAST_ID = 2**63 - 1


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
        # The ids first, or the database would sort the payloads of all the matches.
        parts = [
            f"""SELECT {COLUMNS[table]} FROM {table} WHERE id IN (SELECT id FROM (
                SELECT id FROM {table} WHERE {where} AND id < :before ORDER BY id DESC LIMIT :limit
            ) AS page)"""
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
        return self._database.read(lambda tx: records.log_of(tx, self._outline(tx, job_id)))

    def batch(self, batch_id: int) -> Batch:
        """A batch, with its counts as they are now."""
        sql = f"SELECT {batches.COLUMNS} FROM ensue_batches WHERE id = :id"
        for row in self._database.read(lambda tx: tx.rows(sql, id=check_id(batch_id, "batch"))):
            return batches.batch_of(row)
        raise NotFound(f"There is no batch {batch_id}.")

    def retry(self, job_id: int) -> Job:
        """Runs a dead or cancelled job again with fresh retries, or a scheduled one now."""
        return self._database.run(lambda tx: self._get(tx, self._repair(tx, "retry", job_id)))

    def cancel(self, job_id: int) -> Job:
        """Cancels a waiting or dead job. A running one is asked to stop, and is not retried."""
        return self._database.run(lambda tx: self._get(tx, self._repair(tx, "cancel", job_id)))

    def delete(self, job_id: int) -> None:
        """Removes a job that is not running, with its log."""
        self._database.run(lambda tx: self._repair(tx, "delete", job_id))

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retries the matching dead letters, or the jobs in the `state` given; returns how many."""
        return self.change("retry", self.choose("retry", **filters))

    def cancel_all(self, **filters: Unpack[Filters]) -> int:
        """Cancels the matching unfinished jobs, or those in the `state` given; returns how many."""
        return self.change("cancel", self.choose("cancel", **filters))

    def delete_all(self, **filters: Unpack[Filters]) -> int:
        """Deletes the matches in history, or the jobs in the `state` given; returns how many."""
        return self.change("delete", self.choose("delete", **filters))

    def choose(self, action: Action, **filters: Unpack[Filters]) -> builtins.list[int]:
        """The ids that `retry_all`, `cancel_all` or `delete_all` would change."""
        repair, selection = REPAIRS[action], Selection(self._core, filters)
        states = repair.usual_states + (repair.other_states if filters.get("state") else ())
        parts = [f"SELECT id FROM {t} WHERE {w}" for t, w in selection.where(*states).items()]
        sql = f"{' UNION ALL '.join(parts)} ORDER BY 1"
        return self._database.read(lambda tx: tx.column(sql, **selection.params)) if parts else []

    def change(self, action: Action, ids: Sequence[int], *, by: str = "on request") -> int:
        """Acts on these jobs in short transactions, and returns how many it could. `by` ends the
        line in each one's log.
        """
        apply = partial(REPAIRS[action].apply, core=self._core, by=storable(by, 200))
        parts = (ids[start : start + BATCH] for start in range(0, len(ids), BATCH))
        return sum(self._database.run(partial(apply, ids=part)) for part in parts)

    def wait(self, job_id: int, timeout: Duration | None = None) -> Job:
        """The job, once it has succeeded, died or been cancelled. Raises TimeoutError."""
        pauses = self._pauses(job_id, timeout)
        while not (job := self._ended(job_id)):
            sleep(next(pauses))
        return job

    async def await_(self, job_id: int, timeout: Duration | None = None) -> Job:
        """`wait`'s twin. It holds no thread while it waits."""
        pauses = self._pauses(job_id, timeout)
        while not (job := await self._aended(job_id)):
            await asyncio.sleep(next(pauses))
        return job

    aget, alist, acount, alog = twin(get), twin(list), twin(count), twin(log)
    aretry, acancel, adelete, abatch = twin(retry), twin(cancel), twin(delete), twin(batch)
    aretry_all, acancel_all, adelete_all = twin(retry_all), twin(cancel_all), twin(delete_all)
    achoose, achange = twin(choose), twin(change)

    def _ended(self, job_id: int) -> Job | None:
        if self._database.read(lambda tx: self._outline(tx, job_id)).state not in FINAL_STATES:
            return None
        job = self.get(job_id)
        return job if job.state in FINAL_STATES else None  # it may have been retried just now

    _aended = twin(_ended)

    def _pauses(self, job_id: int, timeout: Duration | None) -> Iterator[float]:
        if self._database.ambient:
            raise InvalidState(
                f"Job {job_id} may be held up by this open transaction. Wait after the block."
            )
        yield from backoff(timeout, longest=0.1)
        limit = seconds(timeout or 0, "timeout")
        raise TimeoutError(f"Job {job_id} did not finish in {limit:g} s. Is a worker running?")

    def _get(self, tx: Transaction, job_id: int) -> Job:
        return records.jobs_of(tx, self._core, [_row(tx, job_id, COLUMNS)])[0]

    def _outline(self, tx: Transaction, job_id: int) -> Job:
        return records.outline_of(self._core, _row(tx, job_id, OUTLINE))

    def _repair(self, tx: Transaction, action: Action, job_id: int) -> int:
        """Returns the id, or raises the reason why nothing could be done."""
        repair = REPAIRS[action]
        if repair.apply(tx, self._core, [check_id(job_id, "job")], "on request"):
            return job_id
        if (job := self._outline(tx, job_id)).state == repair.done:
            return job_id
        states = repair.usual_states + repair.other_states
        if job.state in states:
            why = f"another job has its unique key {job.unique!r}. Cancel that one first"
        else:
            why = f"its state is {job.state}, not one of: {', '.join(states)}"
        raise InvalidState(f"Job {job_id} cannot be {repair.done}: {why}.")


def _row(tx: Transaction, job_id: int, columns: dict[str, str]) -> Row:
    sql = " UNION ALL ".join(f"SELECT {c} FROM {t} WHERE id = :id" for t, c in columns.items())
    for row in tx.rows(sql, id=check_id(job_id, "job")):
        return row
    raise NotFound(f"There is no job {job_id}. Its transaction may not have committed.")


def check_page(limit: int | None, before: int | None) -> dict[str, int]:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise ConfigurationError(f"limit is a whole number from 0, or None, not {limit!r}.")
    return {
        "limit": LAST_ID if limit is None else min(limit, LAST_ID),
        "before": LAST_ID if before is None else check_id(before, "id"),
    }
