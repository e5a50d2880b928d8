import io
import json
from contextlib import suppress
from unittest import mock

from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import Permission, User
from django.core.exceptions import SynchronousOnlyOperation
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.dispatch import Signal
from django.test import TestCase, TransactionTestCase
from shop import handlers
from shop.handlers import Account, Charge, Credit, Credits, Joined, Welcome, careful, note
from shop.jobs import app, archive
from shop.models import Customer, Note

from checks import notes
from ensue import ConfigurationError, Rejected
from ensue.integrations.django import DjangoApp
from ensue.testing import isolated


class Checks:
    def setUp(self):
        self.assertEqual((app.jobs.count(), app.events.list()), (0, []), "left by another test")

    def test_calls_join_atomic(self):
        with transaction.atomic():
            note.enqueue("outer")
            with suppress(KeyError), transaction.atomic():
                note.enqueue("inner, undone")
                raise KeyError
            with transaction.atomic():
                note.enqueue("inner")
        with suppress(KeyError), transaction.atomic():
            with transaction.atomic():
                note.enqueue("undone with the outer")
                app.publish(Joined(name="undone"))
            raise KeyError
        app.drain()
        self.assertEqual((notes(), app.events.list()), (["inner", "outer"], []))

    def test_the_orm_joins_our_transaction(self):
        for text in ("kept", "undone"):
            with suppress(KeyError), app.transaction():
                handlers.write(text)
                note.enqueue(f"job {text}")
                if text == "undone":
                    raise KeyError
        app.drain()
        self.assertEqual(notes(), ["job kept", "kept"])

    def test_atomic_requests(self):
        self.client.get("/order/fine")
        with self.assertRaises(ValueError):
            self.client.get("/order/fail")
        app.drain()
        self.assertEqual(notes(), ["fine"])

    def test_writes_commit_only_with_success(self):
        jobs = [careful.enqueue(then) for then in ("succeed", "fail", "catch", "savepoint")]
        app.drain()
        self.assertEqual(notes(), ["after savepoint", "after succeed", "savepoint", "succeed"])
        jobs = [app.jobs.get(job.id) for job in jobs]
        self.assertEqual([job.state for job in jobs], ["succeeded", "dead", "dead", "succeeded"])
        self.assertIn("wrap the statement in atomic()", jobs[2].error)

    def test_a_signal_leads_through_saga_command_aggregate_and_projection(self):
        Customer.objects.create(name="ada").save()
        Customer(name="from a fixture").save_base(raw=True)
        with isolated(app) as t:
            t.drain()
            self.assertEqual(t.events(Joined), [Joined(name="ada")])
        self.assertEqual(app.sagas.get(Welcome, "ada").status, "finished")
        self.assertEqual(app.load(Account, "ada").credits, 1)
        self.assertEqual(notes(), ["charged ada", "credited ada"])

    def test_commands(self):
        app.execute(Charge(name="ada"))
        with self.assertRaises(Rejected):
            app.execute(Charge(name="nobody"))
        with suppress(KeyError), transaction.atomic():
            app.execute(Charge(name="undone"))
            app.execute(Credit(name="ada"))
            raise KeyError
        self.assertEqual((notes(), app.load(Account, "ada").credits), (["charged ada"], 0))
        app.execute(Credit(name="ada"), expected_version=0)
        self.assertEqual(app.load(Account, "ada").credits, 1)

    def test_the_clock_moves_and_is_put_back(self):
        with isolated(app) as t:
            note.using(delay=900).enqueue("later")
            self.assertEqual(t.drain(), 0)
            t.advance(900)
            self.assertEqual(t.drain(), 1)
            note.enqueue("later")
            with self.assertRaisesRegex(Exception, "(?i)unique|duplicate"):
                t.drain()
        self.assertEqual(notes(), ["later"])
        fresh = note.enqueue("now").id
        self.assertLess(app.jobs.get(fresh).created_at, app.jobs.list()[-1].finished_at)

    async def test_async(self):
        await handlers.anote.aenqueue("async")
        await handlers.relay.aenqueue("relayed")
        for text in ("kept", "undone"):
            with suppress(KeyError):
                async with app.atransaction():
                    await note.aenqueue(text)
                    if text == "undone":
                        raise KeyError
        await app.adrain()
        self.assertEqual(await sync_to_async(notes)(), ["async", "kept", "relayed"])

    async def test_plain_calls_are_refused_on_a_loop(self):
        for call in (lambda: note.enqueue("no"), app.transaction().__enter__, app.migrate):
            with self.assertRaisesRegex(SynchronousOnlyOperation, "aenqueue"):
                call()

    def test_atransaction_joins_atomic_and_nests(self):
        async def group(text):
            async with app.atransaction():
                await note.aenqueue(text)
                with suppress(KeyError):
                    async with app.atransaction():
                        await note.aenqueue(f"inner of {text}")
                        raise KeyError

        async_to_sync(group)("alone")
        for text in ("kept", "undone"):
            with transaction.atomic():
                async_to_sync(group)(text)
                transaction.set_rollback(text == "undone")
        app.drain()
        self.assertEqual(notes(), ["alone", "kept"])

    def test_an_async_command_handlers_calls_join_atomic(self):
        for name in ("kept", "undone"):
            with transaction.atomic():
                app.execute(handlers.Remind(name=name))
                transaction.set_rollback(name == "undone")
        app.drain()
        self.assertEqual(notes(), ["kept"])

    def test_call_command(self):
        note.enqueue("listed")
        call_command("ensue", "jobs", "list", "--json", stdout=(out := io.StringIO()))
        self.assertEqual([job["name"] for job in json.loads(out.getvalue())], ["shop.note"])
        with self.assertRaisesRegex(CommandError, "987654"):
            call_command("ensue", "jobs", "show", "987654")

    def test_the_dashboard_can_ask_for_a_permission(self):
        note.enqueue("on show")
        self.client.force_login(user := User.objects.create(username="u", is_staff=True))
        self.assertContains(self.client.get("/ensue/jobs"), "on show")
        self.assertEqual(self.client.get("/guarded/jobs").status_code, 403)
        user.user_permissions.add(Permission.objects.get(codename="view_note"))
        self.assertContains(self.client.get("/guarded/jobs"), "on show")


