"""Databases that are crowded in one way each, with jobs that a worker has no business with."""

from contextlib import closing, contextmanager

from sqlalchemy import case, create_engine, text

from benchmarks import roles
from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import drained, fill
from ensue.jobs.enqueue import LANE_SEPARATOR
from tests.support.databases import sync_url

from .copying import HOUR, SECOND, copying, joined, scattered

FINISHED, FUTURE, UNKNOWN, NAMES, BEHIND_SNAPSHOT = 5_000_000, 1_000_000, 1_000_000, 1000, 500_000
FIRST_COPY, REALLY_RUN = 10, 1000


def finished(url, scale):
    """Over the last five days, which default retention keeps."""

    def changes(n):
        at = copier.when(n, FINISHED)
        times = dict.fromkeys(("created_at", "run_at", "started_at", "finished_at"), at)
        return {"id": FIRST_COPY + n, **times}

    with _crowding(url, scale, FINISHED) as copier:
        copier.copy("ensue_history", "state = 'succeeded'", FINISHED, changes)


def future(url, scale):
    """Of the very task that is measured, and due over the next week."""

    def changes(n):
        due = copier.now + 12 * HOUR + scattered(n) * 60 * SECOND
        return {"id": FIRST_COPY + n, "run_at": due, "wake_at": due}

    with _crowding(url, scale, FUTURE) as copier:
        copier.copy("ensue_jobs", "state = 'scheduled'", FUTURE, changes)


def unknown(url, scale):
    """Due, in the same queue, and named so as to sort on both sides of the measured task."""

    def changes(n):
        number = n // 100 % NAMES
        name = joined(case((number % 2 == 0, "alien_"), else_="stranger_"), number)
        return {"id": FIRST_COPY + n, "name": name, "lane": joined(name, LANE_SEPARATOR, "default")}

    with _crowding(url, scale, UNKNOWN) as copier:
        copier.copy("ensue_jobs", "state = 'ready'", UNKNOWN, changes)


def old_snapshot(url, scale):
    """Returns the connection that holds it. These jobs really run, to leave their dead rows."""
    roles.install(SyncTask, url)
    holder = create_engine(sync_url(url), isolation_level="REPEATABLE READ").connect()
    holder.execute(text("SELECT count(*) FROM ensue_jobs"))
    fill(SyncTask, url, count := int(BEHIND_SNAPSHOT * scale))
    with drained(SyncTask, url, count):
        return holder


@contextmanager
def _crowding(url, scale, count):
    """Makes a job in each state to copy. A few run after the copies, so that the newest id of
    all is in history, and the next one follows it.
    """
    queue = SyncTask(url, lambda payload: None)
    with closing(queue.app):
        queue.put_each([roles.PAYLOAD])
        queue.app.drain()
        queue.task.using(delay=86_400).enqueue(roles.PAYLOAD)
        queue.put_each([roles.PAYLOAD])
        queue.app.close()
        with copying(url, scale) as copier:
            yield copier
            first = FIRST_COPY + copier.scaled(count)
            ready = "state = 'ready' AND name = 'job'"
            copier.copy("ensue_jobs", ready, REALLY_RUN, lambda n: {"id": first + n})
        queue.app.drain()
