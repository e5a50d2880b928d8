"""pgqueuer on asyncpg and uvloop, with its default, durable tables."""

from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Queries, QueueManager

from . import Contender


class PgQueuer(Contender):
    label = "pgqueuer"
    outside = True
    unfinished = ("SELECT 1 FROM pgqueuer ORDER BY id DESC LIMIT 1",)
    succeeded = "SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'"
    waiting = "SELECT count(*) FROM pgqueuer"
    run_loop = staticmethod(uvloop.run)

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

    @asynccontextmanager
    async def producers(self, count):
        async with AsyncExitStack() as stack:
            each = [await stack.enter_async_context(self._connected()) for _ in range(count)]
            yield [partial(_put, queries) for queries in each]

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
        async def run():
            async with self._connected() as queries:
                await operation(queries)

        uvloop.run(run())

    @asynccontextmanager
    async def _connected(self):
        # One connection enqueues faster than a pool, which resets each one it takes back.
        connection = await asyncpg.connect(self.url)
        yield Queries(AsyncpgDriver(connection))
        await connection.close()


class PooledPgQueuer(PgQueuer):
    """Its producers share ten connections, asyncpg's default, and do not have one each."""

    label = "pgqueuer, pooled"

    @asynccontextmanager
    async def producers(self, count):
        async with asyncpg.create_pool(self.url) as pool:
            yield [partial(_put, Queries(AsyncpgPoolDriver(pool)))] * count


def _put(queries, payload):
    return queries.enqueue("job", payload.encode())
