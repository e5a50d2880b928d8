"""One worker process empties a backlog."""

from benchmarks.contenders.huey import Huey
from benchmarks.contenders.ours import AsyncTask, SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import drain
from benchmarks.report import AtLeast, Measurement, Row

ROWS = [
    Row(Measurement(drain, task, backend), peer, AtLeast(ratio))
    for task, over_huey, over_pgqueuer in [(SyncTask, 20, 3), (AsyncTask, 10, 2.5)]
    for backend, peer, ratio in [
        ("sqlite", Measurement(drain, Huey, "sqlite"), over_huey),
        ("postgresql", Measurement(drain, PgQueuer, "postgresql"), over_pgqueuer),
        # No peer is set up for MySQL.
        ("mysql", Measurement(drain, task, "postgresql"), 0.4),
    ]
]
