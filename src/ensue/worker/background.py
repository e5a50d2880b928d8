"""A worker in a thread of this process."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from threading import Thread
from typing import Self

from ensue.errors import InvalidState
from ensue.jobs.core import Core
from ensue.worker import threads
from ensue.worker.loop import Until, Worker
from ensue.worker.settings import Settings


class BackgroundWorker:
    """Use it in `with`, or in `async with` to run async handlers on the current event loop."""

    def __init__(self, core: Core, settings: Settings, until: Until = Until.STOPPED) -> None:
        self._core, self._settings, self._until = core, settings, until
        self._running: tuple[Worker, Future[int], Thread] | None = None
        self._pid = 0

    def start(self) -> None:
        self._launch(None)()

    def stop(self) -> None:
        """Lets running jobs finish, for up to the grace period, and stores their outcomes."""
        if running := self._running:
            self._running = None
            worker, ended, thread = running
            if self._pid == os.getpid():  # a forked child has no copy of the thread
                worker.stop()
                thread.join()
                ended.result()

    async def finished(self) -> int:
        """Waits until it ends by itself, and returns how many attempts it made."""
        return await asyncio.shield(asyncio.wrap_future(self._running[1])) if self._running else 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    async def __aenter__(self) -> Self:
        started = self._launch(asyncio.get_running_loop())
        try:
            await asyncio.to_thread(started)
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.stop)

    def _launch(self, loop: asyncio.AbstractEventLoop | None) -> Callable[[], None]:
        """Returns a function that waits until the worker is up, and raises if it could not be."""
        if self._running:
            raise InvalidState("This worker is already running. Call app.worker() for another.")
        worker = Worker(self._core, self._settings, self._until, loop=loop)
        started: Future[int] = Future()

        def run() -> int:
            worker.run(on_start=lambda: started.set_result(0))
            return worker.attempts

        def wait_for_start() -> None:
            wait([started, ended], return_when=FIRST_COMPLETED)
            if not started.done():
                self.stop()

        thread, ended = threads.start("ensue-worker", run)
        self._running, self._pid = (worker, ended, thread), os.getpid()
        return wait_for_start
