"""How many there are. A request counts no further than FEW, and the background counts the rest."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal, NamedTuple, TypeVar

from ensue.doctor.checkup import count_up_to
from ensue.jobs.enqueue import split_lane
from ensue.jobs.records import HISTORY_STATES
from ensue.sagas.namespace import STATUSES
from ensue.storage.database import Database
from ensue.storage.schema.jobs import STATES
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS
from ensue.web.background import Background

T = TypeVar("T")

FEW = 10_000
OVERDUE_AFTER = 300 * MICROSECONDS
"""A job that has been due for this long, and is not blocked, is overdue."""

LIVE_STATES = tuple(state for state in STATES if state not in HISTORY_STATES)

_OVERDUE = f"{{now}} - {OVERDUE_AFTER}"
_SETS = {
    **{s: f"ensue_jobs {{claim_index}} WHERE state = '{s}'" for s in LIVE_STATES},
    **{s: f"ensue_history {{finished_index}} WHERE state = '{s}'" for s in HISTORY_STATES},
    **{f"{s} sagas": f"ensue_sagas WHERE status = '{s}'" for s in STATUSES},
    "unrouted": "ensue_events {position_index} WHERE position IS NULL",
    "unpromoted": f"ensue_jobs {{wake_index}} WHERE wake_at BETWEEN 1 AND {_OVERDUE}",
}
_AGES = f"MIN(run_at), SUM(CASE WHEN run_at <= {_OVERDUE} THEN 1 ELSE 0 END)"


class Figure(NamedTuple):
    number: int
    accuracy: Literal["exact", "recent", "at least"] = "exact"


class LaneCount(NamedTuple):
    name: str
    queue: str
    jobs: int
    oldest: int
    """When the first fell due. Only ready jobs have this and `overdue`."""
    overdue: int


class Census:
    """The counts for one request, each made at most once."""

    def __init__(self, database: Database, background: Background) -> None:
        self._database, self._background = database, background
        self._sizes: dict[str, int] = {}
        self._lanes: dict[str, list[LaneCount] | None] = {}
        self.now = int(database.read(lambda tx: tx.value("SELECT {now}")))

    def glance(self, what: str) -> Figure:
        """For a badge, which is on every page."""
        size = self._database.run(lambda tx: count_up_to(tx, _SETS[what], 1000))
        return Figure(size, "exact" if size < 1000 else "at least")

    def is_few(self, what: str) -> bool:
        if what not in self._sizes:
            self._sizes[what] = self._database.run(lambda tx: count_up_to(tx, _SETS[what], FEW + 1))
        return self._sizes[what] <= FEW

    def size(self, what: str) -> Figure:
        if self.is_few(what):
            return Figure(self._sizes[what])
        total: int | None
        if what in LIVE_STATES:
            total = sum(lane.jobs for lane in self.lanes(what) or ())
        else:
            total = self._later(what, lambda tx: tx.value(f"SELECT COUNT(*) FROM {_SETS[what]}"))
        return Figure(total, "recent") if total and total > FEW else Figure(FEW, "at least")

    def lanes(self, state: str) -> list[LaneCount] | None:
        """None while there are many, and the first count of them is still under way."""
        if state not in self._lanes:
            count = partial(_count_lanes, state=state)
            few = self.is_few(state)
            self._lanes[state] = self._database.run(count) if few else self._later(state, count)
        return self._lanes[state]

    def jobs(
        self, state: str, *, queue: str | None = None, names: Iterable[str] | None = None
    ) -> Figure | None:
        if (lanes := self.lanes(state)) is None:
            return None
        chosen = (e for e in lanes if queue in (None, e.queue) and e.name in (names or [e.name]))
        return Figure(
            sum(each.jobs for each in chosen), "exact" if self.is_few(state) else "recent"
        )

    def oldest_wait(self, queue: str) -> float | None:
        """In seconds, of its ready jobs."""
        dues = [lane.oldest for lane in self.lanes("ready") or () if lane.queue == queue]
        return max(self.now - min(dues), 0) / MICROSECONDS if dues else None

    def overdue(self) -> Figure:
        lanes, unpromoted = self.lanes("ready"), self.size("unpromoted")
        total = unpromoted.number + sum(lane.overdue for lane in lanes or ())
        if lanes is None or unpromoted.accuracy == "at least":
            return Figure(total, "at least")
        return Figure(total, unpromoted.accuracy if self.is_few("ready") else "recent")

    def _later(self, key: str, work: Callable[[Transaction], T]) -> T | None:
        return self._background.latest(key, partial(self._database.read, work))


def _count_lanes(tx: Transaction, state: str) -> list[LaneCount]:
    ages = _AGES if state == "ready" else "0, 0"  # ages are not in the index, so cost more
    rows = tx.rows(f"SELECT lane, COUNT(*), {ages} FROM {_SETS[state]} GROUP BY lane")
    return [LaneCount(*split_lane(lane), jobs, due, int(late)) for lane, jobs, due, late in rows]
