"""The peak resident size of a worker process that drains a million jobs."""

from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import peak_memory
from benchmarks.report import AtMost, Measurement, Row
from tests.support.databases import BACKENDS

ROWS = [
    Row(Measurement(peak_memory, SyncTask, backend), target=AtMost(100)) for backend in BACKENDS
]
