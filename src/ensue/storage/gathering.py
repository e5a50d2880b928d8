"""Group commit: rows that several threads or tasks add at once share a statement and a commit.

Each caller still returns only when its own row has committed. Nothing waits for company: a batch is
whatever arrived while the last one was being stored.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Lock
from typing import Any

from ensue.errors import DatabaseUnavailable
from ensue.storage.links import MOST_CONNECTIONS

Store = Callable[[list[Any]], Sequence[int]]
"""Commits all of these items or none, and returns their ids."""
Outcome = int | BaseException
Caller = SimpleQueue[Outcome] | asyncio.Future[Outcome]

_MOST_ALONE = 4
"""So few threads would lose more by a hop to another than they gained."""
_BATCHES_IN_FLIGHT = 2
"""For each store. With one, most callers would wait out another's commit before their own."""


class Gatherer:
    def __init__(self) -> None:
        self._guard = Lock()
        self._alone: list[Store] = []
        self._waiting: dict[Store, list[tuple[Any, Caller]]] = {}
        self._in_flight: Counter[Store] = Counter()
        self._threads = _new_threads()

    def add(self, store: Store, item: object) -> int:
        if store not in self._in_flight and self._alone.count(store) < _MOST_ALONE:
            self._alone.append(store)
            try:
                return store([item])[0]
            finally:
                self._alone.remove(store)
        reply: SimpleQueue[Outcome] = SimpleQueue()
        self._join(store, item, reply)
        return _id_or_raise(reply.get())

    async def aadd(self, store: Store, item: object) -> int:
        reply: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._join(store, item, reply)
        return _id_or_raise(await reply)

    def close(self) -> None:
        with self._guard:
            threads, self._threads = self._threads, _new_threads()
        threads.shutdown(wait=False)

    def _join(self, store: Store, item: object, caller: Caller) -> None:
        with self._guard:
            batch = self._waiting.setdefault(store, [])
            batch.append((item, caller))
            if len(batch) > 1 or self._in_flight[store] == _BATCHES_IN_FLIGHT:
                return
            self._in_flight[store] += 1
        try:
            self._threads.submit(self._serve, store)
        except RuntimeError:  # the main thread has ended, and executors with it
            self._serve(store)

    def _serve(self, store: Store) -> None:
        while batch := self._next_batch(store):
            items, callers = zip(*batch, strict=True)
            _reply(callers, _outcomes(store, list(items)))

    def _next_batch(self, store: Store) -> list[tuple[Any, Caller]]:
        with self._guard:
            if not (batch := self._waiting.pop(store, [])):
                self._in_flight -= Counter([store])
            return batch


def _new_threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MOST_CONNECTIONS, "ensue-gather")


def _outcomes(store: Store, items: list[Any]) -> Sequence[Outcome]:
    try:
        return store(items)
    except BaseException as error:
        if len(items) == 1 or isinstance(error, DatabaseUnavailable):  # which may have committed
            return [error] * len(items)
    # One item that the database refuses must not fail the others.
    return [_outcomes(store, [item])[0] for item in items]


def _reply(callers: Sequence[Caller], outcomes: Sequence[Outcome]) -> None:
    by_loop: dict[asyncio.AbstractEventLoop, dict[asyncio.Future[Outcome], Outcome]] = {}
    for caller, outcome in zip(callers, outcomes, strict=True):
        if isinstance(caller, SimpleQueue):
            caller.put(outcome)
        else:
            by_loop.setdefault(caller.get_loop(), {})[caller] = outcome
    for loop, replies in by_loop.items():
        with suppress(RuntimeError):  # it has been closed
            loop.call_soon_threadsafe(_resolve, replies)


def _resolve(replies: dict[asyncio.Future[Outcome], Outcome]) -> None:
    for future, outcome in replies.items():
        if not future.cancelled():
            future.set_result(outcome)


def _id_or_raise(outcome: Outcome) -> int:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome
