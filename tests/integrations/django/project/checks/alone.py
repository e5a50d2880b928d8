"""Django does not guard a plain unittest. These need a run that makes no test database."""

import unittest
from unittest import mock

from django.db import connection, connections
from shop.handlers import file_away
from shop.jobs import archive

from checks import check_refusals
from ensue import ConfigurationError
from ensue.integrations.django import testing


class Plain(unittest.IsolatedAsyncioTestCase):
    refused = check_refusals.WithoutADatabase.refused
    test_async = check_refusals.WithoutADatabase.test_async_calls_are_refused


class PlainAndSync(unittest.TestCase):
    refused = check_refusals.WithoutADatabase.refused
    test_every_call = check_refusals.WithoutADatabase.test_every_call_is_refused

    def test_a_mirror_of_the_real_database_is_refused(self):
        with mock.patch.dict(connections["archive"].settings_dict):
            connections["archive"].creation.set_as_test_mirror(connection.settings_dict)
            with self.assertRaisesRegex(ConfigurationError, "No test database .* 'archive'"):
                file_away.enqueue("refused")

    def test_a_database_that_was_for_tests_all_along_is_used(self):
        for name, test in ((":memory:", {}), ("given.sqlite", {"NAME": "given.sqlite"})):
            given = {"NAME": name, "TEST": test}
            with (
                mock.patch.dict(connections["archive"].settings_dict, given),
                mock.patch.dict(testing._real_names, clear=True),
            ):
                testing.remember_real_names()
                file_away.enqueue("accepted")
                self.assertEqual(archive.jobs.count(), 1)
                archive.close()
            connections["archive"].close()
