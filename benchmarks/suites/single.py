"""Enqueue with one commit each: `enqueue` for the def task, `aenqueue` for the async one."""

from benchmarks.contenders.bare import BareInsert
from benchmarks.contenders.huey import Huey
from benchmarks.contenders.ours import AsyncTask, SyncTask
from benchmarks.contenders.pgqueuer import PgQueuer
from benchmarks.methods import single
from benchmarks.report import AtLeast, Measurement, Row

ON_SQLITE = Measurement(single, SyncTask, "sqlite")
PGQUEUER = Measurement(single, PgQueuer, "postgresql")

ROWS = [
    Row(ON_SQLITE, Measurement(single, BareInsert, "sqlite"), AtLeast(0.75)),
    Row(ON_SQLITE, Measurement(single, Huey, "sqlite")),
    Row(Measurement(single, SyncTask, "postgresql"), PGQUEUER, AtLeast(1.2)),
    Row(Measurement(single, SyncTask, "mysql")),
    Row(Measurement(single, AsyncTask, "sqlite")),
    Row(Measurement(single, AsyncTask, "postgresql"), PGQUEUER),
    Row(Measurement(single, AsyncTask, "mysql")),
]
