"""`ensue wordpress import`, as a process, from a site on a durable MariaDB server of its own."""

import json
import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from datetime import timedelta

import ensue
from benchmarks.report import AtMost, Measurement, Row, figure
from tests.support import scheduler
from tests.support.databases import BACKENDS
from tests.support.servers import MariaDB

# Unlike getrusage, Linux resets VmHWM at exec, so it leaves out the parent.
_COMMAND = """
import atexit, pathlib, sys
from ensue.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text(), file=sys.stderr))
main()
"""
_peaks = defaultdict(list)
"""Of the runs that were timed, so that the memory rows need none of their own."""


class Copy:
    label, options = "import 100,000 actions", ()


class Move:
    label, options = "import 100,000 actions with --move", ("--move",)


def _action(number):
    """One in a hundred is recurring."""
    due = scheduler.LATER + timedelta(seconds=number)
    recurring = {0: scheduler.interval(3600, due), 100: scheduler.cron("*/5 9-17 * * 1-5", due)}
    args = json.dumps({"order_id": number, "email": f"customer{number}@example.org"})
    return f"hook_{number % 20}", args, due, recurring.get(number % 200, scheduler.single(due))


def _import(contender, url, scale):
    count = int(100_000 * scale)
    with closing(ensue.App(url)) as app:
        app.migrate()
    with MariaDB(durable=True) as server, scheduler.empty_site(server.url) as site:
        site.install().add_many(map(_action, range(count)))
        command = [sys.executable, "-c", _COMMAND, "wordpress", "import", site.url, "--json"]
        command += contender.options
        env = os.environ | {"ENSUE_DATABASE_URL": url, "ENSUE_APP": ""}
        began = time.perf_counter()
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        taken = time.perf_counter() - began
    if done.returncode or sum(json.loads(done.stdout)["imported"].values()) != count:
        raise RuntimeError(f"Not all {count} were imported:\n{done.stdout}{done.stderr}")
    return taken, int(re.search(r"VmHWM:\s+(\d+) kB", done.stderr)[1]) * 1024 / 1e6


@figure("{:.1f} s")
def seconds(contender, url, scale):
    taken, peak = _import(contender, url, scale)
    _peaks[contender, url.partition(":")[0]].append(peak)
    return taken


@figure("{:.0f} MB")
def peak_memory(contender, url, scale):
    known = _peaks[contender, url.partition(":")[0]]
    return known.pop() if known else _import(contender, url, scale)[1]


ROWS = [
    Row(Measurement(method, contender, backend), target=AtMost(bound))
    for method, bound in [(seconds, 30), (peak_memory, 150)]
    for contender in (Copy, Move)
    for backend in BACKENDS
]
