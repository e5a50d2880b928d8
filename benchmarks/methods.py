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
    with _drained(contender, url, int(contender.backlog * scale)) as (_, rate):
        return rate


@figure("{:.0f} MB")
def peak_memory(contender, url, scale):
    with _drained(contender, url, int(1_000_000 * scale)) as (worker, _):
        # Unlike getrusage, Linux resets this mark at exec, so it leaves out the parent.
        status = Path(f"/proc/{worker.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) * 1024 / 1e6


@figure("{:.2f} ms")
def p50_latency(contender, url, scale):
    """From the enqueue call to the handler's start, in another, idle process."""
    warm_up, count = 5, int(150 * scale)
    in_fresh_process(roles.install, contender, url)
    with _working(contender, url, report_latency=True) as (_, receive):
        receive()
        in_fresh_process(roles.put_now_and_then, contender, url, warm_up + count)
        return median([receive() for _ in range(warm_up + count)][warm_up:]) * 1000


@figure("{:.1f}%")
def idle_cpu(contender, url, scale):
    """As a share of one core."""
    in_fresh_process(roles.install, contender, url)
    with _working(contender, url) as (worker, receive):
        receive()
        time.sleep(3)
        return psutil.Process(worker.pid).cpu_percent(interval=10 * scale)


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def _working(contender, url, report_latency=False):
    """Yield a worker process, and a function that receives what it reports."""
    reader, writer = SPAWN.Pipe(duplex=False)
    worker = SPAWN.Process(target=roles.work, args=(contender, url, writer, report_latency))
    worker.start()
    writer.close()

    def receive():
        if not reader.poll(60):
            raise TimeoutError(f"{contender.label}: the worker has reported nothing for a minute")
        return reader.recv()

    try:
        yield worker, receive
    finally:
        worker.kill()
        worker.join()
        reader.close()


@contextmanager
def _drained(contender, url, count):
    """Yield a worker that has just finished `count` items, and its handler runs per second."""
    in_fresh_process(roles.fill, contender, url, count)
    _analyze(url)
    runs = count * contender.runs_per_item
    probes = [text(probe) for probe in contender.unfinished]
    with (
        contender.beside(url),
        autocommit_engine(url).connect() as database,
        _working(contender, url) as (worker, receive),
    ):
        started = receive()
        while any(database.execute(probe).all() for probe in probes):
            if not worker.is_alive() or time.monotonic() > started + PATIENCE:
                raise RuntimeError(f"{contender.label}: the worker did not finish")
            time.sleep(0.01)
        seconds = time.monotonic() - started
        if contender.succeeded and (found := database.scalar(text(contender.succeeded))) != runs:
            raise RuntimeError(f"{contender.label}: {found} of {runs} jobs succeeded")
        yield worker, runs / seconds


def _analyze(url):
    """Do now what autovacuum would within a minute. Without it pgqueuer is a third slower."""
    if url.startswith("postgresql"):
        with autocommit_engine(url).connect() as database:
            database.execute(text("ANALYZE"))
