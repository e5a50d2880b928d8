"""Running jobs from a web server, under wsgiref and uvicorn."""

import base64
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from wsgiref.simple_server import make_server

import pytest
import uvicorn

from ensue import App, ConfigurationError
from ensue.integrations import ASGIMiddleware, WSGIMiddleware
from support import wait_until

on_sqlite = pytest.mark.only("sqlite")

TOKEN = "only-for-this-test-0123456789"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def wsgi_site(environ, start_response):
    start_response("200 OK", [])
    return [b"hello"]


async def asgi_site(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": b"hello"})


@contextmanager
def under_wsgiref(app, **options):
    site = WSGIMiddleware(wsgi_site, app, **options)
    with closing(site), make_server("127.0.0.1", 0, site) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield site, server.server_port
        finally:
            server.shutdown()


@contextmanager
def under_uvicorn(app, **options):
    site = ASGIMiddleware(asgi_site, app, **options)
    server = uvicorn.Server(uvicorn.Config(site, lifespan="off", ws="none", log_config=None))
    with closing(site), socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield site, listener.getsockname()[1]
        finally:
            wait_until(lambda: server.started)
            server.should_exit = True
            thread.join()


@pytest.fixture(params=[under_wsgiref, under_uvicorn])
def serve(request):
    with ExitStack() as stack:
        yield lambda app, **options: stack.enter_context(request.param(app, **options))


def get(port, path="/", headers=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def settle(site):
    """Waits until the site has asked for a turn, and done what came of it."""
    wait_until(lambda: site._runs._ask_at and not site._runs._busy.locked())


@pytest.fixture
def work(app):
    @app.task
    def work(): ...

    return work


@on_sqlite
def test_a_run_goes_on_while_work_remains_and_holds_up_no_response(app, work, serve):
    release, runs = threading.Event(), []
    app.hooks.add_action("ensue_run_begun", runs.append)
    app.task(name="hold")(lambda: release.wait(60)).enqueue()
    work.enqueue_many([()] * 5)
    site, port = serve(app, max_jobs=2, concurrency=1)

    assert get(port) == (200, b"hello")
    wait_until(lambda: app.jobs.get(1).state == "running")
    assert get(port) == (200, b"hello")
    release.set()
    settle(site)
    assert (app.jobs.count(state="succeeded"), len(runs)) == (6, 4)


@on_sqlite
def test_a_job_may_outlast_its_runs_time(app, work):
    release = threading.Event()
    app.task(name="hold")(lambda: release.wait(60)).enqueue()
    after = work.enqueue()
    with under_wsgiref(app, max_time=1, concurrency=1) as (_, port):
        get(port)
        started = wait_until(lambda: app.jobs.get(1).started_at)
        wait_until(lambda: (app.status().time - started).total_seconds() > 1.5)
        release.set()
        assert app.jobs.wait(after.id, 30).state == "succeeded"
    assert [line.kind for line in app.jobs.log(1)] == ["created", "started", "completed"]


@on_sqlite
def test_nothing_starts_until_the_body_has_been_closed(app):
    closed = []

    def streaming(environ, start_response):
        try:
            yield b"part"
        finally:
            closed.append(True)

    with closing(WSGIMiddleware(streaming, app)) as site:
        body = site({}, None)
        assert (next(iter(body)), site._runs.due) == (b"part", True)
        body.close()
        settle(site)
    assert closed


@on_sqlite
def test_only_the_token_starts_a_run_and_it_is_never_logged(app, work, serve, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    job = work.enqueue()
    site, port = serve(app, token=f"{TOKEN}\n", after_responses=False)
    wrong = ["", "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}é", "Basic !é", TOKEN]
    assert {get(port, "/ensue/run", {"Authorization": each})[0] for each in wrong} == {401}
    assert get(port, "/ensue/running", BEARER) == (200, b"hello")
    assert site._runs.due

    basic = {"Authorization": f"basic {base64.b64encode(f'ping:{TOKEN}'.encode()).decode()}"}
    for headers in (BEARER, basic, {"X-Ensue-Token": TOKEN}):
        assert get(port, "/ensue/run/", headers) == (202, b"")
    assert app.jobs.wait(job.id, 30).state == "succeeded"
    assert TOKEN not in caplog.text + "".join(capfd.readouterr())


@on_sqlite
def test_an_early_ping_waits_for_its_turn(app, work):
    with under_wsgiref(app, token=TOKEN, every=1) as (site, port):
        get(port)
        settle(site)
        job = work.enqueue()
        get(port, "/ensue/run", BEARER)
        assert app.jobs.wait(job.id, 30).state == "succeeded"


@pytest.mark.parametrize("token", ["", " ", "s3cret", "ab" * 20, "é" + TOKEN, 10**30])
def test_a_weak_token_is_refused(token):
    with pytest.raises(ConfigurationError, match="at least 20 random"):
        WSGIMiddleware(wsgi_site, App(), token=token)


def test_responses_go_on_with_the_database_down(serve, tmp_path, caplog):
    site, port = serve(App(f"sqlite:///{tmp_path}/missing/a.db"))
    assert [get(port) for _ in range(5)] == [(200, b"hello")] * 5
    settle(site)
    assert caplog.text.count("A run failed: Cannot use") == 1


@on_sqlite
def test_a_server_that_is_too_large_says_so_once(app, work, caplog):
    work.enqueue()
    with under_wsgiref(app, max_memory="1M") as (site, port):
        get(port)
        settle(site)
    assert (caplog.text.count("Raise max_memory"), app.jobs.get(1).state) == (1, "ready")


SERVER = """
    import os, sys, time
    from pathlib import Path
    from wsgiref.simple_server import make_server
    import ensue
    from ensue.integrations import WSGIMiddleware

    app = ensue.App()
    app.hooks.add_action("ensue_run_begun", lambda: Path(f"run-{os.getpid()}").touch())

    @app.task
    def hold():
        time.sleep(600)

    def page(environ, start_response):
        start_response("200 OK", [])
        return [b"%d" % os.getpid()]

    def main():
        site = WSGIMiddleware(page, app)
        server = make_server("127.0.0.1", 0, site)
        app.migrate()
        print(server.server_port, flush=True)
        with site._runs._busy:  # as if it forked in the middle of a run
            for _ in range(4):
                if not os.fork():
                    server.handle_request()
                    while not site._runs._ask_at or site._runs._busy.locked():
                        if Path("leave").exists():
                            break
                        time.sleep(0.01)
                    Path(f"done-{os.getpid()}").touch()
                    sys.exit()
        sys.exit(any([os.wait()[1] for _ in range(4)]))
"""


def test_forked_processes_share_one_turn_and_give_back_their_jobs_at_exit(project):
    site, here = project.write(SERVER), project.directory
    job = site.hold.enqueue()
    command = [sys.executable, "-c", f"import {site.__name__} as site; site.main()"]
    with subprocess.Popen(command, cwd=here, stdout=subprocess.PIPE, process_group=0) as server:
        try:
            port = int(server.stdout.readline())
            assert len({get(port) for _ in range(4)}) == 4
            wait_until(lambda: len(list(here.glob("done-*"))) == 3)
            wait_until(lambda: site.app.jobs.get(job.id).state == "running")
            (here / "leave").touch()
            assert server.wait(60) == 0
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
    assert len(list(here.glob("run-*"))) == 1
    left = site.app.jobs.get(job.id)
    assert (left.state in ("ready", "scheduled"), left.attempts) == (True, 0)


LEAVING = """
    import asyncio, threading
    import ensue
    from ensue.integrations import WSGIMiddleware

    app, began = ensue.App(), threading.Event()
    site = WSGIMiddleware(lambda *_: [], app)

    @app.task
    async def linger():
        began.set()
        while not site._runs._closed.is_set():
            await asyncio.sleep(0.01)
        await app.astatus()  # which needs an executor

    def main():
        site({}, None).close()
        began.wait()
"""


@on_sqlite
def test_an_async_job_can_use_the_database_while_the_process_exits(project):
    site = project.write(LEAVING)
    job = site.linger.enqueue()
    command = [sys.executable, "-c", f"import {site.__name__} as site; site.main()"]
    subprocess.run(command, cwd=project.directory, check=True, timeout=60)
    assert site.app.jobs.get(job.id).state == "succeeded"


def visit(site):
    body = site({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *_: None)
    list(body)
    body.close()


def test_services_that_share_a_database_do_not_take_each_others_turns(url):
    with ExitStack() as stack:
        for name in ("a", "b"):
            app = stack.enter_context(closing(App(url)))
            job = app.task(lambda: None, name=name).enqueue()
            visit(stack.enter_context(closing(WSGIMiddleware(wsgi_site, app))))
            assert app.jobs.wait(job.id, timeout=30).state == "succeeded"


@pytest.mark.only("sqlite")
def test_a_long_job_does_not_keep_a_run_from_other_jobs(app, work):
    began, release = threading.Event(), threading.Event()
    app.task(lambda: began.set() or release.wait(60), name="long").enqueue()
    quick = app.task(lambda: None, name="quick")
    with closing(WSGIMiddleware(wsgi_site, app, max_time=3)) as site:
        visit(site)
        assert began.wait(30)
        assert app.jobs.wait(quick.using(delay=4).enqueue().id, timeout=30).state == "succeeded"
        release.set()
