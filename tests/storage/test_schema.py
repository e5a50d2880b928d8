"""What statements know of the tables, without loading them."""

import subprocess
import sys

from sqlalchemy import String

from ensue import App
from ensue.storage import schema


def test_the_listed_columns_are_those_of_the_tables():
    tables = schema.metadata.tables
    columns = [column for table in tables.values() for column in table.columns]
    assert {each.name for each in columns if isinstance(each.type, String)} == schema.TEXT_COLUMNS
    live, ended = (set(tables[name].columns.keys()) for name in ("ensue_jobs", "ensue_history"))
    assert sorted(live & ended) == sorted(schema.JOB_COLUMNS)


def test_a_database_that_is_set_up_opens_without_the_slow_imports(tmp_path):
    app = App(url := f"sqlite:///{tmp_path / 'test.db'}")
    app.migrate()
    app.close()
    code = f"import sys, ensue; ensue.App({url!r}).status(); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "ensue.storage.schema" in loaded
    assert not loaded & {"ensue.storage.schema.tables", "sqlalchemy.dialects.mysql", "psutil"}
