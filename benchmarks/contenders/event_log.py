"""Reading a log of events from start to end: a projection of ours, and eventsourcing's recorder."""

import threading
from uuid import uuid4

from sqlalchemy import make_url

import ensue

PAGE = 2000


class Logged(ensue.Event):
    payload: str


class Counter(ensue.Projection):
    def __init__(self, count):
        self.left, self.done = count, threading.Event()

    @ensue.handles
    def logged(self, event: Logged, tx) -> None:
        self.left -= 1
        if not self.left:
            self.done.set()


class NewProjection:
    """A worker decodes each event, calls a method with it, and commits the checkpoints."""

    label = "projection"

    def __init__(self, url):
        self.app = ensue.App(url)

    def fill(self, batches):
        for batch in batches:
            self.app.publish_many([Logged(payload=payload) for payload in batch])
        self.app.drain()
        self.passes = 0

    def read(self, count):
        self.passes += 1
        counter = self.app.projection(Counter(count), name=f"counter_{self.passes}")
        with self.app.worker():
            counter.done.wait(900)
            self.app.projections.wait(counter, 60)
        return count - counter.left

    def close(self):
        self.app.close()


class BareLog:
    """Only fetches the stored rows, a page at a time: no decoding, handler or checkpoint."""

    label = "eventsourcing, bare log read"
    outside = True

    def __init__(self, url):
        from eventsourcing.application import Application

        from .eventsourcing import connection_settings

        self.app = Application(env=connection_settings(make_url(url)))

    def fill(self, batches):
        from eventsourcing.persistence import StoredEvent

        for batch in batches:
            stream, states = uuid4(), (f'{{"payload":"{each}"}}'.encode() for each in batch)
            events = [StoredEvent(stream, n, "log:Logged", s) for n, s in enumerate(states, 1)]
            self.app.recorder.insert_events(events)

    def read(self, count):
        start, seen = 1, 0
        while page := self.app.recorder.select_notifications(start, PAGE):
            start, seen = page[-1].id + 1, seen + len(page)
        return seen

    def close(self):
        self.app.close()
