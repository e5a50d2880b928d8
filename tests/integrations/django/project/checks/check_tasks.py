import json
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.test import TestCase, TransactionTestCase
from django.utils import timezone
from shop.api import exceptions, signals, tasks
from shop.handlers import note
from shop.jobs import app
from shop.models import Note
from shop.tasks import add, count_notes, introspect, parse

from ensue.testing import isolated


class Checks:
    def test_results_context_and_errors(self):
        with suppress(KeyError), transaction.atomic():
            add.enqueue(0)
            raise KeyError
        results = good, bad, curious = add.enqueue(1, b=2), parse.enqueue("{"), introspect.enqueue()
        self.assertEqual(add.get_result(good.id).status, "READY")
        app.drain()
        for each in results:
            each.refresh()
        self.assertEqual((good.return_value, good.attempts), ({"sum": 3}, 1))
        self.assertTrue(good.enqueued_at <= good.started_at <= good.finished_at)
        again = add.get_result(good.id)
        self.assertEqual((again.args, again.kwargs), ([1], {"b": 2}))
        self.assertEqual(curious.return_value, [curious.id, 1])
        self.assertEqual(bad.status, "FAILED")
        self.assertEqual([each.exception_class for each in bad.errors], [json.JSONDecodeError])
        self.assertIn("json.loads(text)", bad.errors[0].traceback)

    def test_priority_queue_and_run_after(self):
        with isolated(app) as t:
            add.using(run_after=timezone.now() + timedelta(hours=1), priority=100).enqueue(4)
            add.using(priority=-100).enqueue(3)
            add.enqueue(2)
            first = add.using(priority=100, queue_name="mail").enqueue(1)
            self.assertEqual(t.drain(), 3)
            t.advance(3600)
            t.drain()
        self.assertEqual([each.text[0] for each in Note.objects.order_by("id")], list("1234"))
        task = add.get_result(first.id).task
        self.assertEqual((task.priority, task.queue_name), (100, "mail"))

    async def test_async(self):
        await Note.objects.acreate(text="one")
        result = await count_notes.aenqueue()
        await app.adrain()
        await result.arefresh()
        self.assertEqual(result.return_value, 1)


class InTransactionTestCase(Checks, TransactionTestCase):
    pass


class InTestCase(Checks, TestCase):
    def test_signals(self):
        heard = []

        def hear(task_result, **_):
            heard.append((task_result.id, task_result.status))

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
            self.addCleanup(signal.disconnect, hear)
        for text, ending in (("1", "SUCCESSFUL"), ("{", "FAILED")):
            result = parse.enqueue(text)
            app.drain()
            self.assertEqual(heard, [(result.id, each) for each in ("READY", "RUNNING", ending)])
            heard.clear()

    def test_what_is_not_a_result_or_not_json(self):
        for id in ("987654", "", "nonsense", "-1", "9" * 30, str(note.enqueue("ours").id)):
            with self.subTest(id), self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.default_task_backend.get_result(id)
        with self.assertRaises(TypeError):
            add.enqueue(object())
        self.assertEqual(app.jobs.count(), 1)
