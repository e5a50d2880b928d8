"""Flows of three durable steps, each started by a call of its own, all in one process."""

import time

from benchmarks.contenders.dbos import DbosWorkflow
from benchmarks.contenders.sagas import EnsueSaga
from benchmarks.methods import RATE, in_fresh_process
from benchmarks.report import AtLeast, Measurement, Row, figure
from benchmarks.roles import PAYLOAD

WARM_UP = 10


@figure(RATE)
def three_steps(contender, url, scale):
    """From the first start until the last flow has finished."""
    return in_fresh_process(_complete, contender, url, int(contender.flows * scale))


def _complete(contender, url, count):
    with contender(url) as flows:
        flows.complete(range(WARM_UP), PAYLOAD)
        started = time.monotonic()
        flows.complete(range(WARM_UP, WARM_UP + count), PAYLOAD)
        seconds = time.monotonic() - started
        if (finished := flows.finished()) != WARM_UP + count:
            raise RuntimeError(f"{contender.label}: {finished} of {WARM_UP + count} finished")
    return count / seconds


ROWS = [
    *(
        Row(
            Measurement(three_steps, EnsueSaga, backend),
            Measurement(three_steps, DbosWorkflow, backend),
            AtLeast(4),
        )
        for backend in ("sqlite", "postgresql")
    ),
    Row(Measurement(three_steps, EnsueSaga, "mysql")),
]