class InTestCase(Checks, TestCase):
    def test_mistakes_are_named(self):
        with self.assertRaisesRegex(ConfigurationError, "already has a DjangoApp.*Module"):
            DjangoApp(name="shop")
        with (
            mock.patch.object(app, "_is_fallback", True),
            self.assertRaisesRegex(ConfigurationError, "ENSUE_APP"),
        ):
            DjangoApp(name="found too late")
        with self.assertRaisesRegex(CommandError, "'nope'. --using takes: default, archive"):
            call_command("ensue", "status", using="nope")
        with connection.cursor() as cursor:
            for tx in (connection, transaction.get_connection(), cursor):
                with self.assertRaisesRegex(ConfigurationError, "leave tx= out"):
                    note.using(tx=tx).enqueue("refused")
        app.bridge_signal(signal := Signal(), lambda obj: None)
        with self.assertRaisesRegex(ConfigurationError, "'obj'.*by name: instance, sender, signal"):
            signal.send(None, instance=1)

    def test_settings_may_be_overridden(self):
        with self.modify_settings(INSTALLED_APPS={"append": "django.contrib.humanize"}):
            note.enqueue("accepted")
        self.assertEqual(app.jobs.count(), 1)

    def test_an_alias_that_was_not_asked_for_is_refused(self):
        with self.assertRaisesRegex(AssertionError, "archive"):
            handlers.file_away.enqueue("refused")

    def test_callbacks_can_be_captured(self):
        careful.enqueue("callback")
        with self.captureOnCommitCallbacks(execute=True) as callbacks:
            app.drain()
        app.drain()
        self.assertEqual(len(callbacks), 1)
        self.assertIn("on commit of callback", notes())


class InTransactionTestCase(Checks, TransactionTestCase):
    def test_autocommit_may_be_turned_off_for_a_while_but_not_in_settings(self):
        connection.close()
        with (
            mock.patch.dict(connection.settings_dict, AUTOCOMMIT=False),
            self.assertRaisesRegex(ConfigurationError, "AUTOCOMMIT off"),
        ):
            note.enqueue("refused")
        transaction.set_autocommit(False)
        note.enqueue("undone")
        transaction.rollback()
        transaction.set_autocommit(True)
        self.assertEqual(app.jobs.count(), 0)

    def test_callbacks_may_enqueue_and_cannot_undo_a_success(self):
        jobs = [careful.enqueue(then) for then in ("callback", "callback that fails")]
        app.drain()
        self.assertEqual([app.jobs.get(job.id).state for job in jobs], ["succeeded"] * 2)
        self.assertEqual(Note.objects.filter(text__startswith="on commit").count(), 2)

    def need_a_worker(self):
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            self.skipTest("no other connection can share a database in memory")

    def test_a_rebuild_uses_the_orm(self):
        self.need_a_worker()
        handlers.write("credited by mistake")
        app.execute(Credit(name="ada"))
        app.projections.rebuild(Credits)
        self.assertEqual(notes(), ["credited ada"])

    def test_a_timeout_undoes_the_writes(self):
        self.need_a_worker()
        job = handlers.hang.enqueue()
        note.enqueue("next")
        app.drain()
        handlers.released.set()
        self.assertTrue(handlers.woke.wait(30))
        self.assertEqual((app.jobs.get(job.id).state, notes()), ("dead", ["next"]))

    def test_our_transaction_keeps_an_old_connection_open(self):
        Note.objects.bulk_create(Note(text=text) for text in "abc")
        with mock.patch.object(connection, "close_at", 0):
            for each in Note.objects.iterator(chunk_size=1):
                with app.transaction():
                    note.enqueue(each.text)
        self.assertEqual(app.jobs.count(), 3)


class SecondAlias(TestCase):
    databases = frozenset({"default", "archive"})

    def test_a_signal_from_another_alias_waits_for_its_commit(self):
        with self.captureOnCommitCallbacks(using="archive", execute=True):
            for name in ("kept", "undone"):
                with transaction.atomic("archive"):
                    Customer.objects.using("archive").create(name=name)
                    transaction.set_rollback(name == "undone", "archive")
            self.assertEqual(app.events.list(), [])
        self.assertEqual([each.event for each in app.events.list()], [Joined(name="kept")])

    def test_each_app_joins_its_own_alias(self):
        for alias in ("default", "archive"):
            with suppress(KeyError), transaction.atomic(alias):
                handlers.file_away.enqueue(f"{alias} was undone")
                raise KeyError
        archive.drain()
        self.assertEqual((notes("archive"), app.jobs.count()), (["default was undone"], 0))
