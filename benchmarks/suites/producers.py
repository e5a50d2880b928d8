"""Many producers at once, each enqueueing one job a call."""

import asyncio
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from itertools import repeat

from sqlalchemy import text

from benchmarks import roles
from benchmarks.contenders.ours import AsyncTask, SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer, PooledPgQueuer
from benchmarks.methods import RATE, in_fresh_process
from benchmarks.report import AtLeast, Measurement, Row, figure
from benchmarks.roles import PAYLOAD
from tests.support.databases import BACKENDS, autocommit_engine

PRODUCERS, JOBS_EACH = 32, 500
# From a fresh process, which spares each producer the imports.
FORK = multiprocessing.get_context("fork")


@figure(RATE)
def from_32_asyncio_tasks(contender, url, scale):
    return _rate(_in_tasks, contender, url, scale)


@figure(RATE)
def from_32_threads(contender, url, scale):
    return _rate(_in_threads, contender, url, scale)


@figure(RATE)
def from_32_processes(contender, url, scale):
    return _rate(_in_processes, contender, url, scale)


def _rate(produce, contender, url, scale):
    """From the first one's start to the last one's end, once all have connected and put a job."""
    count = int(JOBS_EACH * scale)
    in_fresh_process(roles.install, contender, url)
    marks = in_fresh_process(produce, contender, url, count)
    with autocommit_engine(url).connect() as database:
        if (found := database.scalar(text(contender.waiting))) != PRODUCERS * (count + 1):
            raise RuntimeError(f"{contender.label}: {found} of {PRODUCERS * (count + 1)} stored")
    return PRODUCERS * count / (max(map(max, marks)) - min(map(min, marks)))


def _in_tasks(contender, url, count):
    queue, together = contender(url, None), asyncio.Barrier(PRODUCERS)

    async def produce(put):
        await put(PAYLOAD)
        await together.wait()
        began = time.monotonic()
        for _ in range(count):
            await put(PAYLOAD)
        return began, time.monotonic()

    async def produce_all():
        async with queue.producers(PRODUCERS) as puts:
            return await asyncio.gather(*map(produce, puts))

    return queue.run_loop(produce_all())


def _in_threads(contender, url, count):
    queue = contender(url, None)
    return _in_pool(ThreadPoolExecutor(PRODUCERS), lambda: queue, count)


def _in_processes(contender, url, count):
    contender(url, None)  # For its imports.
    return _in_pool(ProcessPoolExecutor(PRODUCERS, FORK), partial(contender, url, None), count)


def _in_pool(pool, get_queue, count):
    with FORK.Manager() as manager, pool:
        together = manager.Barrier(PRODUCERS, timeout=60)
        runs = [pool.submit(_produce, get_queue, together, count) for _ in range(PRODUCERS)]
        return [run.result() for run in runs]


def _produce(get_queue, together, count):
    marks = []

    def payloads():
        yield PAYLOAD
        together.wait()
        marks.append(time.monotonic())
        yield from repeat(PAYLOAD, count)
        marks.append(time.monotonic())

    get_queue().put_each(payloads())
    return marks


# Which of these is quicker depends on the machine, so the target is held against both.
IN_ONE_PROCESS = [
    Measurement(from_32_asyncio_tasks, peer, "postgresql") for peer in (PgQueuer, PooledPgQueuer)
]

ROWS = [
    Row(Measurement(method, ours, backend), peer, peer and AtLeast(2))
    for method, ours, peers in [
        (from_32_asyncio_tasks, AsyncTask, IN_ONE_PROCESS),
        (from_32_threads, SyncTask, IN_ONE_PROCESS),
        (from_32_processes, SyncTask, [Measurement(from_32_processes, PgQueuer, "postgresql")]),
    ]
    for backend in BACKENDS
    for peer in (peers if backend == "postgresql" else [None])
]
