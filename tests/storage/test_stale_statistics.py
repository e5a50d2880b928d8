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
def test_only_the_primary_key_can_look_up_an_id(app, engine, older_indexes):
    app.task(lambda: None, name="task").enqueue_many([()] * 300)
    app.publish_many([Happened()] * 300)
    if older_indexes:
        unfence(engine)
        assert (app.migrate(), app.migrate()) == (True, False)
    for table in ("ensue_jobs", "ensue_events"):
        assert sql(engine, f"SELECT count(*) FROM {table}") == [(300,)]
        with engine.connect() as undone:  # with no primary key, any index that could serve would
            undone.execute(text(f"ALTER TABLE {table} DROP CONSTRAINT {table}_pkey"))
            undone.execute(text("SET LOCAL enable_seqscan = off"))
            plan = undone.scalars(text(f"EXPLAIN DELETE FROM {table} WHERE id = 1")).all()
        assert "Seq Scan" in str(plan)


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


def test_a_rebuild_that_times_out_is_left_for_later(app, url, engine):
    app.migrate()
    app.close()
    unfence(engine)
    older = sql(engine, DEFINITIONS)
    cancel = "BEGIN RAISE query_canceled; END"
    sql(engine, f"CREATE FUNCTION late() RETURNS event_trigger AS $${cancel}$$ LANGUAGE plpgsql")
    sql(engine, "CREATE EVENT TRIGGER late ON ddl_command_start EXECUTE FUNCTION late()")
    assert app.jobs.count() == 0
    assert sql(engine, DEFINITIONS) == older
