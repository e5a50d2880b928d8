"""What a worker process costs while there is nothing to do."""

from benchmarks.contenders.ours import SyncTask
from benchmarks.methods import idle_cpu
from benchmarks.report import AtMost, Measurement, Row
from tests.support.databases import BACKENDS

ROWS = [Row(Measurement(idle_cpu, SyncTask, backend), target=AtMost(2)) for backend in BACKENDS]
