"""DBOS at its fastest: workflows called directly, with no queue, and SQLite in WAL mode."""

from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

from dbos import DBOS
from sqlalchemy import text

from tests.support.databases import autocommit_engine


class DbosWorkflow:
    label = "DBOS"
    outside = True
    flows = 800

    def __init__(self, url):
        on_sqlite = url.startswith("sqlite")
        # More threads only contend for SQLite's one write lock.
        self.threads = 1 if on_sqlite else 4
        if on_sqlite:
            with autocommit_engine(url).connect() as database:
                database.execute(text("PRAGMA journal_mode = WAL"))
        DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})

        @DBOS.step()
        def step(payload):
            return payload

        @DBOS.workflow()
        def flow(payload):
            return step(step(step(payload)))

        self.flow = flow

    def __enter__(self):
        DBOS.launch()
        return self

    def __exit__(self, *error):
        DBOS.destroy()

    def complete(self, numbers, payload):
        with ThreadPoolExecutor(self.threads) as pool:
            list(pool.map(self.flow, repeat(payload, len(numbers))))

    def finished(self):
        return len(DBOS.list_workflows(status="SUCCESS"))
