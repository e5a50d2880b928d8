"""Reaching a database, and setting it up."""

import socket
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Barrier

import pytest
from sqlalchemy import inspect, text

from ensue import App, ConfigurationError, DatabaseUnavailable, Event, SchemaMismatch

PASSWORD = "s3cr3t"


class Started(Event):
    pass


def refusal(kind, call):
    with pytest.raises(kind) as caught:
        call()
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert "\n" not in str(caught.value)
    return str(caught.value)


def test_without_migrate_only_the_explicit_call_makes_tables(url, engine):
    app = App(url, migrate=False)
    assert "ensue migrate" in refusal(SchemaMismatch, app.jobs.count)
    with engine.begin() as tx:
        refusal(SchemaMismatch, lambda: app.publish(Started(), tx=tx))
    assert inspect(engine).get_table_names() == []
    assert (app.migrate(), app.migrate(), app.jobs.count()) == (True, False, 0)
    app.close()


def test_a_newer_schema_is_refused_by_name(app, engine):
    app.migrate()
    app.close()
    with engine.begin() as tx:
        tx.execute(text("UPDATE ensue_meta SET value = 99 WHERE name = 'schema'"))
    for call in (app.jobs.count, app.migrate, app.drain, lambda: app.publish(Started())):
        assert "version 99" in refusal(SchemaMismatch, call)


def test_version_1_gains_its_missing_tables_and_keeps_its_jobs(app, url, engine):
    job = app.task(lambda: "done", name="work").enqueue()
    app.close()
    with engine.begin() as tx:
        for table in ("ensue_pauses", "ensue_tallies", "ensue_chores", "ensue_imports"):
            tx.execute(text(f"DROP TABLE {table}"))
        tx.execute(text("DELETE FROM ensue_meta WHERE name IN ('pauses', 'reports')"))
        tx.execute(text("UPDATE ensue_meta SET value = 1 WHERE name = 'schema'"))
    with closing(App(url, migrate=False)) as strict:
        assert "out of date" in refusal(SchemaMismatch, strict.jobs.count)

    assert app.queues.pause("mail")
    assert (app.drain(), app.jobs.get(job.id).result) == (1, "done")


@pytest.mark.pitfall("migrate-race")
def test_ten_apps_start_together_on_an_empty_database(url, app):
    barrier = Barrier(10)

    def start(_):
        each = App(url)
        each.subscriber(lambda event: None, on=Started, name="watch")
        barrier.wait(60)
        migrated = each.migrate()
        each.publish(Started())
        each.close()
        return migrated

    with ThreadPoolExecutor(10) as threads:
        assert sum(threads.map(start, range(10))) == 1
    app.drain()
    assert app.jobs.count(name="watch") == 10


def test_an_app_can_use_an_engine_and_leaves_it_as_it_was(engine, orders):
    app = App(engine)
    work = app.task(lambda: None, name="work")
    work.enqueue()
    with app.transaction():
        work.enqueue()
    assert app.drain() == 2
    app.close()
    with engine.connect() as tx:
        tx.execute(text("INSERT INTO orders VALUES (1)"))
    assert orders() == []


def test_an_id_is_never_used_twice(app, work):
    first = work.enqueue()
    app.drain()
    app.close()
    assert work.enqueue().id > first.id


def test_the_default_database_comes_from_the_environment_and_opens_late(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for url, file in [("", "ensue.db"), (" SQLite:///named.db\n", "named.db")]:
        monkeypatch.setenv("ENSUE_DATABASE_URL", url)
        app = App()
        assert not (tmp_path / file).exists()
        app.migrate()
        app.close()
        assert (tmp_path / file).read_bytes()[18] == 2  # the header's mark for WAL


@pytest.mark.parametrize(
    ("url", "cure"),
    [
        ("shop.db", "sqlite:///file.db"),
        ("sqlite://shop.db", "three slashes"),
        ("sqlite:///:memory:", "isolated"),
        (f"user:{PASSWORD}@host/shop", "postgresql://"),
        (f"oracle://user:{PASSWORD}@host/shop", "not a supported"),
        (f"postgresql://user:{PASSWORD}/shop", "cannot be read"),
        (f"postgresql://user:a@{PASSWORD}@host/shop", "%40"),
        (f"mysql://user:{PASSWORD}@host", "no database"),
        (f"mysql://user:{PASSWORD}@host:99999/shop", "port"),
    ],
)
def test_a_bad_url_is_refused_with_the_cure(url, cure):
    assert cure in refusal(ConfigurationError, lambda: App(url))


@pytest.mark.parametrize("scheme", ["postgres", "mariadb"])
def test_an_unreachable_server_is_named_without_its_password(scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}/shop"
        app = App(f"{scheme}://user:{PASSWORD}@{address}")
        for call in (app.jobs.count, app.drain, app.transaction().__enter__):
            assert address in refusal(DatabaseUnavailable, call)


@pytest.mark.parametrize("option", ["ssl-mode=REQUIRED", "connect_timeout=x"])
def test_an_option_that_the_driver_refuses_is_named(option):
    app = App(f"mysql://user:{PASSWORD}€@127.0.0.1:1/shop?{option}")
    assert option.partition("=")[0] in refusal(ConfigurationError, app.jobs.count)


def test_an_unusable_file_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    for file in ("missing/shop.db", "notes.txt"):
        app = App(f"sqlite:///{tmp_path / file}")
        assert file in refusal(DatabaseUnavailable, app.jobs.count)


def test_a_missing_driver_names_the_extra():
    code = """if True:
        import sys, ensue
        sys.modules["psycopg"] = sys.modules["pymysql"] = None
        for scheme in ("postgresql", "mysql"):
            try:
                ensue.App(f"{scheme}://127.0.0.1/shop").migrate()
            except ensue.ConfigurationError as error:
                print(error)
    """
    postgres, mysql = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    assert "ensue[postgres]" in postgres
    assert "ensue[mysql]" in mysql
