"""One run on one database: a share of the jobs and then a fault, over and over, then the check."""

import math
import random
import time
from collections import Counter
from dataclasses import dataclass

from . import checker, ledger
from .cast import PRODUCERS
from .stage import Stalled

WORKERS = 4

_BACKLOG = "SELECT COUNT(*) FROM ensue_jobs WHERE state IN ('ready', 'blocked', 'running')"
_RUNNING = "SELECT COUNT(*) FROM ensue_jobs WHERE state = 'running' AND name <> 'tick'"


@dataclass
class Result:
    violations: list[str]
    figures: dict[str, int]
    struck: Counter[str]


def run(stage, seed, jobs, faults):
    struck, running, stalls = Counter(), [], []
    try:
        for fault, held in _play(stage, seed, jobs, faults):
            struck[fault.__name__] += 1
            running.append(held)
        stage.finish()
    except Stalled as stall:
        stalls.append(f"stuck: {stall}")
    stage.kill_all()
    violations, figures = checker.check(stage.engine, ledger.read(stage.directory), stage.version)
    figures |= {
        "faults": struck.total(),
        "faults with jobs running": sum(map(bool, running)),
        "replies to commits lost": sum(wire.lost for wire in stage.wires.values()),
        "versions": stage.version,
    }
    return Result(stalls + violations, figures, struck)


def _play(stage, seed, jobs, faults):
    """Yields each fault once it has struck, with how many jobs were running just before."""
    dice, desk = random.Random(seed), stage.desk
    share = math.ceil(jobs / max(len(faults), 1))
    desk.bulk = min(max(share // 12, 2), 1000)
    for _ in range(WORKERS):
        stage.add_worker()
    for _ in range(PRODUCERS):
        stage.add_producer(seed)
    stage.wait(lambda: stage.value("SELECT COUNT(*) FROM ensue_workers"), "a worker to start")

    for turn, fault in enumerate(faults):
        stage.wait(lambda: stage.value(_BACKLOG) < 2 * share + 500, "the backlog to shrink")
        # The fault comes partway through a share, so the producers are still at work.
        desk.wanted = max(share * (turn + 1), sum(desk.made) + share // 2)
        partway = desk.wanted - share * dice.uniform(0.1, 0.4)
        stage.wait(lambda partway=partway: sum(desk.made) >= partway, "the producers")
        held = _await_running(stage)
        fault(stage, dice)
        yield fault, held
    desk.wanted = max(desk.wanted, jobs)
    stage.wait(lambda: sum(desk.made) >= desk.wanted, "the producers")


def _await_running(stage):
    deadline = time.monotonic() + 1
    while not (held := stage.value(_RUNNING)) and time.monotonic() < deadline:
        time.sleep(0.005)
    return held
