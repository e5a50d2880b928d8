"""Drain and latency in a crowded database, as a share of those in an empty one."""

from itertools import cycle

from sqlalchemy import text

from benchmarks import methods
from benchmarks.big import crowds
from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import drain
from benchmarks.report import AtLeast, AtMost, Measurement, Row, figure
from tests.support.databases import BACKENDS, autocommit_engine

TASKS, QUEUES, PER_CALL = 200, 20, 50


class Crowded(SyncTask):
    """Its database is seeded once, so it looks only at jobs newer than all of history."""

    earlier = "SELECT max(id) FROM ensue_history"
    unfinished = ("SELECT 1 FROM ensue_jobs WHERE id > :earlier ORDER BY id DESC LIMIT 1",)
    succeeded = f"{SyncTask.succeeded} AND id > :earlier"

    def __init__(self, url, handler):
        super().__init__(url, handler)
        self.engine = autocommit_engine(url)

    def install(self):
        """Clears up after the last measurement, whose worker was killed."""
        with self.engine.connect() as database:
            database.execute(text("DELETE FROM ensue_jobs WHERE state = 'running'"))
            database.execute(text("DELETE FROM ensue_workers"))
            if database.dialect.name == "postgresql":
                database.execute(text("VACUUM (INDEX_CLEANUP ON) ensue_jobs"))


class BesideFinished(Crowded):
    label = f"beside {crowds.FINISHED:,} finished jobs"
    seed = staticmethod(crowds.finished)


class BesideFuture(Crowded):
    label = f"beside {crowds.FUTURE:,} future jobs"
    seed = staticmethod(crowds.future)


class BesideUnknown(Crowded):
    label = f"beside {crowds.UNKNOWN:,} jobs of {crowds.NAMES:,} unknown names"
    seed = staticmethod(crowds.unknown)


class BehindSnapshot(Crowded):
    label = f"after {crowds.BEHIND_SNAPSHOT:,} jobs behind an open snapshot"
    seed = staticmethod(crowds.old_snapshot)

    def install(self):
        super().install()
        holders = """SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND state = 'idle in transaction' AND backend_xmin IS NOT NULL"""
        with self.engine.connect() as database:
            if not database.scalar(text(holders)):
                raise RuntimeError("The old snapshot is no longer open")


class ManyTasks(SyncTask):
    """Each call that enqueues is for the next task."""

    label = f"{TASKS} tasks in {QUEUES} queues"
    tasks = TASKS

    def register(self, handler):
        def declare(number):
            @self.app.task(name=f"job_{number}", queue=f"queue_{number % QUEUES}")
            def job(payload: str) -> None:
                handler(payload)

            return job

        self.turns = cycle([declare(number) for number in range(TASKS)])

    def put_each(self, payloads):
        for payload in payloads:
            next(self.turns).enqueue(payload)

    def put_batches(self, batches):
        for batch in batches:
            for at in range(0, len(batch), PER_CALL):
                next(self.turns).enqueue_many([(payload,) for payload in batch[at : at + PER_CALL]])


@figure(methods.p50_latency.template)
def brief_p50_latency(contender, url, scale):
    """From half as many jobs, since there are so many cases."""
    return methods.p50_latency(contender, url, scale / 2)


ROWS = [
    Row(Measurement(method, ours, backend), Measurement(method, SyncTask, backend), target)
    for ours, backends, margin in [
        (BesideFinished, BACKENDS, 0.2),
        (BesideFuture, BACKENDS, 0.2),
        (BesideUnknown, BACKENDS, 0.2),
        (ManyTasks, BACKENDS, 0.2),
        (BehindSnapshot, ["postgresql"], 0.5),
    ]
    for method, target in [(drain, AtLeast(1 - margin)), (brief_p50_latency, AtMost(1 + margin))]
    for backend in backends
]
