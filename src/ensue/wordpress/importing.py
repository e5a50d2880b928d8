"""Moving in: reading a site's Action Scheduler queue, a page at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from ensue.errors import EnsueError
from ensue.jobs.core import Core
from ensue.storage.migrations import stored_version
from ensue.storage.statements import Select, Update
from ensue.storage.transaction import Transaction
from ensue.wordpress import landing
from ensue.wordpress.landing import STATES, Line
from ensue.wordpress.scheduler import Scheduler, as_wordpress_does
from ensue.wordpress.stored_actions import Query, StoredAction, Translated, translate, when

_MOVING = "action canceled: moving to Ensue. If this line stays, run the import again"
_MOVED = "action canceled: moved to Ensue"
_CLAIMED = "a PHP runner has claimed it"


class Left(NamedTuple):
    id: int
    hook: str
    reason: str


@dataclass
class Summary:
    imported: Counter[str] = field(default_factory=Counter)
    """By what they became: waiting, recurring, dead, succeeded or cancelled."""
    already: int = 0
    moved: int = 0
    left: int = 0
    hooks: set[str] = field(default_factory=set)
    """Of those that are yet to run."""


@dataclass
class Import:
    core: Core
    scheduler: Scheduler
    hooks: Sequence[str] = ()
    groups: Sequence[str] = ()
    history: bool = False
    logs: bool = False
    move: bool = False
    dry_run: bool = False
    on_left: Callable[[Left], object] = lambda left: None

    def __post_init__(self) -> None:
        self.summary, self.layout = Summary(), self.scheduler.layout()
        self._site = self.scheduler.tables
        self._query = Query(self.layout, self.hooks, self.groups)
        self._logs = self.layout.table("logs")
        # A move cancels there first, so one that was cut short has left some to be fetched.
        self._stranded = f"""a.status = 'canceled' AND a.last_attempt_gmt > '1970-01-01'
            AND EXISTS (SELECT 1 FROM {self._logs} AS l
            WHERE l.action_id = a.action_id AND l.message = '{_MOVING}')"""
        usual = "TRUE" if self.history else "a.status NOT IN ('complete', 'canceled')"
        self._statuses = f"({usual} OR {self._stranded})"

    def total(self) -> int:
        return self._site.read(lambda tx: self._query.count(tx, self._statuses))

    def pages(self) -> Iterator[int]:
        """Imports a page at each step, and yields how many rows it has read so far."""
        after = done = 0
        while rows := self._site.read(
            partial(self._query.page, statuses=self._statuses, after=after)
        ):
            self._take(rows)
            after, done = rows[-1].id, done + len(rows)
            yield done

    def _take(self, rows: list[StoredAction]) -> None:
        wanted = [row.id for row in rows if self.logs or row.status in ("failed", "canceled")]
        logs = self._site.read(lambda tx: self._read_logs(tx, wanted))
        stranded, gone = (_marked(rows, logs, message) for message in (_MOVING, _MOVED))
        self.summary.already += len(gone)
        rows = [row._replace(status="pending") if row.id in stranded else row for row in rows]
        actions = list(filter(None, (self._translate(row) for row in rows if row.id not in gone)))
        moving: set[int] = set()
        if self.move:
            moving = {each.source.id for each in actions if each.source.status == "pending"}
            lost = self._lose_or_cancel(moving - stranded)
            for row in (row for row in rows if row.id in lost):
                self._leave(row, "the site has just claimed or changed it")
            actions, moving = [a for a in actions if a.source.id not in lost], moving - lost
        if self.dry_run:  # through the pool, so as not to set the database up
            known, _ = self.core.database.pool.run(partial(_known_if_set_up, actions), atomic=False)
        else:
            known = self.core.database.run(partial(self._store, actions, logs))
            self._site.run(partial(self._confirm, moving))
        self._count(actions, known)
        self.summary.moved += len(moving)

    def _lose_or_cancel(self, ids: set[int]) -> set[int]:
        """Returns those that PHP reached first."""
        return set() if self.dry_run else ids - self._site.run(partial(self._cancel, ids))

    def _translate(self, row: StoredAction) -> Translated | None:
        # From version 3.9.3, a finished row keeps its claim.
        if row.status == "in-progress" or (row.status == "pending" and row.claim_id):
            self._leave(row, _CLAIMED)
        elif row.status not in ("pending", *STATES):
            self._leave(row, f"its status is {row.status!r}")
        else:
            try:
                site = f"{self._site.url.database}.{self.layout.prefix}"
                return translate(row, site, self.core.max_payload)
            except EnsueError as error:
                self._leave(row, str(error).rstrip("."))
        return None

    def _leave(self, row: StoredAction, reason: str) -> None:
        self.summary.left += 1
        self.on_left(Left(row.id, row.hook, reason))

    def _read_logs(self, tx: Transaction, ids: list[int]) -> dict[int, list[Line]]:
        columns = "log_id, action_id, LEFT(message, 8000), log_date_gmt"
        logs: dict[int, list[Line]] = {}
        for _, action_id, message, time in sorted(
            map(tuple, tx.select(Select(self._logs, columns, key="action_id"), ids))
        ):
            logs.setdefault(action_id, []).append(Line(message, when(time)))
        return logs

    def _cancel(self, ids: set[int], tx: Transaction) -> set[int]:
        """PHP claims with one UPDATE of pending, unclaimed rows, so each goes to it or to us.

        The two may deadlock. Then this runs again, or else PHP claims at its next run.
        """
        as_wordpress_does(tx)
        actions = self.layout.table("actions")
        free = "(status = 'pending' AND claim_id = 0) IS TRUE"
        lock = Select(actions, "action_id", "{for_update}", key="action_id", where=free)
        won = [action_id for (action_id,) in tx.select(lock, sorted(ids))]
        # With no last attempt, PHP's next cleanup would delete it.
        cancel = "status = 'canceled', last_attempt_gmt = :gmt, last_attempt_local = :local"
        cancel += ", unique_key = NULL" * (self.layout.schema >= 9)
        gmt, local = self.layout.dates(datetime.now(UTC))
        tx.change(Update(actions, cancel, key="action_id"), won, gmt=gmt, local=local)
        self.layout.log(tx, won, _MOVING)
        return set(won)

    def _confirm(self, ids: set[int], tx: Transaction) -> None:
        done = Update(self._logs, "message = :moved", key="action_id", where="message = :moving")
        tx.change(done, sorted(ids), moved=_MOVED, moving=_MOVING)

    def _store(
        self, actions: list[Translated], logs: dict[int, list[Line]], tx: Transaction
    ) -> set[str]:
        """Returns the keys that were known before."""
        tx.lock("imports")
        known = landing.known(tx, actions)
        fresh = {each.key: each for each in actions if each.key not in known}
        landing.store(tx, self.core, list(fresh.values()), logs, self.logs)
        return known

    def _count(self, actions: list[Translated], known: set[str]) -> None:
        summary = self.summary
        for each in actions:
            if each.source.status == "pending":
                summary.hooks.add(each.source.hook)
            if each.key in known:
                summary.already += 1
            else:
                known.add(each.key)
                kind = "recurring" if each.plan else STATES.get(each.source.status, "waiting")
                summary.imported[kind] += 1


def _marked(rows: list[StoredAction], logs: dict[int, list[Line]], message: str) -> set[int]:
    canceled = (row.id for row in rows if row.status == "canceled")
    return {i for i in canceled if any(line.message == message for line in logs.get(i, ()))}


def _known_if_set_up(actions: list[Translated], tx: Transaction) -> set[str]:
    return landing.known(tx, actions) if stored_version(tx) else set()
