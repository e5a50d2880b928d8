import pytest

# Every row has a number of its own, so a repeat, a gap or a swap would all show.
LEDGER = """
    import os, signal
    from pathlib import Path
    import ensue
    from sqlalchemy import text

    app = ensue.App(retention=ensue.Retention(%s))
    HERE = Path(__file__).parent

    class Counted(ensue.Event):
        n: int
        filler: str = ""

    class Other(ensue.Event): ...

    class Book(ensue.Projection):
        def __init__(self, table):
            self.table = table

        @ensue.handles
        def counted(self, event: Counted, tx, envelope):
            tx.execute(
                text(f"INSERT INTO {self.table} SELECT COUNT(*), :n, :at FROM {self.table}"),
                {"n": event.n, "at": envelope.position},
            )
            if self.table == "ledger" and (HERE / f"fail-{event.n}").exists():
                raise ValueError("out of balance")
            if (trap := HERE / f"kill-{event.n}").exists():
                trap.unlink()
                os.kill(os.getpid(), signal.SIGKILL)

        def reset(self, tx):
            tx.execute(text(f"DELETE FROM {self.table}"))

    def rows(table="ledger", column="n"):
        with app.transaction() as tx:
            return tx.scalars(text(f"SELECT {column} FROM {table} ORDER BY seq")).all()

    def publish(*numbers, **options):
        return app.publish_many([Counted(n=n) for n in numbers], **options)

    ledger = app.projection(Book("ledger"), name="ledger", retry=ensue.Retry(times=0))
"""


@pytest.fixture
def deploy(project, engine):
    """Writes an app whose projection `ledger` copies each `Counted` to a table."""

    def deploy(retention=""):
        with engine.begin() as connection:
            for table in ("ledger", "twin"):
                sql = f"CREATE TABLE IF NOT EXISTS {table} (seq INT, n INT, place INT)"
                connection.exec_driver_sql(sql)
        return project.write(LEDGER % retention)

    return deploy


@pytest.fixture
def books(deploy):
    return deploy()
