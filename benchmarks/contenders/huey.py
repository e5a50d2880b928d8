"""huey on SQLite, with fsync: one thread, polling every millisecond."""

from itertools import chain

from huey import SqliteHuey

from . import Contender


class Huey(Contender):
    label = "huey"
    outside = True
    backlog = 20_000
    unfinished = ("SELECT 1 FROM task ORDER BY id DESC LIMIT 1",)

    def __init__(self, url, handler):
        path = url.removeprefix("sqlite:///")
        self.huey = SqliteHuey(filename=path, fsync=True, create_tables=False)

        @self.huey.task()
        def job(payload):
            handler(payload)

        self.task = job

    def install(self):
        self.huey.storage.initialize_schema()

    def put_each(self, payloads):
        for payload in payloads:
            self.task(payload)

    def put_batches(self, batches):
        """huey has no bulk call."""
        self.put_each(chain.from_iterable(batches))

    def work(self):
        self.huey.create_consumer(
            periodic=False, initial_delay=0.001, backoff=1, max_delay=0.001
        ).run()
