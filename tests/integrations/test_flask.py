"""Flask: its app context, the embedded worker and the dashboard."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from flask import Flask, current_app, g, redirect, request

from ensue import App, ConfigurationError, Retry
from ensue.integrations.flask import Ensue
from support import wait_until
from support.sites import GUNICORN, csrf_of, serving

on_sqlite = pytest.mark.only("sqlite")

SITE = """
    import asyncio
    from pathlib import Path

    from flask import Flask, current_app

    from ensue import App, Retry
    from ensue.integrations.flask import Ensue
    from support.watching import Marks

    app, marks = App(), Marks(Path(__file__).parent)
    jobs = Ensue(app)
    jobs.embed_worker(concurrency=1, batch_size=1)

    @app.task(name="linger", retry=Retry(times=0))
    async def linger():
        marks.add("began")
        while not marks["go"]:
            await asyncio.sleep(0.01)
        await app.astatus()  # which needs a thread, as the process is leaving
        return current_app.name

    def create():
        site = Flask("shop")
        jobs.init_app(site)
        app.migrate()  # connects before the fork

        @site.post("/")
        def start():
            marks.add("asked")
            marks.wait("asked", 2)  # so that each process takes one request
            return str(linger.enqueue().id)

        return site
"""


@pytest.fixture
def site():
    return Flask("shop")


@pytest.fixture
def dead(app):
    job = app.task(lambda: 1 / 0, name="divide", retry=Retry(times=0)).enqueue()
    app.drain()
    return job


@on_sqlite
def test_each_handler_has_an_app_context_of_its_own(app, site):
    Ensue(app, site)
    ended = []
    site.teardown_appcontext(lambda error: ended.append((g.get("n"), type(error))))

    @app.task(retry=Retry(times=0))
    def plain(n: int):
        assert "n" not in g
        g.n = n
        return f"{current_app.name} {2 // n}"

    meeting = asyncio.Barrier(2)

    @app.task
    async def overlapping(n: int):
        g.n = n
        await meeting.wait()
        return f"{current_app.name} {g.n}"

    jobs = [plain.enqueue(0), plain.enqueue(1), overlapping.enqueue(3), overlapping.enqueue(4)]
    app.drain(concurrency=4)
    assert [app.jobs.get(job.id).result for job in jobs] == [None, "shop 2", "shop 3", "shop 4"]
    assert dict(ended) == {0: ZeroDivisionError} | dict.fromkeys((1, 3, 4), type(None))


@on_sqlite
def test_handlers_get_the_site_that_a_factory_made_last(app):
    jobs, name = Ensue(app), app.task(lambda: current_app.name, name="name", retry=Retry(times=0))
    early = name.enqueue()
    app.drain()
    assert "Call init_app()" in app.jobs.get(early.id).error
    for each in ("first", "second"):
        jobs.init_app(Flask(each))
        job = name.enqueue()
        app.drain()
        assert app.jobs.get(job.id).result == each


@pytest.mark.only("sqlite", "postgresql")
def test_each_process_of_a_preloading_server_works_and_stops_cleanly(project, marks):
    app = project.write(SITE).app
    with serving(project, GUNICORN, "create()") as (server, client), ThreadPoolExecutor() as pool:
        assert [each.status_code for each in pool.map(client.post, "//")] == [200, 200]
        children = server.children()
        assert set(marks.wait("began", 2)) == {child.pid for child in children}
        assert client.get("/").status_code == 405  # and starts no further worker
    assert len(app.status().workers) == 2
    server.terminate()
    wait_until(lambda: server.output().count("Worker exiting") == 2)
    marks.add("go")
    assert server.wait() == 0
    assert [job.result for job in app.jobs.list(state="succeeded")] == ["shop", "shop"]
    assert app.status().workers == []
    assert "Traceback" not in server.output()


@on_sqlite
def test_no_worker_starts_in_a_test_or_for_a_command(app, site):
    jobs = Ensue(app, site)
    with pytest.raises(ConfigurationError, match="concurency"):
        jobs.embed_worker(concurency=2)
    jobs.embed_worker()
    site.cli.command("greet")(lambda: print("Hello"))
    assert site.test_cli_runner().invoke(args=["greet"]).output == "Hello\n"
    site.testing = True
    assert site.test_client().get("/").status_code == 404
    assert app.status().workers == []


def test_a_page_is_served_while_the_database_is_away(site, tmp_path, caplog):
    Ensue(App(f"sqlite:///{tmp_path}/missing/a.db"), site).embed_worker()
    site.get("/")(lambda: "Welcome")
    assert [site.test_client().get("/").text for _ in range(2)] == ["Welcome"] * 2
    assert caplog.text.count("The next request will start the worker") == 2


@on_sqlite
@pytest.mark.parametrize("authorize", [lambda: True, lambda: "banned" not in request.form])
def test_the_dashboard_shows_and_repairs_under_a_prefix(app, site, dead, authorize):
    site.register_blueprint(Ensue(app, site).dashboard(authorize=authorize), url_prefix="/ensue")
    client, path = site.test_client(), f"/ensue/jobs/{dead.id}"
    where = {"base_url": "http://localhost/shop", "environ_base": {"REMOTE_USER": "staff"}}
    assert client.get("/ensue", **where).location.endswith("/shop/ensue/")
    assert client.get("/ensue/", **where).status_code == 200
    assert "divide" in client.get("/ensue/jobs?state=dead", **where).text
    assert client.get("/ensue/nowhere", **where).status_code == 404
    page = client.get(path, **where).text
    assert "ZeroDivisionError" in page
    stylesheet = client.get(re.search(r'href="/shop(/ensue/static/[^"]+css[^"]*)"', page)[1])
    assert (stylesheet.status_code, stylesheet.mimetype) == (200, "text/css")

    def retry(**form):
        return client.post(f"{path}/retry", data=form, **where)

    assert retry(csrf="wrong").status_code == 403
    assert retry(csrf=csrf_of(page), padding="x" * 300_000).status_code == 413
    assert app.jobs.get(dead.id).state == "dead"
    done = retry(csrf=csrf_of(page), back=f"/shop{path}")
    assert (done.status_code, done.location) == (303, f"/shop{path}")
    assert app.jobs.get(dead.id).state == "ready"
    assert "by staff" in app.jobs.log(dead.id)[-1].message


@on_sqlite
def test_only_a_yes_lets_a_request_in(app, site, dead):
    async def is_staff():
        return "x-staff" in request.headers

    jobs, client = Ensue(app, site), site.test_client()
    guards = {
        "no": lambda: False,
        "view": lambda: ("No", 403),
        "page": lambda: "<form>Sign in</form>",
        "uncalled": lambda: is_staff,
        "login": lambda: redirect("/login"),
        "async": is_staff,
        "unawaited": lambda: is_staff(),
    }
    for name, guard in guards.items():
        blueprint = jobs.dashboard(authorize=guard, read_only=True)
        site.register_blueprint(blueprint, name=name, url_prefix=f"/{name}")
    statuses = {name: client.get(f"/{name}/jobs").status_code for name in guards}
    assert statuses == dict.fromkeys(guards, 403) | {"login": 302}
    assert "authorize returned a str" in client.get("/page/jobs").text
    staff = {"x-staff": "yes"}
    assert client.get("/unawaited/jobs", headers=staff).status_code == 200
    assert "read-only" in client.post(f"/async/jobs/{dead.id}/retry", headers=staff).text
    with pytest.raises(ConfigurationError, match="authorize="):
        jobs.dashboard(authorize=True)
