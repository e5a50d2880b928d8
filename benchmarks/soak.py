"""Run a steady load with retention on, and check that memory, tables and logs stay flat."""

import argparse
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import psutil
from sqlalchemy import make_url, text

from ensue.storage.schema import metadata
from tests.support.databases import BACKENDS, autocommit_engine
from tests.support.servers import SERVERS

from .__main__ import database, start_server
from .contenders.mixed import JOBS_PER_SECOND, Mixed
from .methods import SPAWN
from .report import print_cells

SAMPLES_PER_THIRD = 30
MB = 1e6
# A log's size moves in steps: SQLite's is cut back to 4 MiB, and PostgreSQL's files have 16.
LOG_STEPS = {"sqlite": 2**22 / MB, "postgresql": 2**24 / MB, "mysql": 0}


@dataclass
class Soaked:
    """One database, with its worker and its producer."""

    url: str
    server: object
    processes: list

    def ask(self, sql):
        with autocommit_engine(self.url).connect() as connection:
            return float(connection.scalar(text(sql)) or 0)

    def sample(self):
        if not all(process.is_alive() for process in self.processes):
            sys.exit(f"A process on {self.url} has ended.")
        tables, log = self._bytes()
        return {
            "worker memory, MB": psutil.Process(self.processes[0].pid).memory_info().rss / MB,
            "rows": sum(self.rows().values()),
            "tables and indexes, MB": tables / MB,
            "log, MB": log / MB,
        }

    def rows(self):
        with autocommit_engine(self.url).connect() as connection:
            count = "SELECT count(*) FROM {}".format
            return {table: connection.scalar(text(count(table))) for table in metadata.tables}

    def succeeded(self):
        return self.ask("SELECT sum(succeeded) FROM ensue_tallies WHERE slot = 0")

    def _bytes(self):
        """Of the tables, and of the log: WAL, or InnoDB's redo and undo files."""
        name = make_url(self.url).database
        if not self.server:
            return Path(name).stat().st_size, Path(f"{name}-wal").stat().st_size
        if self.url.startswith("postgresql"):
            tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
            return self.ask(tables), self.ask("SELECT sum(size) FROM pg_ls_waldir()")
        data = self.server.directory / "data"
        logs = "ib_logfile*", "#innodb_redo/*", "ibdata*", "undo*"
        return _size(data, f"{name}/*"), _size(data, *logs)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=15, help="default: 15")
    seconds = parser.parse_args().minutes * 60
    if not seconds >= 30:
        parser.error("--minutes must be at least 0.5")
    age = min(seconds / 15, 60)
    with ExitStack() as stack:
        soaked = {backend: _start(backend, age, stack) for backend in BACKENDS}
        thirds = [_peaks(soaked, seconds / 3)]
        began, before = time.monotonic(), {name: each.succeeded() for name, each in soaked.items()}
        thirds += [_peaks(soaked, seconds / 3) for _ in range(2)]
        rates = []
        for backend, each in soaked.items():
            rates.append((each.succeeded() - before[backend]) / (time.monotonic() - began))
            left = ", ".join(f"{n:,} in {table}" for table, n in each.rows().items() if n >= 100)
            print(f"{backend}: {rates[-1]:.0f} jobs a second. Rows at the end: {left}.")
    lines = [line for backend in BACKENDS for line in _lines(backend, thirds)]
    print_cells(("Peak of", "Database", "First third", "Middle third", "Last third", ""), lines)
    print(f"{seconds / 60:g} minutes, with a retention of {age:g} s.")
    if min(rates) < 0.8 * JOBS_PER_SECOND:
        sys.exit(f"The load of {JOBS_PER_SECOND} jobs a second was not sustained.")
    sys.exit(any(line[-1] != "flat" for line in lines))


def _start(backend, age, stack):
    server = start_server(backend, stack) if backend in SERVERS else None
    url = stack.enter_context(database(server))
    if backend == "postgresql":
        # At the stock five minutes, the WAL takes ten just to reach its working size.
        with autocommit_engine(url).connect() as connection:
            connection.execute(text("ALTER SYSTEM SET checkpoint_timeout = 60"))
            connection.execute(text("SELECT pg_reload_conf()"))
    with closing(Mixed(url, age).app) as app:
        app.migrate()
        app.drain()  # which stores the subscriptions before the first event
    roles = Mixed.work, Mixed.produce
    processes = [SPAWN.Process(target=_play, args=(role, url, age)) for role in roles]
    for process in processes:
        process.start()
        stack.callback(process.join)
        stack.callback(process.kill)
    return Soaked(url, server, processes)


def _play(role, url, age):
    role(Mixed(url, age))


def _peaks(soaked, seconds):
    """Cleaning and checkpoints make saw teeth, whose peaks are what has to fit."""
    began, peaks = time.monotonic(), {backend: {} for backend in soaked}
    for step in range(1, SAMPLES_PER_THIRD + 1):
        time.sleep(max(began + seconds * step / SAMPLES_PER_THIRD - time.monotonic(), 0))
        for backend, each in soaked.items():
            for gauge, value in each.sample().items():
                peaks[backend][gauge] = max(peaks[backend].get(gauge, 0), value)
    return peaks


def _lines(backend, thirds):
    for gauge in thirds[0][backend]:
        first, middle, last = (peaks[backend][gauge] for peaks in thirds)
        flat = last <= middle + _allowance(backend, gauge, middle)
        figures = (f"{value:,.{0 if gauge == 'rows' else 1}f}" for value in (first, middle, last))
        yield gauge, backend, *figures, "flat" if flat else "GROWING"


def _allowance(backend, gauge, middle):
    """How much a flat line may still rise."""
    share = 0.05 if "memory" in gauge else 0.1
    return max(share * middle, LOG_STEPS[backend] if "log" in gauge else 0)


def _size(directory, *patterns):
    return sum(path.stat().st_size for pattern in patterns for path in directory.glob(pattern))


if __name__ == "__main__":
    main()
