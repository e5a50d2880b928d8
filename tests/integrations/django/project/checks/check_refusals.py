"""Run alone, these have no test database, so the settings still name the real one."""

from django.db import connection
from django.test import SimpleTestCase
from shop.handlers import Charge, Joined, note
from shop.jobs import app

from ensue import ConfigurationError
from ensue.testing import isolated

REAL = connection.settings_dict["NAME"]  # tests are found before databases are made


def work():
    with app.worker():
        pass


def transact():
    with app.transaction():
        pass


def drain_isolated():
    with isolated(app) as t:
        t.drain()


class WithoutADatabase(SimpleTestCase):
    def refused(self):
        if connection.settings_dict["NAME"] == REAL:
            return self.assertRaisesRegex(ConfigurationError, "Subclass django.test.TestCase")
        return self.assertRaisesRegex(AssertionError, "not allowed")

    def test_every_call_is_refused(self):
        for call in (
            *(app.drain, app.status, app.migrate, app.clean, app.jobs.count),
            *(work, transact, drain_isolated),
            lambda: note.enqueue("refused"),
            lambda: app.publish(Joined(name="refused")),
            lambda: app.execute(Charge(name="refused")),
        ):
            with self.subTest(call.__name__), self.refused():
                call()

    async def test_async_calls_are_refused(self):
        with self.refused():
            await note.aenqueue("refused")
        with self.refused():
            await app.adrain()
        with self.refused():
            async with app.atransaction():
                pass
