"""A large database with some of everything, for the dashboard."""

import logging
from contextlib import closing
from functools import partial
from itertools import accumulate

from sqlalchemy import BigInteger, String, case, cast, func, text

from benchmarks.contenders.aggregates import Deposit
from benchmarks.contenders.sagas import Requested, StepDone
from ensue.commands import streams
from ensue.jobs import tallies
from ensue.jobs.enqueue import LANE_SEPARATOR

from . import shop
from .copying import HOUR, PAST, SECOND, copying, joined, scattered

FINISHED, EVENTS, SAGAS, SCHEDULES = 2_000_000, 1_000_000, 50_000, 20_000
READY, SCHEDULED, BLOCKED = 350_000, 120_000, 30_000
LONG_STREAM = "Account:long"
NOTE = "Leave the parcel with the neighbour at the blue door, and ring twice. Ref "
ERRORS = (
    "TimeoutError: no answer about order {}",
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "KeyError: 'customer-{}'",
    "HTTPStatusError: 503 Service Unavailable for /orders/{}",
    "ValueError: the total of order {} is negative",
    "Permanent: the card was declined",
    "ZeroDivisionError: division by zero",
)

FIRST_JOB = 1000
PER_DEATH, PER_BATCH = 500, 100
STREAMS = 20_000


def seed(url, scale):
    logging.getLogger("ensue").setLevel(logging.CRITICAL)  # One of the originals has to die.
    _make_originals(url)
    with copying(url, scale) as copier:
        for fill in (_history, _dead_letters, _backlog, _events, _sagas, _schedules, _tallies):
            fill(copier)
    app, _ = shop.build(url)
    with closing(app):
        _snapshots(app)
        app.drain(queues="none")  # Only the chores, which a worker would have kept up with.


def _snapshots(app):
    """Those that the long stream would have been left with, had it grown command by command."""
    database, (aggregate,) = app._database, app.aggregates.registered.values()
    head = database.read(lambda tx: streams.heads(tx, [LONG_STREAM]))[LONG_STREAM]
    for last in (*range(streams.KEPT_EVERY - 1, head, streams.KEPT_EVERY), head):
        state = streams.replay(database, aggregate, LONG_STREAM, last=last)
        due = streams.snapshot_if_due(aggregate, LONG_STREAM, state)
        database.run(partial(streams.save, snapshots=due))


def _make_originals(url):
    app, tasks = shop.build(url)
    task, serial = tasks[shop.TASKS[0]], tasks[shop.SERIAL].using(serial="ledger")
    with closing(app):
        app.migrate()
        app._database.pool.dialect.advance_clock(-PAST)
        tasks[shop.RARE].enqueue_batch([(n, NOTE) for n in range(3)])
        task.enqueue(-1, "The order is unknown")
        app.jobs.cancel(task.enqueue(1, NOTE).id)
        app.publish(Requested(flow=1, payload=NOTE))
        app.publish(StepDone(flow=2, step=1, payload=NOTE))
        app.publish_many([shop.OrderPlaced(order=1, note=NOTE), shop.ShopOpened()])
        app.publish(shop.PageViewed(order=1, note=NOTE))
        app.execute(Deposit(account="first", note=NOTE))
        app.drain()
        app.publish(Requested(flow=3, payload=NOTE))
        serial.using(delay=2 * PAST / SECOND).enqueue(1, NOTE)
        serial.enqueue(2, NOTE)
        app.drain(queues="default")  # The saga starts, and its first command waits.
        task.enqueue(1, NOTE)
        app.schedules.set("digest", task, args=(1, NOTE), cron="0 3 * * *")


