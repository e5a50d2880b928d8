"""How soon an idle worker starts a job that another process enqueues."""

from benchmarks.contenders.huey import Huey
from benchmarks.contenders.ours import SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import p50_latency
from benchmarks.report import AtMost, Measurement, Row

ROWS = [
    Row(Measurement(p50_latency, SyncTask, "sqlite"), Measurement(p50_latency, Huey, "sqlite")),
    Row(
        Measurement(p50_latency, SyncTask, "postgresql"),
        Measurement(p50_latency, PgQueuer, "postgresql"),
        AtMost(0.75),
    ),
    Row(Measurement(p50_latency, SyncTask, "mysql")),
]
