"""An event loop, in a thread, that leaves nothing behind.

A client that fails to connect is never handed to us, so we cannot close it. nats-py then leaves
its socket open, and aio-pika swallows one cancellation and goes on reconnecting.
"""

import asyncio
from threading import Thread
from typing import Any
from weakref import WeakSet


class TidyLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        super().__init__()
        self._opened: WeakSet[asyncio.Transport] = WeakSet()
        self._ending = asyncio.Event()
        self._thread = Thread(target=self._serve, name="ensue-broker", daemon=True)
        self._thread.start()

    def end(self) -> None:
        self.call_soon_threadsafe(self._ending.set)
        self._thread.join(timeout=1)

    async def create_connection(self, *args: Any, **kwargs: Any) -> Any:
        transport, protocol = await super().create_connection(*args, **kwargs)
        self._opened.add(transport)
        return transport, protocol

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self) as runner:
            runner.run(self._last())

    async def _last(self) -> None:
        await self._ending.wait()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=0.05)
        for transport in list(self._opened):
            if not transport.is_closing():
                transport.abort()
