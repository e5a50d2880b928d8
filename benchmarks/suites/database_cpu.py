"""What a job costs the database server, which bounds what one server can do for many workers."""

import psutil
from sqlalchemy import make_url, text

from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import drained, fill
from benchmarks.report import Measurement, Row, figure
from tests.support.databases import autocommit_engine
from tests.support.waiting import wait_until


class OneWorker(SyncTask):
    label, processes = "1 worker", 1


class TwoWorkers(SyncTask):
    label, processes = "2 workers", 2


class FourWorkers(SyncTask):
    label, processes = "4 workers", 4


@figure("{:.1f} µs")
def server_CPU_per_job(contender, url, scale):
    """Over a drain, and the clearing away of the rows that it deleted. Enqueueing is left out."""
    fill(contender, url, count := int(contender.backlog * scale))
    server = _listener(make_url(url).port)
    before = _cpu_seconds(server)
    with drained(contender, url, count, contender.processes):
        pass
    _clear_away(url)
    return (_cpu_seconds(server) - before) / count * 1e6


def _listener(port):
    listening = (each for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN)
    return psutil.Process(next(each.pid for each in listening if each.laddr.port == port))


def _cpu_seconds(server):
    """A child that has exited is in its parent's count, so the parent must reap none meanwhile."""
    server.suspend()
    try:
        times = [each.cpu_times() for each in (server, *server.children(recursive=True))]
    finally:
        server.resume()
    return sum(
        each.user + each.system + each.children_user + each.children_system for each in times
    )


def _clear_away(url):
    unpurged = text("SHOW GLOBAL STATUS LIKE 'Innodb_history_list_length'")
    with autocommit_engine(url).connect() as database:
        if database.dialect.name == "postgresql":
            database.execute(text("VACUUM ensue_jobs, ensue_history"))
        else:
            wait_until(lambda: database.execute(unpurged).one().Value == "0", timeout=120)


ROWS = [
    Row(Measurement(server_CPU_per_job, contender, backend))
    for backend in ("postgresql", "mysql")
    for contender in (OneWorker, TwoWorkers, FourWorkers)
]
