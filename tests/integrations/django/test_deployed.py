"""The project as it runs in production. `app` is a stranger that shares its database."""

import re
import socket
from contextlib import closing

import httpx
import pytest
from sqlalchemy import inspect, text

from ensue import App
from support.databases import autocommit_engine, end_sessions, sessions_of
from support.waiting import wait_until


def enqueue(app, name, **arguments):
    def stand_in(text: str = "", write_first: bool = False, args=(), kwargs=None): ...

    with closing(App(app._database.pool.dialect.url)) as sender:
        return sender.task(stand_in, name=name).enqueue(**arguments).id


def ended(app, *ids):
    wait_until(lambda: all(app.jobs.get(id).finished_at for id in ids))
    return [app.jobs.get(id) for id in ids]


def make_table(url):
    """Quicker than `migrate`."""
    with autocommit_engine(url).connect() as connection:
        key = "INTEGER PRIMARY KEY" if url.startswith("sqlite") else "SERIAL"
        connection.execute(text(f"CREATE TABLE shop_note (id {key}, text VARCHAR(100))"))


def notes(url):
    with autocommit_engine(url).connect() as connection:
        return sorted(connection.scalars(text("SELECT text FROM shop_note")))


@pytest.mark.only("sqlite")
def test_migrate_and_a_worker_that_discovers_its_handlers(site, app, engine, url):
    site.manage("migrate", "--run-syncdb")
    assert "ensue_meta" in inspect(engine).get_table_names()
    ids = [enqueue(app, f"shop.{name}", text=name) for name in ("note", "anote", "tnote")]
    ids.append(enqueue(app, "shop.tasks.add", args=[1], kwargs={"b": 2}))
    worker = site.begin("ensue", "worker", "--burst", "--processes=2", "--settings=settings")
    assert worker.wait(60) == 0
    assert notes(url) == ["1 + 2", "anote", "note", "tnote"]
    assert ended(app, *ids)[0].result not in (None, worker.pid)


@pytest.mark.only("sqlite")
def test_a_worker_for_a_second_alias(site, tmp_path):
    make_table(url := f"sqlite:///{tmp_path / 'archive.db'}")
    with closing(App(url)) as archive:
        enqueue(archive, "file_away", text="filed")
    site.manage("ensue", "worker", "--burst", "--using=archive")
    assert notes(url) == ["filed"]


@pytest.mark.only("sqlite")
def test_help_and_exit_codes(site):
    assert "--burst" in site.manage("ensue", "worker", "--help")
    assert "No such command" in site.manage("ensue", "nonsense", code=2)
    site.env["SHOP_APP"] = ""  # and there are two
    assert "ENSUE_APP = " in site.manage("ensue", "status", code=1)


def test_lost_sessions_and_an_outage_cost_no_attempt(
    site, private_server, backend, app, url, tmp_path
):
    site.configure(CONN_MAX_AGE=None)
    make_table(url)
    worker = site.begin("ensue", "worker", "--concurrency=4")

    def succeed(ids):
        assert {(job.state, job.attempts) for job in ended(app, *ids)} == {("succeeded", 1)}

    for name in ("note", "anote", "tnote"):
        succeed([enqueue(app, f"shop.{name}", text=f"{name} before {n}") for n in range(4)])
        with autocommit_engine(url).connect() as admin:
            database = admin.engine.url.database
            doomed = end_sessions(admin, database)
            wait_until(lambda: not doomed & sessions_of(admin, database))  # noqa: B023
        succeed([enqueue(app, f"shop.{name}", text=f"{name} after {n}") for n in range(4)])

    ids = [enqueue(app, f"shop.{name}", text=name) for name in ("paused", "apaused", "tpaused")]
    ids.append(enqueue(app, "shop.tpaused", text="written first", write_first=True))
    wait_until(lambda: len([*tmp_path.glob("*.paused")]) == 4)
    private_server.stop()
    (tmp_path / "go").touch()
    wait_until(lambda: len([*tmp_path.glob("*.left")]) == 4)
    private_server.start()
    succeed(ids)
    assert len(notes(url)) == 28
    worker.terminate()
    assert worker.wait() == 0


@pytest.mark.only("postgresql")
def test_a_pool_that_is_smaller_than_the_worker(site, app, url):
    site.configure(OPTIONS={"pool": {"min_size": 1, "max_size": 1, "timeout": 20}})
    make_table(url)
    for n in range(8):
        enqueue(app, ("shop.note", "shop.tnote")[n % 2], text=str(n))
    site.manage("ensue", "worker", "--burst")
    assert len(notes(url)) == 8


@pytest.mark.only("postgresql")
def test_the_dashboard_is_for_staff(site, app):
    site.manage("migrate", "--run-syncdb")
    for server in ("gunicorn", "uvicorn"):
        visit(site, app, server)


def visit(site, app, server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        arguments = {
            "gunicorn": [f"--bind=fd://{fd}", "django.core.wsgi:get_wsgi_application()"],
            "uvicorn": [f"--fd={fd}", "--factory", "django.core.asgi:get_asgi_application"],
        }
        site.env["HOME"] = site.env["XDG_RUNTIME_DIR"] = str(site.directory)
        site.start("-m", server, *arguments[server], pass_fds=[fd])
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
        assert [client.get(f"/order/{each}").status_code for each in ("fail", "tea")] == [500, 200]
        (job,) = app.jobs.list()
        page = f"/ensue/jobs/{job.id}"
        assert client.get(page).headers["location"] == f"/accounts/login/?next={page}"
        client.get("/sign-in/customer")
        assert client.get(page).status_code == 403
        client.get("/sign-in/staff")
        assert "color" in client.get("/ensue/static/base.css").text
        html = client.get(page).text
        action = re.search(r'action="([^"]*cancel[^"]*)"', html)[1]
        form = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', html))
        assert client.post(action, data=form | {"csrf": "wrong"}).status_code == 403
        assert app.jobs.get(job.id).state != "cancelled"
        assert client.post(action, data=form).headers["location"].startswith("/ensue/")
        assert app.jobs.get(job.id).state == "cancelled"
        app.jobs.delete(job.id)
