"""A real `ensue dashboard` process, and a client that times its pages."""

import os
import re
import secrets
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

from . import shop


class Client:
    def __init__(self, port, token):
        self.port, self.headers = port, {"Authorization": f"Bearer {token}"}

    def get(self, path):
        """The page, and the seconds that it took."""
        began = time.perf_counter()
        connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection.request("GET", path, headers=self.headers)
        response = connection.getresponse()
        page = response.read().decode()
        connection.close()
        # With no worker running, bad health is the right answer.
        if response.status != 200 and (path, response.status) != ("/health", 503):
            raise RuntimeError(f"{path} answered {response.status}: {page[-1000:]}")
        return page, time.perf_counter() - began


@contextmanager
def served(url, app="app"):
    """Yield a client of the dashboard of one of shop.py's apps."""
    token = secrets.token_urlsafe()
    arguments = ["--app", f"{shop.__name__}:{app}", "dashboard", "--port", "0"]
    settings = os.environ | {"ENSUE_DATABASE_URL": url, "ENSUE_DASHBOARD_TOKEN": token}
    with subprocess.Popen(
        [sys.executable, "-m", "ensue", *arguments], env=settings, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            ports = (re.search(r"http://127\.0\.0\.1:(\d+)", line) for line in process.stdout)
            if not (port := next(filter(None, ports), None)):
                raise RuntimeError("The dashboard ended without printing its URL")
            yield Client(int(port[1]), token)
        finally:
            process.kill()


@contextmanager
def overview_open(url):
    """Loads the overview, and goes on fetching it as often as a browser would."""
    closed = threading.Event()

    def refresh(seconds):
        while not closed.wait(max(2, 50 * seconds)):
            _, seconds = client.get("/")

    with served(url, "plain") as client, ThreadPoolExecutor(1) as pool:
        client.get("/")  # The first is slow, and would put off the next.
        refreshing = pool.submit(refresh, client.get("/")[1])
        try:
            yield
        finally:
            closed.set()
        refreshing.result()
