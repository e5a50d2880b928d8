"""Handlers that sleep, fail or write, and payloads that are large."""

import json
import random
from base64 import b64encode
from collections import Counter

from sqlalchemy import text

from benchmarks.contenders import handlers
from benchmarks.contenders.huey import Huey
from benchmarks.contenders.ours import SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import RATE, drain, drained, fill
from benchmarks.report import AtLeast, Measurement, Row, figure
from ensue.worker.settings import Settings
from tests.support.databases import BACKENDS, autocommit_engine

SLOTS = Settings.of().concurrency
SLEEPERS = handlers.Sleeper, handlers.AsyncSleeper, handlers.LongSleeper, handlers.LongAsyncSleeper
LARGE_JOBS = 2000


@figure("{:.1f}%")
def busy_slots(contender, url, scale):
    """Time inside handlers, over that of a worker's slots from the first start to the last end."""
    _, starts, ends = zip(*_naps(contender, url, scale, processes=1), strict=True)
    return 100 * (sum(ends) - sum(starts)) / (SLOTS * (max(ends) - min(starts)))


@figure("{:.2f}")
def evenness_of_4_workers(contender, url, scale):
    """The jobs of the one that ran fewest, over those of the one that ran most."""
    jobs = Counter(process for process, _, _ in _naps(contender, url, scale, processes=4))
    return min(jobs.values()) / max(jobs.values()) if len(jobs) == 4 else 0


def _naps(contender, url, scale, processes):
    """Runs three seconds of work for each slot, or five jobs if that is more."""
    rounds = max(int(max(3 / contender.nap, 5) * scale), 2)
    fill(contender, url, count := rounds * SLOTS * processes)
    with drained(contender, url, count, processes), autocommit_engine(url).connect() as database:
        return list(map(json.loads, database.scalars(text("SELECT result FROM ensue_history"))))


@figure(RATE)
def drain_of_100_KB_payloads(contender, url, scale):
    """Of random text, which no database can compress to nothing."""
    payload = b64encode(random.Random(0).randbytes(75_000)).decode()
    fill(contender, url, count := int(LARGE_JOBS * scale), payload, 50)
    with drained(contender, url, count) as (_, rate):
        return rate


ROWS = [
    *(
        Row(Measurement(method, sleeper, backend), target=AtLeast(bound))
        for method, bound in [(busy_slots, 90), (evenness_of_4_workers, 0.8)]
        for sleeper in SLEEPERS
        for backend in BACKENDS
    ),
    *(
        Row(Measurement(drain, ours, backend), Measurement(drain, SyncTask, backend))
        for ours in (handlers.Failing, handlers.Transactional)
        for backend in BACKENDS
    ),
    *(
        Row(
            Measurement(drain_of_100_KB_payloads, SyncTask, backend),
            peer and Measurement(drain_of_100_KB_payloads, peer, backend),
        )
        for backend, peer in [("sqlite", Huey), ("postgresql", PgQueuer), ("mysql", None)]
    ),
]
