"""What goes wrong. Pauses, held transactions and lost replies last, so others overlap them."""

import random
import signal
import time
from threading import Timer

import psutil

from support.processes import send

from .stage import LEASE


def kill_worker(stage, dice):
    _kill_and_start([_busy_worker(stage, dice)])


def kill_producer(stage, dice):
    _kill_and_start([dice.choice(stage.producers)])


def kill_everything(stage, dice):
    """For SQLite this is the database's crash: the next to open the file recovers it."""
    _kill_and_start([*stage.workers, *stage.producers])


def pause_worker(stage, dice):
    process = psutil.Process(_busy_worker(stage, dice).process.pid)
    process.suspend()
    timer = Timer(LEASE * dice.uniform(1.5, 3), send, (signal.SIGCONT, [process]))
    stage.pauses[process.pid] = timer
    timer.start()


def hold_transaction(stage, dice):
    number = dice.randrange(len(stage.producers))
    stage.desk.holds[number] = LEASE * dice.uniform(1, 2)
    stage.wait(lambda: not stage.desk.holds[number], "a producer to hold its transaction")


def deploy(stage, dice):
    """Half of a rolling deploy, so that other faults meet two versions. Producers go last."""
    if all(worker.version == stage.version for worker in stage.workers):
        stage.version += 1
    old = [worker for worker in stage.workers if worker.version < stage.version]
    for _ in old[:2]:
        stage.add_worker()
    stage.stop(old[:2], stage.workers)
    subscribed = f"SELECT 1 FROM ensue_subscriptions WHERE name = 'newcomer_{stage.version}'"
    stage.wait(lambda: stage.value(subscribed), "the new version to start")
    if not old[2:]:
        for producer in stage.producers:
            producer.version = stage.version
        _kill_and_start(stage.producers)


def crash_database(stage, dice):
    stage.server.crash()
    time.sleep(LEASE * dice.uniform(0, 1.2))
    stage.server.start()


def restart_database(stage, dice):
    stage.server.stop()
    stage.server.start()


def cut_connections(stage, dice):
    for wire in stage.wires.values():
        wire.cut()


def lose_commit_replies(stage, dice):
    stage.wires["worker"].lose_replies(after=dice.randrange(10), count=6)
    stage.wires["producer"].lose_replies(after=0, count=2)


ON_SQLITE = [
    *[kill_worker, pause_worker] * 2,
    *[deploy] * 2,
    kill_producer,
    kill_everything,
    hold_transaction,
]
ON_A_SERVER = [
    *ON_SQLITE,
    crash_database,
    restart_database,
    cut_connections,
    *[lose_commit_replies] * 2,
]


def deal(stage, seed, count):
    """Whole shuffled decks, so that every kind comes round."""
    deck, dice = ON_A_SERVER if stage.server else ON_SQLITE, random.Random(seed)
    return [f for _ in range(0, count, len(deck)) for f in dice.sample(deck, len(deck))][:count]


def _busy_worker(stage, dice):
    """The one that holds the most jobs, or else any."""
    anyone = dice.choice(stage.workers)
    name = stage.value(
        """SELECT w.name FROM ensue_jobs AS j JOIN ensue_workers AS w ON w.id = j.worker_id
        WHERE j.state = 'running' GROUP BY w.name ORDER BY COUNT(*) DESC LIMIT 1"""
    )
    paused = {pid for pid, timer in stage.pauses.items() if timer.is_alive()}
    awake = (worker for worker in stage.workers if worker.process.pid not in paused)
    return next((w for w in awake if f":{w.process.pid}:" in (name or "")), anyone)


def _kill_and_start(actors):
    for actor in actors:
        actor.kill()
    for actor in actors:
        actor.start()