def _history(copier):
    """A quarter are deliveries, and each of those enqueued the job after it."""

    def changes(n):
        at, delivery = copier.when(n, FINISHED), n % 4 == 0
        started = at + scattered(n) * 20
        job, cancelled = _job(n, at), n % 100 == 50
        return job | {
            "id": _finished_id(n),
            "name": case((delivery, shop.SUBSCRIBER), else_=job["name"]),
            "queue": case((delivery, "default"), else_=job["queue"]),
            "payload": case((~delivery, job["payload"])),
            "state": case((cancelled, "cancelled"), else_="succeeded"),
            "event_id": case((delivery, last_event + 1 + n // 2)),
            "parent_id": case((n % 4 == 1, _finished_id(n) - 1)),
            "batch_id": case((n % PER_BATCH >= PER_BATCH - 3, 2 + n // PER_BATCH)),
            "started_at": case((cancelled, 0), else_=started),
            "finished_at": started + n % 50 * 1000,
        }

    def batch(n):
        at = copier.when(n * PER_BATCH, FINISHED)
        return {"id": 2 + n, "name": _job(n, at)["name"], "created_at": at, "finished_at": at}

    last_event = copier.database.scalar(text("SELECT max(id) FROM ensue_events"))
    copier.copy("ensue_history", f"name = '{shop.RARE}'", FINISHED, changes)
    copier.copy("ensue_batches", "id = 1", FINISHED // PER_BATCH, batch)


def _dead_letters(copier):
    """They fill the gaps in history's ids."""

    def changes(n):
        at = copier.when(n * PER_DEATH, FINISHED)
        error = func.replace(_pick(n, ERRORS), "{}", cast(n, String))
        death = {"id": log_line(n)["job_id"], "error": error, "started_at": at, "finished_at": at}
        return _live(_job(n, at)) | death

    def log_line(n):
        at = copier.when(n * PER_DEATH, FINISHED)
        return {"job_id": FIRST_JOB + n * (PER_DEATH + 1), "logged_at": at}

    copier.copy("ensue_jobs", "state = 'dead'", FINISHED // PER_DEATH, changes)
    for kind in ("started", "failed", "dead"):
        copier.copy("ensue_logs", f"kind = '{kind}'", FINISHED // PER_DEATH, log_line)


def _backlog(copier):
    """Made in the last hour: one state after another, and each name in runs of thousands."""
    first = _finished_id(copier.scaled(FINISHED))
    step = HOUR // copier.scaled(SCHEDULED + BLOCKED + READY)

    def waiting(n):
        job = _job(first + n, copier.now - HOUR + n * step, kind=n // 5000)
        return _live(job) | {"id": first + n}

    def scheduled(n):
        due = copier.now + 12 * HOUR + scattered(n) * 60 * SECOND
        return waiting(n) | {"state": "scheduled", "run_at": due, "wake_at": due}

    def blocked(n):
        job = waiting(n + copier.scaled(SCHEDULED))
        return {key: job[key] for key in ("id", "payload", "created_at", "run_at")}

    def ready(n):
        return waiting(n + copier.scaled(SCHEDULED) + copier.scaled(BLOCKED))

    plain = f"state = 'ready' AND name = '{shop.TASKS[0]}'"
    copier.copy("ensue_jobs", plain, SCHEDULED, scheduled)
    copier.copy("ensue_jobs", "state = 'blocked'", BLOCKED, blocked)
    copier.copy("ensue_jobs", plain, READY, ready)


def _events(copier):
    """Half were delivered. A quarter are in streams, and a fifth of those in the long one."""
    last = text("SELECT max(id), max(position) FROM ensue_events")
    last_id, last_position = copier.database.execute(last).one()

    def changes(n):
        placed, deposited, nth = n % 2 == 0, n % 4 == 3, n // 4
        long = deposited & (nth % 5 == 0)
        deposit = joined('{"amount":1,"note":"', NOTE, n, '"}')
        return {
            "id": last_id + 1 + n,
            "position": last_position + 1 + n,
            "name": case((placed, "OrderPlaced"), (deposited, "Deposited"), else_="PageViewed"),
            "payload": case((deposited, deposit), else_=_payload(n * 2)),
            "stream": case((long, LONG_STREAM), (deposited, joined("Account:", nth % STREAMS))),
            "version": case((long, nth // 5 + 1), (deposited, nth // STREAMS + 1)),
            "deliveries": case((placed, cast(cast(_finished_id(n * 2), BigInteger), String))),
            "created_at": copier.when(n, EVENTS),
        }

    copier.copy("ensue_events", "name = 'OrderPlaced'", EVENTS, changes)
    head = last_position + copier.scaled(EVENTS)
    copier.database.execute(text(f"UPDATE ensue_meta SET value = {head} WHERE name = 'events'"))
    copier.database.execute(text(f"UPDATE ensue_projections SET position = {head - 1000}"))


def _sagas(copier):
    def instance(n):
        at = copier.when(n, SAGAS)
        return {"saga_key": joined("Flow:", n + 10), "created_at": at, "updated_at": at}

    def line(n):
        return {"saga_key": instance(n)["saga_key"], "logged_at": copier.when(n, SAGAS)}

    ended = SAGAS * 9 // 10
    later = copier.scaled(ended)
    copier.copy("ensue_sagas", "status = 'finished'", ended, instance)
    copier.copy("ensue_sagas", "status = 'running'", SAGAS - ended, lambda n: instance(n + later))
    for kind in ("started", "sent"):
        copier.copy("ensue_saga_history", f"kind = '{kind}'", SAGAS, line)


def _schedules(copier):
    def changes(n):
        due = copier.now + 12 * HOUR + scattered(n) * SECOND
        return {"name": joined("digest-", n), "payload": _payload(n), "due_at": due, "wake_at": due}

    copier.copy("ensue_schedules", "name = 'digest'", SCHEDULES, changes)


def _tallies(copier):
    """A day of what the overview's charts are drawn from."""

    def changes(n):
        slot = copier.now - copier.now % tallies.STEP - n * tallies.STEP
        counts = {"succeeded": 30 + scattered(n) % 30, "failed": n % 3, "waited": scattered(n)}
        return {"tally_key": joined(slot, " "), "slot": slot, **counts}

    copier.copy("ensue_tallies", "name = ''", tallies.DAY // tallies.STEP, changes)


def _job(n, at, kind=None):
    """Each task is half as common as the one two places before it."""
    draw = scattered(n if kind is None else kind)
    bounds = list(accumulate(0.7**rank for rank in range(len(shop.TASKS))))
    ranks = [draw < round(10_007 * bound / bounds[-1]) for bound in bounds]
    return {
        "name": case(*zip(ranks, shop.TASKS, strict=True)),
        "queue": case(*zip(ranks, map(shop.queue_of, shop.TASKS), strict=True)),
        "group_name": case((n % 3 == 0, joined("tenant-", n % 200))),
        "payload": _payload(n),
        "created_at": at,
        "run_at": at,
    }


def _live(job):
    lane = joined(job["name"], LANE_SEPARATOR, job["queue"])
    return job | {"lane": lane, "size": func.length(job["payload"])}


def _finished_id(n):
    return FIRST_JOB + 1 + n + n // PER_DEATH


def _payload(n):
    return joined('{"order":', n, ',"note":"', NOTE, scattered(n), '"}')


def _pick(n, choices):
    return case(dict(enumerate(choices)), value=n % len(choices))
