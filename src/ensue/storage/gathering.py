"""Group commit: rows that several threads or tasks add at once share a statement and a commit.

Each caller still returns only when its own row has committed. Nothing waits for company: a batch is
whatever arrived while the last one was being stored.
"""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from threading import Condition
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
        self._guard = Condition()
        self._alone: list[Store] = []
        self._waiting: dict[Store, list[tuple[Any, Caller]]] = {}
        self._in_flight: dict[Store, int] = {}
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

    def finish(self) -> None:
        """Waits for what has been added, even by callers that did not wait themselves."""
        with self._guard:
            self._guard.wait_for(lambda: not (self._waiting or self._in_flight))

    def close(self) -> None:
        threads, self._threads = self._threads, _new_threads()
        threads.shutdown(wait=False)

    def _join(self, store: Store, item: object, caller: Caller) -> None:
        try:
            with self._guard:
                batch = self._waiting.setdefault(store, [])
                batch.append((item, caller))
                if len(batch) > 1:
                    return
            if not self._hand_over(store):
                self._serve(store)
        except BaseException:  # such as Ctrl-C. Those who join this batch count on its first.
            self._hand_over(store)
            raise

    def _hand_over(self, store: Store) -> bool:
        try:
            self._threads.submit(self._serve, store)
        except RuntimeError:  # the main thread has ended, and executors with it
            return False
        return True

    def _serve(self, store: Store) -> None:
        """Goes to the back of the line after each batch, so that a busy store starves no other."""
        while self._store_batch(store) and not self._hand_over(store):
            pass

    def _store_batch(self, store: Store) -> bool:
        """Returns whether another is waiting. One that has to wait is left to those in flight."""
        with self._guard:
            if (in_flight := self._in_flight.get(store, 0)) == _BATCHES_IN_FLIGHT:
                return False
            batch = [each for each in self._waiting.pop(store, ()) if not _has_left(each[1])]
            self._in_flight[store] = in_flight + 1
        try:
            if batch:
                items, callers = zip(*batch, strict=True)
                _reply(callers, _outcomes(store, list(items)))
        finally:
            with self._guard:
                self._in_flight[store] -= 1
                if not self._in_flight[store]:
                    del self._in_flight[store]
                self._guard.notify_all()
        return store in self._waiting


def _has_left(caller: Caller) -> bool:
    return isinstance(caller, asyncio.Future) and caller.cancelled()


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
