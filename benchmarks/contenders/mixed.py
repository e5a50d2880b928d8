"""A steady mix of tasks, serial keys, failures, dead letters, events and subscribers."""

import logging
import threading
import time
from itertools import count

from benchmarks.roles import PAYLOAD
from ensue import App, Event, Permanent, Retention, Retry, current_job

JOBS_PER_SECOND, TICK = 500, 0.1


class Noted(Event):
    payload: str


class Mixed:
    def __init__(self, url, age):
        logging.getLogger("ensue").addHandler(logging.NullHandler())
        retention = Retention(succeeded=age, cancelled=age, dead=age, events=age)
        self.app = app = App(url, retention=retention)

        @app.task
        def plain(payload: str) -> None: ...

        @app.task(serial_by="key")
        def ordered(payload: str, key: int) -> None: ...

        @app.task(retry=Retry(delay=1))
        def flaky(payload: str, fatal: bool) -> None:
            if fatal:
                raise Permanent("The card was declined")
            if current_job().attempt == 1:
                raise ConnectionError("The other side hung up")

        @app.subscriber
        def react(event: Noted) -> None: ...

        @app.subscriber
        async def react_async(event: Noted) -> None: ...

        self.plain, self.ordered, self.flaky = plain, ordered, flaky

    def produce(self):
        """Fifty jobs a tick. Serial keys are never used again, so whatever keeps them will grow."""
        began = time.monotonic()
        for tick in count():
            time.sleep(max(began + tick * TICK - time.monotonic(), 0))
            self.plain.enqueue(PAYLOAD)
            self.plain.enqueue_many([(PAYLOAD,)] * 30)
            self.ordered.enqueue_many([(PAYLOAD, 3 * tick + n % 3) for n in range(6)])
            self.flaky.enqueue_many([(PAYLOAD, (tick + n) % 30 == 0) for n in range(3)])
            self.app.publish_many([Noted(payload=PAYLOAD)] * 5)

    def work(self):
        with self.app.worker():
            threading.Event().wait()
