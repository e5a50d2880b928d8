"""An application on disk, driven as its user would: imported, and through the command line."""

import importlib
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from . import processes
from .forked import Forked


class Project:
    """`directory` must be on the import path of this process and its children."""

    def __init__(self, directory, url):
        self.directory = directory
        self.url = url
        self.module = None
        self.workers = []
        self._modules = []

    @property
    def app(self):
        return self.module.app

    def write(self, source):
        """Write and import a module that defines `app`. Writing again is like a new deploy."""
        name = f"project_{uuid.uuid4().hex[:12]}"
        (self.directory / f"{name}.py").write_text(textwrap.dedent(source), encoding="utf-8")
        importlib.invalidate_caches()
        self.module = importlib.import_module(name)
        self._modules.append(self.module)
        return self.module

    def run(self, *arguments, env=None, input="", timeout=60):
        """Run a command to its end."""
        with tempfile.TemporaryDirectory() as folder:
            streams = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
            for path, text in zip(streams, (input, "", ""), strict=True):
                path.write_text(text)
            process = self._start(arguments, env, streams)
            try:
                code = process.wait(timeout)
            finally:
                _kill_session(process)
            return subprocess.CompletedProcess(arguments, code, *map(Path.read_text, streams[1:]))

    def worker(self, *arguments, env=None):
        """Start `ensue worker`, without waiting for it to be ready."""
        log = self.directory / f"worker-{len(self.workers)}.log"
        log.touch()
        process = self._start(("worker", *arguments), env, [Path(os.devnull), log, log])
        self.workers.append(Worker(process, log))
        return self.workers[-1]

    def close(self):
        for worker in self.workers:
            worker.kill()
            # pytest shows this only if the test failed.
            print(f"--- worker {worker.pid} ---\n{worker.output()}")
        for module in self._modules:
            del sys.modules[module.__name__]
            if hasattr(module, "app"):
                module.app.close()

    def _start(self, arguments, env, streams):
        """With `env`, it is a new interpreter, since some variables are read as one starts."""
        if env is None:
            return Forked(self._arguments(arguments), self.directory, streams)
        with streams[0].open() as stdin, streams[1].open("a") as out, streams[2].open("a") as err:
            return self._spawn(arguments, env, stdin=stdin, stdout=out, stderr=err)

    def _spawn(self, arguments, env, **streams):
        return subprocess.Popen(
            [sys.executable, "-m", "ensue", *self._arguments(arguments)],
            cwd=self.directory,
            env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
            text=True,
            start_new_session=True,
            **streams,
        )

    def _arguments(self, given):
        app = ("--app", f"{self.module.__name__}:app") if self.module else ()
        return [*app, *map(str, given)]


class Worker:
    """A running `ensue worker`: the supervisor and the processes under it."""

    def __init__(self, process, log):
        self.pid = process.pid
        self._process = process
        self._log = log

    def children(self):
        """The live worker processes, orphaned or not, as `psutil.Process` objects."""
        children = []
        for member in _session(self._process):
            with suppress(psutil.NoSuchProcess):
                command = " ".join(member.cmdline())  # one that is exiting has none
                if member.pid != self.pid and command and "resource_tracker" not in command:
                    children.append(member)
        return children

    def output(self):
        """Everything written so far, to stdout and stderr."""
        return self._log.read_text(errors="replace")

    def send_signal(self, number):
        """Signal the supervisor alone."""
        self._process.send_signal(number)

    def terminate(self):
        """Ask the supervisor for a graceful stop."""
        self.send_signal(signal.SIGTERM)

    def kill(self):
        """kill -9 the supervisor and its children."""
        _kill_session(self._process)

    def pause(self):
        """Freeze the supervisor and its children."""
        processes.send(signal.SIGSTOP, _session(self._process))

    def resume(self):
        processes.send(signal.SIGCONT, _session(self._process))

    def poll(self):
        """The supervisor's exit code, or None while it runs."""
        return self._process.poll()

    def wait(self, timeout=30):
        return self._process.wait(timeout)


def _session(leader):
    """What `leader` started. Unlike its tree, its session still holds the orphans."""
    members = []
    for pid in psutil.pids():
        with suppress(OSError, psutil.NoSuchProcess):
            if os.getsid(pid) == leader.pid:
                members.append(psutil.Process(pid))
    return list(filter(processes.is_alive, members))


def _kill_session(leader):
    while members := _session(leader):
        processes.kill(members)
    leader.wait()
