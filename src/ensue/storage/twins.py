"""The `a…` twin of a call that touches the database."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from ensue.storage.joined import async_target

P = ParamSpec("P")
T = TypeVar("T")


async def off_loop(call: Callable[[Any], T], tx: object) -> T:
    """Awaits `call(tx)`: in a thread, or, as no thread may use an async session, through it."""
    if (target := async_target(tx)) is not None:
        return await target.run_sync(call)
    return await asyncio.to_thread(call, tx)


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
