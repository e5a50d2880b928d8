"""A worker in the lifespan of a FastAPI or Starlette app."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Unpack

from ensue.app import App
from ensue.worker.settings import Settings, WorkerOptions


def lifespan(
    app: App, **options: Unpack[WorkerOptions]
) -> Callable[[Any], AbstractAsyncContextManager[None]]:
    """For `FastAPI(lifespan=…)`. A server runs that in each process, after it has forked.

    With a lifespan of your own, put `async with app.worker():` in it instead.
    """
    Settings.of(**options)  # a mistake is better reported now

    @asynccontextmanager
    async def run(_: Any) -> AsyncIterator[None]:
        try:
            async with app.worker(**options):
                yield
        finally:
            await app.aclose()

    return run
