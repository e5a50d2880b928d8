"""Alembic's autogenerate in a database that Ensue shares."""

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Column, Integer, MetaData, Table

from ensue.integrations.alembic import include_name


def test_autogenerate_sees_the_applications_changes_and_none_of_our_tables(app, engine):
    app.migrate()
    models = MetaData()
    Table("orders", models, Column("id", Integer, primary_key=True))

    def changes(**options):
        found = compare_metadata(MigrationContext.configure(connection, opts=options), models)
        return sorted((kind, subject.name) for kind, subject in found)

    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE ensue_notes_of_their_own (id INTEGER)")
        assert ("remove_table", "ensue_jobs") in changes()
        assert changes(include_name=include_name) == [
            ("add_table", "orders"),
            ("remove_table", "ensue_notes_of_their_own"),
        ]
