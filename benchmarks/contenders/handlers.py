"""Jobs that are more like real ones: slow, failing or transactional."""

import asyncio
import logging
import os
import time

from sqlalchemy import text

from ensue import Retry, current_job

from .ours import SyncTask


class Sleeper(SyncTask):
    """Each job's result is its process, and when its handler began and ended."""

    label, nap = "def, 10 ms", 0.01

    def register(self, handler):
        @self.app.task(name="job")
        def job(payload: str) -> tuple[int, float, float]:
            began = time.monotonic()
            time.sleep(self.nap)
            return os.getpid(), began, time.monotonic()

        self.task = job


class AsyncSleeper(Sleeper):
    label = "async def, 10 ms"

    def register(self, handler):
        @self.app.task(name="job")
        async def job(payload: str) -> tuple[int, float, float]:
            began = time.monotonic()
            await asyncio.sleep(self.nap)
            return os.getpid(), began, time.monotonic()

        self.task = job


class LongSleeper(Sleeper):
    label, nap = "def, 1 s", 1


class LongAsyncSleeper(AsyncSleeper):
    label, nap = "async def, 1 s", 1


class Failing(SyncTask):
    """Every tenth job fails once, and is retried with no wait."""

    label = "10% failures"
    backlog = 50_000
    succeeded = (
        f"{SyncTask.succeeded} AND attempts = CASE WHEN payload LIKE '%true%' THEN 2 ELSE 1 END"
    )

    def register(self, handler):
        logging.getLogger("ensue").addHandler(logging.NullHandler())

        @self.app.task(name="job", retry=Retry(delay=0))
        def job(payload: str, fails: bool) -> None:
            if fails and current_job().attempt == 1:
                raise ConnectionError("The other side hung up")

        self.task = job

    def put_batches(self, batches):
        for batch in batches:
            self.task.enqueue_many([(payload, n % 10 == 0) for n, payload in enumerate(batch)])


class Transactional(SyncTask):
    label = "transactional, inserting a row"
    backlog = 5000
    succeeded = "SELECT count(*) FROM effects"

    def register(self, handler):
        insert = text("INSERT INTO effects VALUES (:job, :payload)")

        @self.app.task(name="job", transactional=True)
        def job(payload: str) -> None:
            job = current_job()
            job.tx.execute(insert, {"job": job.id, "payload": payload})

        self.task = job

    def install(self):
        super().install()
        with self.app.transaction() as tx:
            tx.execute(text("CREATE TABLE effects (job BIGINT PRIMARY KEY, payload TEXT)"))
