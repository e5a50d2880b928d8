"""A project's site under a real web server."""

import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx

from .project import Worker

UVICORN = "uvicorn --fd {fd}"
GUNICORN = "gunicorn --bind fd://{fd} --preload --workers 2 --no-control-socket"


@contextmanager
def serving(project, command, target="site"):
    """Yields the server, which the project ends, and a client whose requests wait for it."""
    path = project.directory / "server.log"
    with socket.create_server(("127.0.0.1", 0)) as listener, path.open("a") as log:
        arguments = command.format(fd=listener.fileno()).split()
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments, f"{project.module.__name__}:{target}"],
            cwd=project.directory,
            pass_fds=[listener.fileno()],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    project.workers.append(server := Worker(process, path))
    with httpx.Client(base_url=address, trust_env=False, timeout=60) as client:
        yield server, client


def csrf_of(page):
    return re.search(r'name="csrf" value="([^"]+)"', page)[1]
