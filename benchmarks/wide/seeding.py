"""What the database holds before anything is timed: about 1,000 jobs and 1,000 events."""

import json
import random
from datetime import UTC, datetime, timedelta

from .shop import Basket, Charge, Delivery, Fill, Placed, Requested, Viewed, app, fail, wait, work

MANY = 20
"""How many things a call in bulk takes or changes."""
TOMORROW = datetime.now(UTC) + timedelta(days=1)


def payload(size):
    """Records of 100 bytes each as JSON. Their text is random, or a server would compress it."""
    text = random.Random(size).randbytes
    return [
        {"sku": text(6).hex(), "count": 1, "note": text(20).hex(" ")[:58]}
        for _ in range(size // 100)
    ]


def seed(size):
    """Returns the values that operations refer to by name."""
    lines = payload(size)

    def numbered(cls, count):
        return [cls(key=str(number), lines=lines) for number in range(count)]

    # The oldest rows, which no call decodes, have as many bytes in one record: quicker to store.
    filler = [lines[0] | {"note": "".join(map(str, lines))[: size - 42]}]
    app.publish_many([Viewed(key="0", lines=filler)] * 800)
    work.enqueue_many([(filler,)] * 280)
    app.drain()
    wait.enqueue_many([(filler,)] * 300)
    app.publish_many(numbered(Requested, 50))
    event = app.publish_many(numbered(Placed, 50))[0]
    for command in numbered(Fill, 50) + numbered(Fill, 1) * 49:
        app.execute(command)
    batch = work.enqueue_batch([(lines,)] * MANY)
    dead = fail.enqueue_many([(lines,)] * 100)
    app.drain(exclude_groups=["backlog"])
    wait.using(at=TOMORROW).enqueue_many([(lines,)] * 50)
    for number in range(MANY):
        app.schedules.set(f"daily-{number}", wait, args=(lines,), every=86_400, start=TOMORROW)
    for _ in range(50):
        app.actions.schedule_single(TOMORROW, "restock", [lines])
    app.queues.pause("held")
    return {
        "lines": lines,
        "args": [lines],
        "json": json.dumps([lines], separators=(",", ":")),
        "items": [(lines,)] * MANY,
        "placed": Placed(key="0", lines=lines),
        "viewed": Viewed(key="0", lines=lines),
        "views": numbered(Viewed, MANY),
        "charge": Charge(key="0", lines=lines),
        "fill": Fill(key="1", lines=lines),
        "event": event,
        "batch": batch.id,
        "dead": dead[0].id,
        "done": app.jobs.list(batch_id=batch.id, limit=1)[0].id,
        "saga": app.sagas.get(Delivery, "0").id,
        "stream": app.aggregates.stream(Basket, "0"),
    }
