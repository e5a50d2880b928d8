"""A new projection catching up, beside a bare read of eventsourcing's log."""

import time
from contextlib import closing

from benchmarks.contenders.event_log import BareLog, NewProjection
from benchmarks.methods import RATE, in_fresh_process
from benchmarks.report import AtLeast, Measurement, Row, figure
from benchmarks.roles import BATCH, PAYLOAD

PASSES = 3


@figure(RATE)
def catching_up(contender, url, scale):
    """Events a second, over several passes of one log. Ours includes starting a worker for each."""
    return in_fresh_process(_read_all, contender, url, int(100_000 * scale))


def _read_all(contender, url, count):
    with closing(contender(url)) as log:
        log.fill([PAYLOAD] * BATCH for _ in range(count // BATCH))
        began = time.perf_counter()
        for _ in range(PASSES):
            if (seen := log.read(count)) != count:
                raise RuntimeError(f"{contender.label}: read {seen} of {count} events")
        return count * PASSES / (time.perf_counter() - began)


ROWS = [
    Row(
        Measurement(catching_up, NewProjection, backend),
        Measurement(catching_up, BareLog, backend),
        AtLeast(0.5),
    )
    for backend in ("sqlite", "postgresql")
]
