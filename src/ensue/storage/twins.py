"""The `a…` twin of a call that touches the database."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from contextvars import ContextVar, copy_context
from typing import Any, NamedTuple, ParamSpec, TypeVar

from sqlalchemy.util import greenlet_spawn

from ensue.storage.drivers import driver_of
from ensue.storage.joined import async_target

P = ParamSpec("P")
T = TypeVar("T")

_block_thread: ContextVar[list[Executor] | None] = ContextVar("block_thread", default=None)
"""Emptied when the block ends, for the sake of tasks that outlive it."""


class Bridges(NamedTuple):
    """How to cross between sync and async in a framework that keeps a connection on one thread."""

    to_async: Callable[[Callable[..., Any]], Callable[..., Awaitable[Any]]]
    """Runs a call on that thread."""
    to_sync: Callable[[Callable[[], Any]], Callable[[], Any]]
    """Starts a loop from that thread, such that `to_async` can come back to it."""


bridges: Bridges | None = None
"""Django's, once there is a DjangoApp."""


def on_new_loop(call: Callable[[], Awaitable[T]]) -> T:
    async def main() -> T:
        return await call()

    result: T = bridges.to_sync(main)() if bridges else asyncio.run(main())
    return result


def _in_thread(call: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    threads = _block_thread.get()
    return asyncio.get_running_loop().run_in_executor(
        threads[0] if threads else None, functools.partial(copy_context().run, call, *args)
    )


async def off_loop(call: Callable[[Any], T], tx: object) -> T:
    """Awaits `call(tx)`: in a thread, or, as no thread may use an async session, through it."""
    if (target := async_target(tx)) is not None:
        return await target.run_sync(call)
    if tx is not None and (driver := driver_of(tx)):
        if driver.is_async:
            return await greenlet_spawn(call, tx)
        if driver.backend == "sqlite":  # which by default serves only the thread that opened it
            return call(tx)
    if bridges and not _block_thread.get():
        result: T = await bridges.to_async(call)(tx)
        return result
    return await _in_thread(call, tx)


@asynccontextmanager
async def off_loop_block(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enters and leaves `manager` in a thread of its own, which the calls inside it use too.

    The loop's shared threads may all be waiting for a lock that this block holds. One thread also
    keeps the order: a block that is cancelled while it is being entered is still left.
    """
    thread, stack = ThreadPoolExecutor(1, "ensue-block"), ExitStack()
    threads: list[Executor] = [thread]
    token = _block_thread.set(threads)
    try:
        yield await _in_thread(stack.enter_context, manager)
    except BaseException as error:
        await asyncio.shield(_in_thread(stack.__exit__, type(error), error, error.__traceback__))
        raise
    else:
        await asyncio.shield(_in_thread(stack.close))
    finally:
        threads.clear()
        thread.shutdown(wait=False)
        _block_thread.reset(token)


def twin(method: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def awaitable(*args: P.args, **kwargs: P.kwargs) -> T:
        def call(tx: object) -> T:
            if tx is not None:
                kwargs["tx"] = tx
            return method(*args, **kwargs)

        return await off_loop(call, kwargs.get("tx"))

    awaitable.__name__ = f"a{method.__name__}"
    return awaitable
