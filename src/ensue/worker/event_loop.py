"""The event loop that async handlers share, and the lifespans around a worker."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from threading import Lock, Thread
from typing import Any

from ensue.jobs.core import Core

is_brief: ContextVar[bool] = ContextVar("is_brief", default=False)
"""Tells a lifespan that its worker leaves once nothing is due."""


class EventLoop:
    """The caller's loop if there is one, so that handlers can share its clients. Otherwise one in
    a thread, started when it is first needed.
    """

    def __init__(self, callers: asyncio.AbstractEventLoop | None) -> None:
        self._loop = callers
        self._starting = Lock()
        self._own: tuple[Thread, asyncio.Event] | None = None

    def get(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                loop, done = asyncio.new_event_loop(), asyncio.Event()
                thread = Thread(target=_serve, args=(loop, done), name="ensue-async", daemon=True)
                thread.start()
                self._loop, self._own = loop, (thread, done)
            return self._loop

    def close(self) -> None:
        if self._own and self._loop:
            thread, done = self._own
            self._loop.call_soon_threadsafe(done.set)
            thread.join(timeout=1)  # a handler may be blocking it


def _serve(loop: asyncio.AbstractEventLoop, done: asyncio.Event) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(done.wait())


@contextmanager
def lifespans(core: Core, loop: EventLoop, *, brief: bool) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(is_brief.reset, is_brief.set(brief))
        for lifespan in core.lifespans:
            manager = lifespan()
            is_async = isinstance(manager, AbstractAsyncContextManager)
            stack.enter_context(_on_loop(manager, loop.get()) if is_async else manager)
        yield


@contextmanager
def _on_loop(
    manager: AbstractAsyncContextManager[Any], loop: asyncio.AbstractEventLoop
) -> Iterator[None]:
    entered: Future[None] = Future()
    leave = asyncio.Event()

    async def hold() -> None:  # one task enters and leaves, as task groups require
        async with manager:
            entered.set_result(None)
            await leave.wait()

    holding = asyncio.run_coroutine_threadsafe(hold(), loop)
    wait([entered, holding], return_when=FIRST_COMPLETED)
    if not entered.done():
        holding.result()
    try:
        yield
    finally:
        loop.call_soon_threadsafe(leave.set)
        holding.result()
