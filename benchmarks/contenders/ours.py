"""Ensue, with every setting at its default."""

import asyncio
import importlib
import threading
from contextlib import nullcontext

import ensue
from tests.support.databases import autocommit_engine

from . import Contender


class Ensue(Contender):
    unfinished = ("SELECT 1 FROM ensue_jobs ORDER BY id DESC LIMIT 1",)
    succeeded = "SELECT count(*) FROM ensue_history WHERE state = 'succeeded'"
    waiting = "SELECT count(*) FROM ensue_jobs"

    def __init__(self, url, handler):
        # Ensue imports its worker and the driver on first use; the clock starts after imports.
        importlib.import_module("ensue.worker")
        autocommit_engine(url)
        self.app = ensue.App(url)
        self.register(handler)

    def install(self):
        self.app.migrate()

    def work(self):
        with self.app.worker():
            threading.Event().wait()


class SyncTask(Ensue):
    label = "def task"

    def register(self, handler):
        @self.app.task(name="job")
        def job(payload: str) -> None:
            handler(payload)

        self.task = job

    def put_each(self, payloads):
        for payload in payloads:
            self.task.enqueue(payload)

    def put_batches(self, batches):
        for batch in batches:
            self.task.enqueue_many([(payload,) for payload in batch])


class AsyncTask(SyncTask):
    label = "async task"
    run_loop = staticmethod(asyncio.run)

    def register(self, handler):
        @self.app.task(name="job")
        async def job(payload: str) -> None:
            handler(payload)

        self.task = job

    def put_each(self, payloads):
        async def put():
            for payload in payloads:
                await self.task.aenqueue(payload)

        asyncio.run(put())

    def producers(self, count):
        return nullcontext([self.task.aenqueue] * count)
