"""Moving in: reading a site's Action Scheduler queue, a page at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ensue.errors import EnsueError
from ensue.jobs.core import Core
from ensue.storage.migrations import stored_version
from ensue.storage.transaction import Transaction
from ensue.wordpress import landing, moving
from ensue.wordpress.landing import STATES
from ensue.wordpress.scheduler import layout_of
from ensue.wordpress.stored_actions import (
    Logs,
    Query,
    StoredAction,
    Translated,
    read_logs,
    translate,
)
from ensue.wordpress.tables import Tables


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
    site: Tables
    hooks: Sequence[str] = ()
    groups: Sequence[str] = ()
    history: bool = False
    logs: bool = False
    move: bool = False
    dry_run: bool = False
    on_left: Callable[[Left], object] = lambda left: None

    def __post_init__(self) -> None:
        self.summary, self.layout = Summary(), layout_of(self.site)
        wanted = "TRUE" if self.history else "a.status NOT IN ('complete', 'canceled')"
        condition = f"({wanted} OR {moving.is_stranded_sql(self.layout)})"
        self._query = Query(self.layout, condition, self.hooks, self.groups)

    def total(self) -> int:
        return self.site.read(self._query.count)

    def pages(self) -> Iterator[int]:
        """Imports a page at each step, and yields how many rows it has read so far."""
        after = done = 0
        while rows := self.site.read(partial(self._query.page, after=after)):
            self._take(rows)
            after, done = rows[-1].id, done + len(rows)
            yield done

    def _take(self, rows: list[StoredAction]) -> None:
        # A failed one's log has its error, and a canceled one's tells whether we canceled it.
        ids = [row.id for row in rows if self.logs or row.status in ("failed", "canceled")]
        logs = self.site.read(lambda tx: read_logs(tx, self.layout, ids))
        stranded = moving.marked(rows, logs, moving.MOVING)
        gone = moving.marked(rows, logs, moving.MOVED)
        self.summary.already += len(gone)
        rows = [row._replace(status="pending") if row.id in stranded else row for row in rows]
        actions = list(filter(None, (self._translate(row) for row in rows if row.id not in gone)))
        if self.move and not self.dry_run:
            actions = self._cancel_on_site(actions, stranded)
        moved = _pending(actions) if self.move else set()
        if self.dry_run:  # through the pool, so as not to set the database up
            known, _ = self.core.database.pool.run(partial(_known_if_set_up, actions), atomic=False)
        else:
            known = self.core.database.run(partial(self._store, actions, logs))
            self.site.run(lambda tx: moving.confirm(tx, self.layout, moved))
        self._count(actions, known)
        self.summary.moved += len(moved)

    def _cancel_on_site(self, actions: list[Translated], stranded: set[int]) -> list[Translated]:
        """Returns them without those that PHP reached first."""
        ids = _pending(actions) - stranded
        lost = self.site.run(lambda tx: moving.cancel(tx, self.layout, ids))
        for each in actions:
            if each.source.id in lost:
                self._leave(each.source, "the site has just claimed or changed it")
        return [each for each in actions if each.source.id not in lost]

    def _translate(self, row: StoredAction) -> Translated | None:
        # From version 3.9.3, a finished row keeps its claim.
        if row.status == "in-progress" or (row.status == "pending" and row.claim_id):
            self._leave(row, "a PHP runner has claimed it")
        elif row.status not in ("pending", *STATES):
            self._leave(row, f"its status is {row.status!r}")
        else:
            try:
                site = f"{self.site.url.database}.{self.layout.prefix}"
                return translate(row, site, self.core.max_payload)
            except EnsueError as error:
                self._leave(row, str(error).rstrip("."))
        return None

    def _leave(self, row: StoredAction, reason: str) -> None:
        self.summary.left += 1
        self.on_left(Left(row.id, row.hook, reason))

    def _store(self, actions: list[Translated], logs: Logs, tx: Transaction) -> set[str]:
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


def _pending(actions: list[Translated]) -> set[int]:
    return {each.source.id for each in actions if each.source.status == "pending"}


def _known_if_set_up(actions: list[Translated], tx: Transaction) -> set[str]:
    return landing.known(tx, actions) if stored_version(tx) else set()
