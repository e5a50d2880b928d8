"""Telling whether tests are running, and whether they have a database of their own."""

import sys
from typing import Any

from django.conf import settings

_real_names: dict[str, str | None] = {}


def is_testing() -> bool:
    """Every test runner calls setup_test_environment(), which leaves this behind.

    Its `mail.outbox` proves nothing: the in-memory email backend makes one too.
    """
    state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
    return hasattr(state, "saved_data")


def remember_real_names() -> None:
    """Only the first call counts: overriding INSTALLED_APPS in a test calls `ready()` again."""
    databases: dict[str, Any] = settings.DATABASES
    for alias, each in databases.items():
        primary = databases.get(each.get("TEST", {}).get("MIRROR"), each)
        name, for_tests = str(each.get("NAME", "")), str(primary.get("TEST", {}).get("NAME"))
        _real_names.setdefault(alias, None if name == for_tests else name)


def is_real(name: object) -> bool:
    """Any alias's counts, as a mirror takes its primary's name even if that was not replaced."""
    return str(name) in _real_names.values()
