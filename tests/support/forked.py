"""`python -m ensue` in a process that is forked with its modules loaded.

Importing them is most of a command's time, and the tests run about a thousand commands. The app
is still imported afresh, and a worker's own children are started as usual.
"""

import gc
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
from contextlib import suppress
from functools import cache

from .waiting import wait_until

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("ensue.app", "ensue.cli.root", "ensue.storage.schema.tables", "ensue.worker.supervisor"),
        *("psutil", "psycopg", "pymysql", "rich.console", "rich.table"),
        *("sqlalchemy.dialects.mysql", "sqlalchemy.dialects.postgresql"),
        *("sqlalchemy.dialects.sqlite", "typer._adapters", __name__),
    ]
)


class Forked:
    """As much of `Popen` as the tests use. It leads a session, and its streams are files."""

    def __init__(self, arguments, directory, streams):
        search_path = [str(directory), *os.environ["PYTHONPATH"].split(os.pathsep), *_usual_path()]
        self._process = FORKS.Process(
            target=_run, args=(arguments, directory, streams, dict(os.environ), search_path)
        )
        self._process.start()
        self.pid = self._process.pid
        wait_until(self._has_begun)

    def _has_begun(self):
        with suppress(ProcessLookupError):
            return os.getsid(self.pid) == self.pid
        return True

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("ensue", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


@cache
def _usual_path():
    ask = [sys.executable, "-I", "-c", "import json, sys; print(json.dumps(sys.path))"]
    return json.loads(subprocess.check_output(ask))


def _run(arguments, directory, streams, environment, search_path):
    os.setsid()
    gc.freeze()
    os.chdir(directory)
    os.environ.clear()
    os.environ.update(environment, PYTHONUNBUFFERED="1")
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout.reconfigure(write_through=True)
    sys.path[:], sys.argv[1:] = search_path, arguments
    sys.orig_argv = [sys.executable, "-m", "ensue", *arguments]
    runpy.run_module("ensue", run_name="__main__", alter_sys=True)
