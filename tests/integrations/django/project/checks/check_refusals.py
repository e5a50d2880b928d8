"""Run alone, these have no test database, so the settings still name the real one."""

from django.test import SimpleTestCase
from shop.handlers import Charge, Joined, note
from shop.jobs import app

from ensue.testing import isolated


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
    def test_every_call_is_refused(self):
        for call in (
            *(app.drain, app.status, app.migrate, app.clean, app.jobs.count),
            *(work, transact, drain_isolated),
            lambda: note.enqueue("refused"),
            lambda: app.publish(Joined(name="refused")),
            lambda: app.execute(Charge(name="refused")),
        ):
            with self.subTest(call.__name__), self.assertRaisesRegex(AssertionError, "not allowed"):
                call()

    async def test_async_calls_are_refused(self):
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            await note.aenqueue("refused")
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            await app.adrain()
        with self.assertRaisesRegex(AssertionError, "not allowed"):
            async with app.atransaction():
                pass
