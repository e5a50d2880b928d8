"""Enqueue a thousand jobs a call."""

from benchmarks.contenders.ours import SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import bulk
from benchmarks.report import AtLeast, Measurement, Row

ROWS = [
    Row(Measurement(bulk, SyncTask, "sqlite")),
    Row(
        Measurement(bulk, SyncTask, "postgresql"),
        Measurement(bulk, PgQueuer, "postgresql"),
        AtLeast(3),
    ),
    Row(Measurement(bulk, SyncTask, "mysql")),
]
