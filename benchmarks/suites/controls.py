"""What keys and limits cost a drain, and what jobs that they hold back cost the others."""

from itertools import count

from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import drain
from benchmarks.report import AtLeast, Measurement, Row
from benchmarks.roles import PAYLOAD
from ensue import Concurrency, Rate
from tests.support.databases import BACKENDS

KEYS = 10_000
HELD_BACK = 100_000
DAY = 86_400


class Numbered(SyncTask):
    """Its jobs have a number to go by."""

    def controls(self):
        return {}

    def register(self, handler):
        @self.app.task(name="job", **self.controls())
        def job(payload: str, number: int) -> None:
            handler(payload)

        self.task = job

    def put_batches(self, batches):
        numbers = count()
        for batch in batches:
            self.task.enqueue_many([(payload, next(numbers)) for payload in batch])


class SerialKeys(Numbered):
    label = f"{KEYS:,} serial keys"

    def controls(self):
        return {"serial_by": lambda number: number % KEYS}


class UniqueKeys(Numbered):
    label = "unique keys"

    def register(self, handler):
        super().register(handler)
        self.task = self.task.using(unique=True)


class LooseLimit(Numbered):
    label = "a concurrency limit that does not bind"

    def controls(self):
        return {"concurrency": Concurrency(100)}


class Bystander(SyncTask):
    """Plain jobs, which come after those of another task that cannot run."""

    unfinished = (
        """SELECT 1 FROM (SELECT name FROM ensue_jobs ORDER BY id DESC LIMIT 1) AS newest
        WHERE name = 'job'""",
    )
    succeeded = f"{SyncTask.succeeded} AND name = 'job'"

    def register(self, handler):
        super().register(handler)

        @self.app.task(name="stuck", **self.controls())
        def stuck(payload: str, tenant: str) -> None:
            handler(payload)

        self.stuck = stuck

    def install(self):
        self.hold_back()
        self.stuck.enqueue_many([(PAYLOAD, "busy")] * HELD_BACK)
        self.app.drain()  # which settles their keys, and returns since none can run


class BesideBlocked(Bystander):
    label = f"beside {HELD_BACK:,} jobs blocked by one key"

    def controls(self):
        return {"serial_by": "tenant"}

    def hold_back(self):
        self.stuck.using(delay=DAY).enqueue(PAYLOAD, "busy")


class BesideHeld(Bystander):
    label = f"beside {HELD_BACK:,} jobs held by one tenant's rate"

    def controls(self):
        return {"rate": Rate(1, per=DAY, by="tenant")}

    def hold_back(self):
        self.stuck.enqueue(PAYLOAD, "busy")


ROWS = [
    Row(Measurement(drain, ours, backend), Measurement(drain, SyncTask, backend), AtLeast(ratio))
    for ours, ratio in [
        (SerialKeys, 1 / 3),
        (UniqueKeys, 1 / 3),
        (LooseLimit, 1 / 3),
        (BesideBlocked, 0.8),
        (BesideHeld, 0.8),
    ]
    for backend in BACKENDS
]
