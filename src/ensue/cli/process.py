"""Setting up a process of `ensue worker`, and starting it again when the code changes."""

import logging
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path
from typing import TYPE_CHECKING

from ensue.cli import logs
from ensue.cli.target import Target
from ensue.errors import ConfigurationError
from ensue.extras import extra

if TYPE_CHECKING:
    from ensue.jobs.core import Core

log = logging.getLogger("ensue")


def load(target: Target, log_level: int | None, as_json: bool) -> "Core":
    from ensue.jobs.lifecycle import JOB_FAILED, JOB_SUCCEEDED

    with logs.configured_afterwards(log_level, as_json=as_json):
        core = target.app()._core
    core.hooks.add_action(JOB_FAILED, _report_failure)
    if log_level == logging.DEBUG:  # watching successes slows them
        core.hooks.add_action(JOB_SUCCEEDED, _report_success)
    return core


def _report_failure(job_id: int, name: str, error: str, final: bool) -> None:
    if final:
        log.error("%s (job %d) is a dead letter. See: ensue jobs log %d", name, job_id, job_id)
    else:
        log.info("%s (job %d) will be tried again", name, job_id)


def _report_success(job_id: int, name: str) -> None:
    log.debug("%s (job %d) succeeded", name, job_id)


def reload_on_change(directory: Path) -> None:
    """Runs this same command without --reload. If that ends, it waits for the next change.

    Not watchfiles' `run_process`, which kills a worker 5 s into its grace period.
    """
    with extra("reload"):
        from watchfiles import PythonFilter, watch
    logging.getLogger("watchfiles").setLevel(logging.WARNING)

    worker = _Restartable()
    for changes in watch(
        directory,
        watch_filter=PythonFilter(),
        step=25,  # also a signal's delay, which must be short for the worker to see it as an echo
        rust_timeout=100,
        yield_on_timeout=True,  # so the first start comes once no change can be missed
        ignore_permission_denied=True,
    ):
        if worker.dismissed:
            break
        if paths := sorted(path for _, path in changes):
            log.info("%s has changed, so the worker is restarting", paths[0])
            worker.stop()
            for path in paths:  # Python misses a second edit within a second, if the size is kept
                with suppress(OSError):
                    Path(cache_from_source(path)).unlink()
        worker.tend()
    worker.wait()


class _Restartable:
    """A worker that is passed each stop signal, so that they mean what they do without --reload."""

    def __init__(self) -> None:
        if "--reload" not in sys.orig_argv:
            raise ConfigurationError("--reload repeats the command line, so give it there.")
        self._command = [sys.executable, *(a for a in sys.orig_argv[1:] if a != "--reload")]
        self._process: subprocess.Popen[bytes] | None = None
        self.dismissed = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._dismiss)

    def tend(self) -> None:
        if self._process is None:
            self._process = subprocess.Popen(self._command)
            if self.dismissed:  # while there was no process to tell
                self._process.terminate()
        elif self._process.returncode is None and self._process.poll() is not None:
            log.warning("The worker has ended. It will start again when a file changes.")

    def stop(self) -> None:
        if self._process:
            self._process.terminate()
        self.wait()
        self._process = None

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def _dismiss(self, *_: object) -> None:
        self.dismissed = True
        if self._process:
            self._process.terminate()
