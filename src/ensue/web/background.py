"""Answers that are too slow for a request: worked out in a thread, and seldom."""

import logging
from collections.abc import Callable
from threading import Lock, Thread
from time import perf_counter
from typing import Any, TypeVar

from ensue.errors import DatabaseUnavailable

T = TypeVar("T")

log = logging.getLogger("ensue.web")

_REST = 60
"""It rests for this many times as long as it has worked, however many people are looking."""
_STALE_AFTER = 30.0
"""An answer that is this many seconds older than two rests is dropped: nobody has been asking."""


class Background:
    def __init__(self) -> None:
        self._lock = Lock()
        self._wanted: dict[str, Callable[[], object]] = {}
        self._answers: dict[str, tuple[float, Any]] = {}
        self._working, self._rest_until, self._rest = False, 0.0, 0.0

    def latest(self, key: str, work: Callable[[], T]) -> T | None:
        """The last answer, or None until there is one. It never waits."""
        with self._lock:
            now = perf_counter()
            answer: T | None
            at, answer = self._answers.get(key, (0.0, None))
            if now - at > 2 * self._rest + _STALE_AFTER:
                self._answers.pop(key, None)
                answer = None
            self._wanted[key] = work
            rested = now >= self._rest_until
            due = {k: each for k, each in self._wanted.items() if rested or k not in self._answers}
            if due and not self._working:
                self._working = True
                self._wanted = {k: each for k, each in self._wanted.items() if k not in due}
                Thread(target=self._work, args=(due,), name="ensue-count", daemon=True).start()
        return answer

    def _work(self, due: dict[str, Callable[[], object]]) -> None:
        began = perf_counter()
        for key, work in due.items():
            answer = None
            try:
                answer = work()
            except DatabaseUnavailable:  # which the pages say for themselves
                pass
            except Exception:
                log.exception("The dashboard could not work out: %s", key)
            self._answers[key] = perf_counter(), answer
        with self._lock:
            now = perf_counter()
            self._rest_until = max(self._rest_until, now) + _REST * (now - began)
            self._rest, self._working = self._rest_until - now, False
