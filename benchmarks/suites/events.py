"""An event with three subscribers: `publish`, `publish_many`, and deliveries, routing included."""

from benchmarks.contenders.ours import Ensue, SyncTask
from benchmarks.methods import bulk, drain, single
from benchmarks.report import AtLeast, Measurement, Row
from ensue import Event
from tests.support.databases import BACKENDS


class Happened(Event):
    payload: str


class ThreeSubscribers(Ensue):
    label = "event with 3 subscribers"
    backlog = 34_000
    runs_per_item = 3
    # Events come first: routing one makes jobs, never the other way round.
    unfinished = ("SELECT 1 FROM ensue_events WHERE position IS NULL LIMIT 1", *Ensue.unfinished)

    def register(self, handler):
        for number in range(self.runs_per_item):

            @self.app.subscriber(name=f"subscriber_{number}")
            def react(event: Happened) -> None:
                handler(event.payload)

    def put_each(self, payloads):
        for payload in payloads:
            self.app.publish(Happened(payload=payload))

    def put_batches(self, batches):
        for batch in batches:
            self.app.publish_many([Happened(payload=payload) for payload in batch])


ROWS = [
    Row(
        Measurement(method, ThreeSubscribers, backend),
        Measurement(method, SyncTask, backend),
        target,
    )
    for method, target in [(drain, AtLeast(0.5)), (single, None), (bulk, None)]
    for backend in BACKENDS
]
