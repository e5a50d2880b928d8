"""Doing for a worker's threads what Django does around each request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import SyncToAsync
from django.db import Error, InterfaceError, OperationalError, connections

from ensue.errors import DatabaseUnavailable
from ensue.jobs.context import JobContext
from ensue.jobs.retry import Snooze
from ensue.storage.database import Database

_TRUSTED_FOR = 0.005
"""Seconds after a check in which a connection is not pinged again."""
_EXTRA_AGE = 1.0
"""Seconds. With CONN_MAX_AGE at its default, every job would otherwise connect anew."""

_checked: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def _idle() -> list[Any]:
    opened = connections.all(initialized_only=True)
    return [each for each in opened if each.connection is not None and not each.in_atomic_block]


def freshen() -> None:
    """Closes this thread's connections that are broken, or older than the settings allow."""
    now = monotonic()
    for each in _idle():
        if each.errors_occurred or now - _checked.get(each, 0) > _TRUSTED_FOR:
            _checked[each], each.errors_occurred = now, False
            each.queries_log.clear()
            old = each.close_at is not None and now > each.close_at + _EXTRA_AGE
            if old or each.autocommit != each.settings_dict["AUTOCOMMIT"] or not each.is_usable():
                with suppress(Error):
                    each.close()


def give_back() -> None:
    """Django's pool may be smaller than the worker, so an idle thread must keep none of it."""
    for each in _idle():
        if each.settings_dict["OPTIONS"].get("pool"):
            with suppress(Error):
                each.close()


@contextmanager
def around_job(database: Database, job: JobContext) -> Iterator[None]:
    handler = job._run.handler
    if handler.is_async:  # its queries run on this one thread, after what is sent now
        SyncToAsync.single_thread_executor.submit(freshen)
    elif not handler.transactional:  # DjangoDatabase.begin does it for those
        freshen()
    try:
        yield
    except (OperationalError, InterfaceError):
        _snooze_if_away(database)
        raise
    finally:
        if not (handler.is_async or handler.transactional):
            give_back()


def _snooze_if_away(database: Database) -> None:
    """An outage costs the job no attempt. Breaking only its own connection does."""
    if not database.pool.dialect.one_writer:
        try:
            database.pool.run(lambda tx: tx.rows("SELECT 1"), atomic=False)
        except DatabaseUnavailable as error:
            raise Snooze(1, str(error)) from None


@contextmanager
def closing_async_connections() -> Iterator[None]:
    yield
    with suppress(RuntimeError, TimeoutError):  # Python is exiting, or a query has hung
        SyncToAsync.single_thread_executor.submit(connections.close_all).result(timeout=1)
