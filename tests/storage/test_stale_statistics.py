"""PostgreSQL's planner, when it last saw a table empty that has since filled."""

from contextlib import closing

import pytest
from sqlalchemy import text

from ensue import App, Event
from support.watching import sql

pytestmark = pytest.mark.only("postgresql")

DEFINITIONS = "SELECT indexdef FROM pg_indexes WHERE indexname LIKE 'ensue%' ORDER BY indexname"


class Happened(Event):
    pass


def unfence(engine):
    for name, columns in [
        ("ensue_jobs_claim", "ensue_jobs (state, lane, tenant, precedence, id)"),
        ("ensue_events_position", "ensue_events (position, id)"),
    ]:
        sql(engine, f"DROP INDEX {name}")
        sql(engine, f"CREATE INDEX {name} ON {columns}")


@pytest.mark.parametrize("older_indexes", [False, True])
def test_ids_are_looked_up_in_the_primary_key(app, engine, older_indexes):
    app.task(lambda: None, name="task").enqueue_many([()] * 300)
    app.publish_many([Happened()] * 300)
    if older_indexes:
        unfence(engine)
        assert (app.migrate(), app.migrate()) == (True, False)
    for table in ("ensue_jobs", "ensue_events"):
        assert sql(engine, f"SELECT count(*) FROM {table}") == [(300,)]
        sql(engine, f"DELETE FROM {table}")
        sql(engine, f"ANALYZE {table}")
        explain = f"EXPLAIN DELETE FROM {table} WHERE id = ANY(ARRAY(SELECT 1))"
        assert f"{table}_pkey" in str(app._database.run(lambda tx, q=explain: tx.rows(q)))


def test_a_start_rebuilds_older_indexes_unless_their_tables_are_in_use(app, url, engine):
    app.migrate()
    fresh = sql(engine, DEFINITIONS)
    unfence(engine)
    older = sql(engine, DEFINITIONS)
    with engine.begin() as backup, closing(App(url)) as starting:
        backup.execute(text("SELECT * FROM ensue_jobs, ensue_events"))
        assert starting.jobs.count() == 0
    assert sql(engine, DEFINITIONS) == older != fresh
    with closing(App(url)) as starting:
        assert starting.jobs.count() == 0
    assert sql(engine, DEFINITIONS) == fresh
