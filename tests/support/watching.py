"""Watching workers, and holding their handlers up, from this process or another."""

import os
from pathlib import Path

from sqlalchemy import text

from .waiting import wait_until


class Marks:
    """Notes in files, which outlive a killed process. Handlers leave them and wait for them."""

    def __init__(self, directory):
        self._directory = Path(directory)

    def add(self, name, value=None):
        """The value is by default the id of this process."""
        with (self._directory / f"{name}.marks").open("a") as file:
            file.write(f"{os.getpid() if value is None else value}\n")

    def __getitem__(self, name):
        path = self._directory / f"{name}.marks"
        return list(map(int, path.read_text().split("\n")[:-1])) if path.exists() else []

    def wait(self, name, count=1):
        wait_until(lambda: len(self[name]) >= count, timeout=60)
        return self[name]


def sql(engine, statement, **params):
    """Commits one statement, and returns its rows."""
    with engine.begin() as connection:
        result = connection.execute(text(statement), params)
        return list(map(tuple, result)) if result.returns_rows else []


def reaches(app, job, state):
    """The job, once it is in that state."""
    __tracebackhide__ = True
    return wait_until(lambda: (found := app.jobs.get(job.id)).state == state and found)


def log_kinds(app, job):
    return [line.kind for line in app.jobs.log(job.id)]


def wait_for_beats(app, seconds):
    """Returns once every worker has been seen that much later than now, by the database's clock."""
    began = app.status().time

    def all_seen():
        times = [worker.seen_at for worker in app.status().workers]
        return times and (min(times) - began).total_seconds() >= seconds

    wait_until(all_seen, timeout=60)
