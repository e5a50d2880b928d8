"""How each figure is measured, the same way for every contender."""

import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import psutil
from sqlalchemy import text

from tests.support.databases import autocommit_engine

from . import roles
from .report import figure

SPAWN = multiprocessing.get_context("spawn")
RATE = "{:,.0f}/s"
PATIENCE = 900


@figure(RATE)
def single(contender, url, scale):
    """One commit each."""
    return in_fresh_process(roles.put_singly, contender, url, int(10_000 * scale))


@figure(RATE)
def bulk(contender, url, scale):
    return in_fresh_process(roles.put_in_bulk, contender, url, int(100_000 * scale))


@figure(RATE)
def drain(contender, url, scale):
    """Handler runs, from the worker's start until the database shows every job finished."""
    fill(contender, url, count := int(contender.backlog * scale))
    with drained(contender, url, count) as (_, rate):
        return rate


@figure("{:.0f} MB")
def peak_memory(contender, url, scale):
    fill(contender, url, count := int(1_000_000 * scale))
    with drained(contender, url, count) as ([worker], _):
        # Unlike getrusage, Linux resets this mark at exec, so it leaves out the parent.
        status = Path(f"/proc/{worker.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e6


@figure("{:.2f} ms", less_is_better=True)
def p50_latency(contender, url, scale):
    """From the enqueue call to the handler's start, in another, idle process."""
    warm_up, count = contender.tasks + 4, int(150 * scale)
    in_fresh_process(roles.install, contender, url)
    with _working(contender, url, report_latency=True) as (_, receive):
        receive()
        in_fresh_process(roles.put_now_and_then, contender, url, 4 + count)
        return median([receive() for _ in range(warm_up + count)][warm_up:]) * 1000


@figure("{:.1f}%")
def idle_cpu(contender, url, scale):
    """As a share of one core."""
    in_fresh_process(roles.install, contender, url)
    with _working(contender, url) as ([worker], receive):
        receive()
        time.sleep(3)
        return psutil.Process(worker.pid).cpu_percent(interval=10 * scale)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def fill(contender, url, count, payload=roles.PAYLOAD, per_call=roles.BATCH):
    in_fresh_process(roles.fill, contender, url, count, payload, per_call)
    # Do now what autovacuum would within a minute. Without it pgqueuer is a third slower.
    if url.startswith("postgresql"):
        with autocommit_engine(url).connect() as database:
            database.execute(text("ANALYZE"))


@contextmanager
def drained(contender, url, count, processes=1):
    """Yield workers that have just finished `count` items, and their handler runs per second."""
    runs = count * contender.runs_per_item
    probes = [text(probe) for probe in contender.unfinished]
    with contender.beside(url), autocommit_engine(url).connect() as database:
        earlier = {"earlier": database.scalar(text(contender.earlier))}
        with _working(contender, url, processes) as (workers, receive):
            started = receive()
            while not (ended := _time_if_finished(database, probes, earlier)):
                alive = all(worker.is_alive() for worker in workers)
                if not alive or time.monotonic() > started + PATIENCE:
                    raise RuntimeError(f"{contender.label}: the worker did not finish")
                time.sleep(0.01)
            if contender.succeeded:
                found = database.scalar(text(contender.succeeded), earlier)
                if found != runs:
                    raise RuntimeError(f"{contender.label}: {found} of {runs} jobs succeeded")
            yield workers, runs / (ended - started)


def _time_if_finished(database, probes, parameters):
    """A query sees the database as of its start, however many deleted rows it then wades past."""
    for probe in probes:
        asked = time.monotonic()
        if database.execute(probe, parameters).all():
            return None
    return asked


@contextmanager
def _working(contender, url, processes=1, report_latency=False):
    """Yield worker processes that start together, and a function that receives their reports."""
    reader, writer = SPAWN.Pipe(duplex=False)
    arguments = contender, url, writer, SPAWN.Barrier(processes), report_latency
    workers = [SPAWN.Process(target=roles.work, args=arguments) for _ in range(processes)]
    for worker in workers:
        worker.start()
    writer.close()

    def receive():
        if not reader.poll(60):
            raise TimeoutError(f"{contender.label}: the worker has reported nothing for a minute")
        return reader.recv()

    try:
        yield workers, receive
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
        reader.close()
