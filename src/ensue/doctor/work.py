"""Checks that work is being done."""

from shlex import quote

from ensue.codec import decode_plain
from ensue.doctor.checkup import Checkup, Level, Symptoms, span
from ensue.events.subscriptions import current
from ensue.jobs.controls import SEPARATOR
from ensue.jobs.enqueue import split_lane
from ensue.jobs.lanes import keys_in
from ensue.jobs.queues import paused
from ensue.wording import first_few

_START_ONE = "Start one with: ensue worker"
_LANE_HEAD = """SELECT tenant, MIN(run_at) FROM (SELECT tenant, run_at FROM ensue_jobs {claim_index}
    WHERE state = 'ready' AND lane = :lane ORDER BY tenant, precedence, id LIMIT 200) AS head
    GROUP BY tenant"""
_STARTS = "SELECT starts FROM ensue_rates WHERE rate_key = :key AND expires_at > :late"
_ORPHANED = """ensue_jobs {claim_index} WHERE state = 'running'
    AND worker_id NOT IN (SELECT id FROM ensue_workers WHERE seen_at + lease >= {now})"""
_FIRST_WAKE = """SELECT CASE WHEN wake_at = 0 THEN created_at ELSE wake_at END AS due
    FROM ensue_jobs {wake_index} WHERE wake_at %s 0 ORDER BY wake_at, id LIMIT 1"""
_UNROUTED = "ensue_events {position_index} WHERE position IS NULL ORDER BY position, id"
_DEAD = "ensue_jobs {claim_index} WHERE state = 'dead'"


def workers(checkup: Checkup) -> Symptoms:
    if not checkup.workers:
        cure = f"{_START_ONE}. If jobs run only in bursts, pass --skip workers."
        yield "warning", "No worker is running.", cure


def orphans(checkup: Checkup) -> Symptoms:
    if checkup.tx.rows(f"SELECT 1 FROM {_ORPHANED} LIMIT 1"):
        message = f"Found {checkup.count(_ORPHANED, 'running job')} whose worker is silent or gone."
        rescue = "A worker takes them over once it has itself run for a whole lease."
        yield "warning", message, rescue if checkup.workers else f"{rescue} {_START_ONE}"


def pauses(checkup: Checkup) -> Symptoms:
    for queue, since in paused(checkup.tx).items():
        yield (
            "warning" if since <= checkup.late else "note",
            f"The queue {queue} has been paused for {span(checkup.now - since)}.",
            f"Resume it with: ensue queues resume {quote(queue)}",
        )


def chores(checkup: Checkup) -> Symptoms:
    sql = "SELECT name, error FROM ensue_chores WHERE error IS NOT NULL AND failed_at >= :late"
    for name, error in checkup.tx.rows(f"{sql} ORDER BY name", late=checkup.late):
        yield "error", f"The {name} chore is failing: {error}", "See the workers' logs."


def overdue(checkup: Checkup) -> Symptoms:
    cure = "Add workers or concurrency, or loosen its limits." if checkup.workers else _START_ONE
    on_hold = paused(checkup.tx)
    for lane in keys_in(checkup.tx, "ready"):
        name, queue = split_lane(lane)
        if queue in on_hold:
            continue
        dues = {
            key: due for key, due in checkup.tx.rows(_LANE_HEAD, lane=lane) if due <= checkup.late
        }
        if unexcused := [due for key, due in dues.items() if not _rate_holds(checkup, name, key)]:
            by = span(checkup.now - min(unexcused))
            yield "error", f"Jobs of {name} in queue {queue} are overdue by {by}.", cure
        elif dues:
            waited = span(checkup.now - min(dues.values()))
            message = f"Jobs of {name} in queue {queue} have waited {waited} for their rate limit."
            yield "note", message, "Raise its rate= if that is too long."
    # A job gets to be ready only when a worker promotes or admits it.
    times = [checkup.tx.value(_FIRST_WAKE % test) for test in ("=", ">")]
    if late := [time for time in times if time is not None and time <= checkup.late]:
        message = (
            f"Jobs that no worker has made ready are overdue by {span(checkup.now - min(late))}."
        )
        yield "error", message, _chores_cure(checkup)


def names(checkup: Checkup) -> Symptoms:
    states: dict[tuple[str, str], str] = {}
    for state in ("scheduled", "blocked", "ready"):
        states |= dict.fromkeys(map(split_lane, keys_in(checkup.tx, state)), state)
    for (name, queue), state in states.items():
        level: Level = "error" if state == "ready" else "warning"
        able = [worker for worker in checkup.workers if name in worker.handlers]
        if checkup.is_unknown(name):
            yield (
                level,
                f"Jobs named {name} are waiting, and no worker knows that name.",
                "Run a worker that has it, or add it to its successor's aliases=, or run: "
                f"ensue jobs cancel --name {quote(name)}",
            )
        elif checkup.workers and not able:
            message = f"This app has {name}, but no running worker does."
            yield level, message, "Restart the workers on the current code."
        elif able and not any(worker.serves(name, queue) for worker in able):
            message = f"No worker that knows {name} serves the queue {queue}."
            yield level, message, f"{_START_ONE} --queue {quote(queue)}"


def subscriptions(checkup: Checkup) -> Symptoms:
    for each in current(checkup.tx):
        if checkup.is_unknown(each.name):
            yield (
                "warning",
                f"No running worker, nor this app, handles the subscription {each.name}.",
                "Start its service. If it is gone for good, run: "
                f"ensue subscriptions remove {quote(each.name)}",
            )


def events(checkup: Checkup) -> Symptoms:
    oldest = checkup.tx.value(f"SELECT created_at FROM {_UNROUTED} LIMIT 1")
    if oldest is not None and oldest <= checkup.late:
        count, age = checkup.count(_UNROUTED, "event"), span(checkup.now - oldest)
        yield "error", f"Routing is behind by {count} and {age}.", _chores_cure(checkup)


def dead(checkup: Checkup) -> Symptoms:
    if lanes := keys_in(checkup.tx, "dead"):
        listed = first_few(sorted({split_lane(lane)[0] for lane in lanes}), 5)
        yield (
            "warning",
            f"Found {checkup.count(_DEAD, 'dead letter')}, of {listed}.",
            "Retry or cancel them. See: ensue jobs --state dead",
        )


def _rate_holds(checkup: Checkup, name: str, tenant: str) -> bool:
    """Whether its rate is used up, or live workers have been drawing on it."""
    key = tenant.partition(SEPARATOR)[2].partition(SEPARATOR)[0]
    if not (starts := key and checkup.tx.value(_STARTS, key=key, late=checkup.late)):
        return False
    used = sum(count for expiry, count in decode_plain(starts) if expiry > checkup.now)
    rate = (handler := checkup.handlers.get(name)) and handler.controls.rate
    return bool(checkup.workers or (rate and used >= rate.limit))


def _chores_cure(checkup: Checkup) -> str:
    return "Look for a failing chore in the workers' logs." if checkup.workers else _START_ONE
