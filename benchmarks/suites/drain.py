"""One worker process empties a backlog."""

from benchmarks.contenders.huey import Huey
from benchmarks.contenders.ours import AsyncTask, SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import drain
from benchmarks.report import AtLeast, Measurement, Row

ROWS = [
    Row(Measurement(drain, task, backend), peer, AtLeast(ratio))
    for task in (SyncTask, AsyncTask)
    for backend, peer, ratio in [
        ("sqlite", Measurement(drain, Huey, "sqlite"), 10),
        ("postgresql", Measurement(drain, PgQueuer, "postgresql"), 2),
        # No Python peer runs on MySQL.
        ("mysql", Measurement(drain, task, "postgresql"), 0.4),
    ]
]
