"""Writing an action into a site's tables as PHP would, and only once however often it is tried."""

import hashlib
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from ensue.storage.statements import Insert, bound
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS
from ensue.wordpress import php
from ensue.wordpress.scheduler import Layout, as_wordpress_does, layout_of
from ensue.wordpress.tables import Tables

INDEXED = 191
"""The length of the `hook` and `args` columns. Longer arguments go in `extended_args`."""

_RECEIPTS = """CREATE TABLE IF NOT EXISTS %s (
    job VARCHAR(64) NOT NULL PRIMARY KEY, action_id BIGINT NOT NULL, created_at BIGINT NOT NULL,
    KEY (created_at)
) ENGINE = InnoDB CHARACTER SET ascii"""
_RECEIPTS_STAY = 90 * 86_400 * MICROSECONDS


@dataclass(frozen=True)
class Request:
    hook: str
    args: str
    """As PHP would encode them."""
    group: str
    order: int
    unique: bool
    due: int
    """Seconds since 1970."""
    schedule: str
    """A serialized PHP object."""


def write(tables: Tables, request: Request, job: str) -> int:
    layout = layout_of(tables)
    receipts = f"{layout.prefix}ensue_receipts"
    if not tables.read(lambda tx: tx.value(tx.dialect.has_table_sql, name=receipts)):
        tables.read(lambda tx: tx.execute(_RECEIPTS % receipts))
    return tables.run(partial(_write_once, layout, receipts, request, job))


def _write_once(layout: Layout, receipts: str, request: Request, job: str, tx: Transaction) -> int:
    """The receipt commits with the action, so a retry finds it even if PHP has deleted that."""
    as_wordpress_does(tx)
    # One row that every writer locks, so that they race neither for a group nor for uniqueness.
    tx.execute(f"INSERT INTO {receipts} VALUES ('', 0, {2**62}) ON DUPLICATE KEY UPDATE job = job")
    done = tx.value(f"SELECT action_id FROM {receipts} WHERE job = :job", job=job)
    if done is not None:
        return int(done)
    action_id = _insert(tx, layout, request)
    tx.execute(f"INSERT INTO {receipts} VALUES (:job, :id, {{now}})", job=job, id=action_id)
    tx.execute(f"DELETE FROM {receipts} WHERE created_at < {{now}} - {_RECEIPTS_STAY} LIMIT 10")
    return action_id


def _insert(tx: Transaction, layout: Layout, request: Request) -> int:
    """Returns its id, or 0 for a duplicate."""
    actions = layout.table("actions")
    gmt, local = layout.dates(datetime.fromtimestamp(request.due, UTC))
    row: dict[str, object] = {
        "status": "pending",
        "scheduled_date_gmt": gmt,
        "scheduled_date_local": gmt if "NullSchedule" in request.schedule else local,
        "schedule": request.schedule,
        "group_id": _group_id(tx, layout, request.group),
        "priority": request.order,
        "args": request.args,
        "extended_args": None,
    }
    if len(request.args) > INDEXED:
        digest = hashlib.md5(request.args.encode(), usedforsecurity=False).hexdigest()
        row |= {"args": digest, "extended_args": request.args}
    if request.unique:
        same = "hook = :hook AND group_id = :group_id AND status IN ('pending', 'in-progress')"
        if layout.is_unique_by_args:
            same += " AND args = :args"
        if tx.value(f"SELECT 1 FROM {actions} WHERE {same} LIMIT 1", hook=request.hook, **row):
            return 0
        if layout.has_unique_key:
            row["unique_key"] = _unique_key(request)
            if tx.value(f"SELECT 1 FROM {actions} WHERE unique_key = :unique_key", **row):
                return 0
    (action_id,) = tx.insert(Insert(actions, bound(*row), ("hook",)), row, [request.hook])
    layout.log(tx, [action_id], "action created")
    return action_id


def _unique_key(request: Request) -> str:
    hook, group = map(php.json_encode, (request.hook, request.group))
    identity = f'{{"hook":{hook},"args":{request.args},"group":{group}}}'
    return f"v1:{hashlib.sha256(identity.encode()).hexdigest()}"


def _group_id(tx: Transaction, layout: Layout, slug: str) -> int:
    groups = layout.table("groups")
    found = tx.value(f"SELECT group_id FROM {groups} WHERE slug = :slug LIMIT 1", slug=slug)
    return int(found or tx.insert(Insert(groups, (), ("slug",)), {}, [slug])[0])
