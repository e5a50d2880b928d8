"""A worker's process. It has no supervisor, so only its lease frees its jobs when it dies."""

import signal
import time
from functools import partial

from ensue import DatabaseUnavailable
from ensue.jobs import settle
from ensue.jobs.effects import apply_all
from ensue.worker import attempt
from ensue.worker.loop import Worker
from ensue.worker.settings import Settings
from support import wait_until

from .app import app


def main(lease, fenced, gate):
    if not fenced:
        take_out_fencing()
    if gate:
        app.hooks.add_action("ensue_job_started", partial(wait_at, gate))
    stopped = []
    while True:
        worker = Worker(app._core, Settings.of(concurrency=4, lease=lease))
        signal.signal(signal.SIGTERM, lambda *_, worker=worker: stopped.append(worker.stop()))
        if stopped:
            break
        try:
            worker.run()
        except DatabaseUnavailable:  # as it started, where a process manager would try again
            time.sleep(0.1)


def wait_at(gate, job_id, name):
    """Holds the handler that the file `gate` is named after, until that file is gone."""
    if name == gate.name:
        gate.with_suffix(".reached").touch()
        wait_until(lambda: not gate.exists(), timeout=120)


def take_out_fencing():
    """Commits a handler's writes and returned events even when its claim is no longer good."""
    fenced = settle._settle_involved

    def unfenced(tx, core, claim, runs):
        mine = {row[0] for row in tx.select(settle._LOCK, [r.id for r in runs], token=claim.token)}
        stale = [r for r in runs if r.id not in mine and r.handler.kind in ("task", "subscriber")]
        apply_all(tx, [effect for run in stale for effect in run.effects])
        return fenced(tx, core, claim, runs)

    settle._settle_involved = unfenced
    attempt.settle = lambda *arguments: settle.settle(*arguments) or 1
