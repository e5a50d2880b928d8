"""The site's side of `import --move`, which has no transaction in common with ours.

An action is canceled there with the log line MOVING, then stored here, and then that line becomes
MOVED. So one that still says MOVING was stranded by an import that was cut short.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from ensue.storage.statements import Select, Update
from ensue.storage.transaction import Transaction
from ensue.wordpress.scheduler import Layout, as_wordpress_does
from ensue.wordpress.stored_actions import Logs, StoredAction

MOVING = "action canceled: moving to Ensue. If this line stays, run the import again"
MOVED = "action canceled: moved to Ensue"


def is_stranded_sql(layout: Layout) -> str:
    return f"""a.status = 'canceled' AND a.last_attempt_gmt > '1970-01-01'
        AND EXISTS (SELECT 1 FROM {layout.table("logs")} AS l
        WHERE l.action_id = a.action_id AND l.message = '{MOVING}')"""


def marked(rows: Sequence[StoredAction], logs: Logs, message: str) -> set[int]:
    canceled = (row.id for row in rows if row.status == "canceled")
    return {i for i in canceled if any(line.message == message for line in logs.get(i, ()))}


def cancel(tx: Transaction, layout: Layout, ids: set[int]) -> set[int]:
    """Returns those that PHP reached first.

    PHP claims with one UPDATE of pending, unclaimed rows, so each goes to it or to us. The two may
    deadlock. Then this runs again, or else PHP claims at its next run.
    """
    as_wordpress_does(tx)
    actions = layout.table("actions")
    free = "(status = 'pending' AND claim_id = 0) IS TRUE"
    lock = Select(actions, "action_id", "{for_update}", key="action_id", where=free)
    won = [action_id for (action_id,) in tx.select(lock, sorted(ids))]
    # With no last attempt, PHP's next cleanup would delete it.
    changes = "status = 'canceled', last_attempt_gmt = :gmt, last_attempt_local = :local"
    if layout.has_unique_key:
        changes += ", unique_key = NULL"
    gmt, local = layout.dates(datetime.now(UTC))
    tx.change(Update(actions, changes, key="action_id"), won, gmt=gmt, local=local)
    layout.log(tx, won, MOVING)
    return ids - set(won)


def confirm(tx: Transaction, layout: Layout, ids: set[int]) -> None:
    logs = layout.table("logs")
    done = Update(logs, "message = :moved", key="action_id", where="message = :moving")
    tx.change(done, sorted(ids), moved=MOVED, moving=MOVING)
