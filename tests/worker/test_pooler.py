"""Behind a pooler, neither LISTEN nor prepared statements can be relied on."""

from contextlib import closing

import pytest
from sqlalchemy import text

from ensue import App, Event, Retry, current_job
from support import wait_until
from support.pooler import PgBouncer


class Counted(Event):
    n: int


@pytest.mark.pitfall("pg-bouncer")
@pytest.mark.only("postgresql")
def test_every_job_runs_through_pgbouncer(url, ledger, caplog):
    if PgBouncer.missing_binaries():
        pytest.skip("pgbouncer is not installed")
    with PgBouncer(url) as pooler, closing(App(pooler.url)) as app:

        @app.task(retry=Retry(times=0))
        def count(n: int) -> Counted:
            return Counted(n=n)

        @app.subscriber(transactional=True, retry=Retry(times=0))
        def record(event: Counted) -> None:
            current_job().tx.execute(text("INSERT INTO ledger VALUES (:n)"), {"n": event.n})

        with app.worker(concurrency=4):
            for n in range(60):
                count.enqueue(n)
            wait_until(lambda: app.jobs.count(state=("succeeded", "dead")) == 120)
        assert [job.error for job in app.jobs.list(state="dead")] == []
    assert ledger() == list(range(60))
    assert "Trying again" not in caplog.text
