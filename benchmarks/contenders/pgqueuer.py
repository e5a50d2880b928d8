"""pgqueuer on asyncpg and uvloop, with its default, durable tables."""

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from . import Contender


class PgQueuer(Contender):
    label = "pgqueuer"
    unfinished = ("SELECT 1 FROM pgqueuer ORDER BY id DESC LIMIT 1",)
    succeeded = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"

    def __init__(self, url, handler):
        self.url = url
        self.handler = handler

    def install(self):
        self._run(Queries.install)

    def put_each(self, payloads):
        async def put(queries):
            for payload in payloads:
                await queries.enqueue("job", payload.encode())

        self._run(put)

    def put_batches(self, batches):
        async def put(queries):
            for batch in batches:
                payloads = [payload.encode() for payload in batch]
                await queries.enqueue(["job"] * len(batch), payloads, [0] * len(batch))

        self._run(put)

    def work(self):
        async def work():
            async with asyncpg.create_pool(self.url, min_size=4, max_size=4) as pool:
                manager = QueueManager(Queries(AsyncpgPoolDriver(pool)))

                @manager.entrypoint("job")
                async def job(job):
                    self.handler(job.payload)

                await manager.run(batch_size=500)

        uvloop.run(work())

    def _run(self, operation):
        # One connection enqueues faster than a pool, which resets each one it takes back.
        async def run():
            connection = await asyncpg.connect(self.url)
            await operation(Queries(AsyncpgDriver(connection)))
            await connection.close()

        uvloop.run(run())
