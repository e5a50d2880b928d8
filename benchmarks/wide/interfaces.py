"""The four ways to ask for an operation. Each is a block that yields `time(operation, values)`."""

import asyncio
import re
import subprocess
import sys
from contextlib import closing, contextmanager, nullcontext
from http.client import HTTPConnection
from http.cookies import SimpleCookie
from time import perf_counter
from urllib.parse import unquote

from . import shop
from .caller import caller
from .calls import twin_of

ENSUE = [sys.executable, "-m", "ensue", "--app", f"{shop.__name__}:app"]
IDLE = re.compile(r"\b0 jobs|^No \w+ match|needs no resuming|none was added|did not apply")
"""How the CLI and the dashboard say that they had nothing to do."""
DOCTOR_FOUND_TROUBLE = (3, 4)


@contextmanager
def library():
    def time(operation, values):
        call, began = operation.call, perf_counter()
        with call.inside.bound(values)() if call.inside else nullcontext() as tx:
            result = call.bound(values | {"tx": tx})()
        return _checked(perf_counter() - began, operation, result)

    yield time


@contextmanager
def awaited():
    async def time(operation, values):
        call, began = operation.call, perf_counter()
        async with (
            call.inside.bound(values, awaited=True)() if call.inside else nullcontext() as tx
        ):
            result = await call.bound(values | {"tx": tx}, awaited=True)()
        return _checked(perf_counter() - began, operation, result)

    with asyncio.Runner() as runner:
        try:
            yield lambda operation, values: runner.run(time(operation, values))
        finally:
            runner.run(caller.async_engine.dispose())


def _checked(seconds, operation, result):
    did_nothing = result in (0, []) or getattr(result, "duplicate", False)
    if did_nothing and operation.call.method != shop.app.migrate:
        raise RuntimeError(f"It had nothing to do, and returned {result!r}")
    return seconds


@contextmanager
def cli():
    def time(operation, values):
        words = [word.format_map(values) for word in operation.cli.split()]
        began = perf_counter()
        done = subprocess.run([*ENSUE, *words], capture_output=True, text=True)
        seconds = perf_counter() - began
        fine = (0, *DOCTOR_FOUND_TROUBLE) if words == ["doctor"] else (0,)
        if done.returncode not in fine or IDLE.search(done.stdout):
            raise RuntimeError(f"Exit code {done.returncode}: {done.stdout[-500:]}{done.stderr}")
        return seconds

    yield time


@contextmanager
def web():
    def fetch(method, path, form):
        headers = {"Cookie": f"ensue_csrf={csrf}", "Authorization": f"Bearer {token}"}
        with closing(HTTPConnection("127.0.0.1", int(port))) as connection:
            connection.request(method, path, form and f"{form}&csrf={csrf}", headers)
            response = connection.getresponse()
            page = response.read()
        cookies = SimpleCookie("; ".join(response.headers.get_all("Set-Cookie", [])))
        said = {name: unquote(cookie.value) for name, cookie in cookies.items()}
        if response.status not in (200, 303) or IDLE.search(said.get("ensue_notice", "")):
            raise RuntimeError(f"Status {response.status}: {said} {page[-1000:]}")
        return said

    def time(operation, values):
        request, began = request_of(operation.web.format_map(values)), perf_counter()
        fetch(*request)
        return perf_counter() - began

    command = [*ENSUE, "dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port, token = re.search(r":(\d+)/\?token=(\S+)", server.stdout.readline()).groups()
            csrf = ""
            csrf = fetch("GET", "/", None)["ensue_csrf"]
            yield time
        finally:
            server.kill()


def request_of(text):
    """The method, the path and the form."""
    if not text.startswith("POST "):
        return "GET", text, None
    path, _, form = text.removeprefix("POST ").partition(" ")
    return "POST", path, form or "back="


INTERFACES = {"library": library, "async": awaited, "cli": cli, "web": web}


def offers(interface, operation):
    if interface == "async":
        return operation.call and twin_of(operation.call.method)
    return {"library": operation.call, "cli": operation.cli, "web": operation.web}[interface]
