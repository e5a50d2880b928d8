"""Untimed steps that give the next call real work. Each returns values for it, by name."""

from uuid import uuid4

from sqlalchemy import text

import ensue

from .seeding import MANY, TOMORROW
from .shop import Delivery, Garbled, Order, Requested, Spoiled, app, fail, wait, work

former = ensue.App()
"""An earlier release, whose subscriber and projection the app no longer has."""


class Audited(Order): ...


@former.subscriber
def audit(event: Audited) -> None: ...


@former.projection
class Ledger(ensue.Projection):
    @ensue.handles
    def audited(self, event: Audited, tx) -> None: ...


def new_key(lines):
    return {"key": uuid4().hex}


def new_items(lines):
    first, *rest = lines
    return {"items": [([first | {"sku": uuid4().hex[:12]}, *rest],) for _ in range(MANY)]}


def _jobs(task, count, lines):
    group = uuid4().hex
    ids = [job.id for job in task.using(group=group).enqueue_many([(lines,)] * count)]
    if task is fail:
        app.drain(groups=[group])
    ticked = "&".join(f"id={each}" for each in ids)
    return {"group": group, "job": ids[0], "ids": ids, "ticked": ticked}


def waiting_job(lines):
    return _jobs(wait, 1, lines)


def waiting_jobs(lines):
    return _jobs(wait, MANY, lines)


def delayed_job(lines):
    return _jobs(wait.using(at=TOMORROW), 1, lines)


def runnable_job(lines):
    return _jobs(work, 1, lines)


def runnable_jobs(lines):
    return _jobs(work, MANY, lines)


def dead_job(lines):
    return _jobs(fail, 1, lines)


def dead_jobs(lines):
    return _jobs(fail, MANY, lines)


def cancelled_jobs(lines):
    made = waiting_jobs(lines)
    app.jobs.change("cancel", made["ids"])
    return made


def expired_jobs(lines):
    age = text("UPDATE ensue_history SET finished_at = 1 WHERE id = :id")
    ids = cancelled_jobs(lines)["ids"]
    with app.transaction() as tx:
        tx.execute(age, [{"id": each} for each in ids])


def paused_queue(lines):
    app.queues.pause("mail")


def open_queue(lines):
    app.queues.resume("mail")


def schedule(lines):
    name = uuid4().hex
    app.schedules.set(name, wait, args=(lines,), every=86_400, start=TOMORROW)
    return {"key": name}


def paused_schedule(lines):
    made = schedule(lines)
    app.schedules.pause(made["key"])
    return made


def _actions(count, lines):
    hook = uuid4().hex
    with app.transaction():
        for _ in range(count):
            app.actions.schedule_single(TOMORROW, hook, [lines])
    return {"key": hook}


def action(lines):
    return _actions(1, lines)


def actions(lines):
    return _actions(MANY, lines)


def _saga(lines, *events):
    key = uuid4().hex
    app.publish_many([cls(key=key, lines=lines) for cls in events])
    app.drain(names=["Delivery"])
    return {"key": key, "saga": app.sagas.get(Delivery, key).id}


def running_saga(lines):
    return _saga(lines, Requested)


def stuck_saga(lines):
    return _saga(lines, Requested, Spoiled)


def stuck_compensation(lines):
    made = running_saga(lines)
    app.sagas.abort(Delivery, made["key"])
    (job,) = app.sagas.get(Delivery, made["key"]).waiting_for
    app.drain(names=[app.jobs.get(job).name])
    if app.sagas.get(Delivery, made["key"]).stuck_on != job:
        raise RuntimeError("The compensation has not died")
    return made | {"job": job}


def stopped_projection(lines):
    app.publish(Garbled(key="0", lines=lines))
    app.drain(names=["Fragile"])
    if app.projections.get("Fragile").status != "stopped":
        raise RuntimeError("The projection has not stopped")


def former_release(lines):
    """Its subscription and its checkpoint are declared as it connects."""
    former.migrate()
    former.close()


def new_subscription(lines):
    if any(each.name == "audit" for each in app.subscriptions.list()):
        app.subscriptions.remove("audit")
    former_release(lines)


def waiting_deliveries(lines):
    new_subscription(lines)
    app.publish_many([Audited(key="0", lines=lines)] * MANY)
    app.drain(names=["report"])  # It has no jobs, so this only routes the events.


def connected(lines):
    app.queues.paused()
