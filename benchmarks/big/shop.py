"""The app. `ensue --app benchmarks.big.shop:app` finds its database in $ENSUE_DATABASE_URL."""

import ensue
from benchmarks.contenders.aggregates import Account
from benchmarks.contenders.sagas import Flow, do_step

QUEUES = ("default", "mail", "billing", "media", "reports")
TASKS = [
    f"{verb}_{noun}"
    for verb in ("send", "sync", "render", "check")
    for noun in ("receipt", "invoice", "order", "refund")
]
"""The commonest first."""
RARE, SERIAL, SUBSCRIBER = "import_legacy", "post_to_ledger", "confirm_order"


class OrderPlaced(ensue.Event):
    order: int
    note: str


class PageViewed(ensue.Event):
    order: int
    note: str


class ShopOpened(ensue.Event):
    pass


class Sales(ensue.Projection):
    @ensue.handles
    def placed(self, event: OrderPlaced, tx) -> None:
        pass


def work(order: int, note: str) -> None:
    if order < 0:
        raise ensue.Permanent(note)


def confirm_order(event: OrderPlaced) -> None:
    pass


def queue_of(task):
    return QUEUES[TASKS.index(task) % len(QUEUES)]


def build(url=None):
    """An app, and its tasks by name."""
    app = ensue.App(url)
    tasks = {name: app.task(name=name, queue=queue_of(name))(work) for name in TASKS}
    tasks |= {name: app.task(name=name, queue="billing")(work) for name in (RARE, SERIAL)}
    app.subscriber(name=SUBSCRIBER)(confirm_order)
    app.aggregate(key="account")(Account)
    app.saga(key="flow")(Flow)
    app.command(queue="billing")(do_step)
    app.projection(Sales())
    return app, tasks


app, _ = build()

plain = ensue.App()
"""Has only the task that a drain runs, so that it adds no subscription to the worker's chores."""
plain.task(name="job")(work)
