"""What schedules cost a worker: while none is due, and when all are."""

import time
from contextlib import closing
from statistics import median

from sqlalchemy import select

import ensue
from benchmarks.methods import RATE
from benchmarks.report import AtMost, Measurement, Row, figure
from ensue.storage.schema import metadata
from ensue.testing import isolated
from tests.support.databases import BACKENDS, autocommit_engine

HOUR = 3600


class Few:
    label, count = "100 schedules", 100


class Many:
    label, count = "100,000 schedules", 100_000


def _fill(app, url, count):
    """Copies one row, since setting each would take longer than the measurement."""
    app.schedules.set("first", app.task(name="job")(lambda: None), every=HOUR)
    table = metadata.tables["ensue_schedules"]
    with autocommit_engine(url).connect() as database:
        row = dict(database.execute(select(table)).mappings().one())
        del row["id"]
        database.exec_driver_sql("BEGIN")
        database.execute(table.insert(), [row | {"name": f"s{n}"} for n in range(count - 1)])
        database.exec_driver_sql("COMMIT")


@figure("{:.3f} ms")
def idle_tick(contender, url, scale):
    """The one query with which a worker learns that no chore is due."""
    with closing(ensue.App(url)) as app:
        _fill(app, url, max(int(contender.count * scale), Few.count))
        look = f"SELECT {', '.join(f'({chore.due})' for chore in app._core.chores)}"
        times = []
        for _ in range(500):
            began = time.perf_counter()
            app._database.run(lambda tx: tx.rows(look))
            times.append(time.perf_counter() - began)
        return median(times) * 1000


@figure(RATE)
def firing(contender, url, scale):
    """Ticks turned into jobs, which are not run."""
    app, count = ensue.App(url), max(int(contender.count * scale), Few.count)
    with isolated(app, url) as t:
        _fill(app, url, count)
        t.advance(HOUR)
        began = time.perf_counter()
        t.drain(queues="another")
        seconds = time.perf_counter() - began
        if (made := app.jobs.count()) != count:
            raise RuntimeError(f"{count} schedules made {made} jobs")
        return count / seconds


ROWS = [
    *(
        Row(Measurement(idle_tick, Many, each), Measurement(idle_tick, Few, each), AtMost(1.25))
        for each in BACKENDS
    ),
    *(Row(Measurement(firing, Many, backend)) for backend in BACKENDS),
]
