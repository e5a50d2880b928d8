"""`ensue status` and `ensue migrate`."""

import json

import pytest
from sqlalchemy import inspect

from support import wait_until


def test_with_no_app_only_migrate_makes_tables(project, engine):
    assert not inspect(engine).get_table_names()
    assert "ensue migrate" in project.run("status").stderr
    assert not inspect(engine).get_table_names()

    assert "are now up to date" in project.run("migrate").stdout
    assert "already" in project.run("migrate").stdout
    assert json.loads(project.run("jobs", "--json").stdout) == []


@pytest.mark.only("sqlite")
def test_status_shows_workers_and_the_jobs_that_none_will_take(project, app):
    shop = project.write("""
        import ensue
        app = ensue.App()

        @app.task(queue="mail")
        def greet(): ...
    """)
    shop.greet.enqueue()
    app.task(name="forgotten")(lambda: None).enqueue()
    assert "No worker is running" in project.run("status").stdout

    project.worker("--queue", "default")
    (worker,) = wait_until(lambda: app.status().workers)
    shown = [" ".join(line.split()) for line in project.run("status").stdout.splitlines()]
    assert any(line.startswith(f"{worker.name} alive default 8") for line in shown)
    assert "greet mail 1 a worker on this queue" in shown
    assert "forgotten default 1 a worker with a handler of this name or alias" in shown

    status = json.loads(project.run("status", "--json").stdout)
    assert status["jobs"]["ready"] == 2
    assert {u["name"]: u["known"] for u in status["unserved"]} == {
        "greet": True,
        "forgotten": False,
    }
