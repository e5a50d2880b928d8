"""Doing for a worker's threads what Django does around each request."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from asgiref.sync import SyncToAsync
from django.db import Error, connections

from ensue.jobs.context import JobContext

_FRESH_FOR = 1.0
"""Seconds. With CONN_MAX_AGE at its default, every job would otherwise connect anew."""

_checked: WeakKeyDictionary[Any, float] = WeakKeyDictionary()


def freshen(django: Any) -> None:
    """Closes a connection that is broken, or older than the settings allow."""
    due = django.errors_occurred or monotonic() - _checked.get(django, 0) > _FRESH_FOR
    if due and not django.in_atomic_block:
        _checked[django] = monotonic()
        django.queries_log.clear()
        django.errors_occurred = django.connection is not None  # which has Django try it out
        with suppress(Error):
            django.close_if_unusable_or_obsolete()


def _freshen_all() -> None:
    for each in connections.all(initialized_only=True):
        freshen(each)


@contextmanager
def fresh_connections(job: JobContext) -> Iterator[None]:
    if job._run.handler.is_async:  # its queries run on this one thread, after what is sent now
        SyncToAsync.single_thread_executor.submit(_freshen_all)
    else:
        _freshen_all()
    yield


@contextmanager
def closing_async_connections() -> Iterator[None]:
    yield
    with suppress(RuntimeError, TimeoutError):  # Python is exiting, or a query has hung
        SyncToAsync.single_thread_executor.submit(connections.close_all).result(timeout=1)
