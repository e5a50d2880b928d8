"""`ensue worker --reload`."""

import logging
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from pathlib import Path

from ensue.errors import ConfigurationError
from ensue.extras import extra

log = logging.getLogger("ensue")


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
        # Ctrl-C reaches the worker directly and again through us, up to this many ms later. Within
        # 0.1 s the two count as one signal.
        step=25,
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
        worker.start_or_check()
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

    def start_or_check(self) -> None:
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
