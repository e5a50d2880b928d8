"""One server of each kind for a whole test run, started when a test first asks for it.

Any xdist worker may be the first, and may exit while others still run. So the server belongs to
a keeper process, which removes it when the run ends, even if the run was killed.
"""

import fcntl
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from . import processes
from .servers import SERVERS


def server_url(backend, directory, run_pid):
    """`directory` is where the processes of the run `run_pid` note its servers."""
    with Path(directory, backend).open("a+") as note:
        fcntl.flock(note, fcntl.LOCK_EX)
        note.seek(0)
        if not (url := note.read()):
            url = _start_keeper(backend, directory, run_pid)
            note.write(url)
    return url


def remove_servers(directory):
    """Ask the keepers to finish, and wait until they have."""
    notes = list(Path(directory).glob("*.pid"))
    keepers = [psutil.Process(int(note.read_text())) for note in notes]
    processes.send(signal.SIGTERM, keepers)
    processes.wait_for_exit(keepers)


def _start_keeper(backend, directory, run_pid):
    launcher = subprocess.run(
        [sys.executable, "-m", __name__, backend, directory, str(run_pid)],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if not launcher.stdout:
        raise RuntimeError(f"The {backend} server did not start:\n{launcher.stderr}")
    return launcher.stdout.strip()


def _keep(backend, directory, run_pid):
    run = psutil.Process(int(run_pid))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    note = Path(directory, f"{backend}.pid")
    note.write_text(str(os.getpid()))
    try:
        with SERVERS[backend](durable=False) as server:
            print(server.url, flush=True)
            os.closerange(1, 3)  # Whoever started us reads until both pipes close.
            while processes.is_alive(run):
                time.sleep(0.5)
    finally:
        note.unlink()


if __name__ == "__main__" and os.fork() == 0:
    _keep(*sys.argv[1:])
