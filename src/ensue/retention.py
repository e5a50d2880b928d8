"""Deleting what is old, in batches small enough to hold nobody up."""

from dataclasses import dataclass
from datetime import timedelta
from time import perf_counter

from msgspec import Struct, structs

from ensue.jobs import repairs, tallies
from ensue.jobs.core import Chore, Core
from ensue.storage.statements import Delete, Select
from ensue.storage.transaction import Transaction
from ensue.times import Duration, microseconds, seconds

_BATCH = 4000
"""Twice the usual claim, and a worker does one for each claim, so cleaning keeps up."""
_RESCAN_EVENTS_AFTER = 3600
_BATCHES_STAY = microseconds(86_400)
"""At least, since a batch's `then` job may still look it up."""

_LIVE = Select("ensue_jobs", "id")
_STILL_DEAD = Select("ensue_jobs", "id", "{skip_locked}", where="(state = 'dead') IS TRUE")
_STALE_RATES = Delete("ensue_rates", key="rate_key", where="(expires_at < {now}) IS TRUE")


@dataclass(frozen=True, kw_only=True)
class Retention:
    """How long things stay once they are final. None is for ever."""

    succeeded: Duration | None = timedelta(days=30)
    cancelled: Duration | None = timedelta(days=30)
    dead: Duration | None = None
    events: Duration | None = None
    """One that a live job or a reader still needs stays anyway, as do an aggregate's.
    Commands' idempotency keys are forgotten at the same age.
    """

    def __post_init__(self) -> None:
        self.ages()

    def ages(self) -> dict[str, int]:
        """In microseconds, for whatever does not stay for ever."""
        return {
            kind: microseconds(seconds(age, f"Retention's {kind}"))
            for kind, age in vars(self).items()
            if age is not None
        }


class Cleaned(Struct):
    """How many of each were deleted."""

    succeeded: int = 0
    cancelled: int = 0
    dead: int = 0
    events: int = 0


class Cleaner:
    def __init__(self, core: Core, retention: Retention) -> None:
        self._core, self._ages = core, retention.ages()
        self.readers = ["SELECT MIN(caught_up_to) FROM ensue_subscriptions"]
        """SQL for positions after which events are yet to be read."""
        self._event_cursor, self._rescan_at = 0, 0.0
        pause = max(min([60_000_000, *(age // 10 for age in self._ages.values())]), 100_000)
        due = f"SELECT value + {pause} FROM ensue_meta WHERE name = 'cleaned'"
        self.chore = Chore("clean", due, self._chore)

    def clean(self) -> Cleaned:
        total, more = Cleaned(), True
        self._rescan_at = 0
        while more:
            step, more = self._core.database.run(self._step)
            total = Cleaned(*map(sum, zip(*map(structs.astuple, (total, step)), strict=True)))
        return total

    def _chore(self, tx: Transaction) -> int:
        if not tx.rows("SELECT 1 FROM ensue_meta WHERE name = 'cleaned' {skip_locked}"):
            return 0  # another worker is at it
        return int(self._step(tx)[1])

    def _step(self, tx: Transaction) -> tuple[Cleaned, bool]:
        """Deletes one batch of each kind, and tells whether there is more."""
        tx.lock("cleaned")
        cleaned, ages = Cleaned(), self._ages
        if "dead" in ages:
            ids = _older(tx, "id FROM ensue_jobs WHERE state = 'dead' AND", ages["dead"])
            ids = [job_id for (job_id,) in tx.select(_STILL_DEAD, ids)]
            cleaned.dead = repairs.delete(tx, self._core, ids, "for its age")
        for state in ages.keys() & {"succeeded", "cancelled"}:
            ids = _older(tx, f"id FROM ensue_history WHERE state = '{state}' AND", ages[state])
            setattr(cleaned, state, repairs.erase(tx, ids))
        counts = [*structs.astuple(cleaned), self._clean_batches(tx), self._clean_rates(tx)]
        counts.append(tallies.prune(tx, _BATCH))
        if "events" in ages:
            counts.append(self._clean_events(tx, ages["events"], cleaned))
            counts.append(self._clean_receipts(tx, ages["events"]))
        more = max(counts) >= _BATCH
        tx.execute(
            f"UPDATE ensue_meta SET value = {'0' if more else '{now}'} WHERE name = 'cleaned'"
        )
        return cleaned, more

    def _clean_batches(self, tx: Transaction) -> int:
        if (age := self._ages.get("succeeded")) is None:
            return 0
        # One with dead letters, or with jobs that were retried since, may yet be counted in.
        settled = "id FROM ensue_batches WHERE succeeded + cancelled >= total AND"
        return tx.change(Delete("ensue_batches"), _older(tx, settled, max(age, _BATCHES_STAY)))

    def _clean_receipts(self, tx: Transaction, age: int) -> int:
        ids = _older(tx, "id FROM ensue_receipts WHERE", age, "created_at")
        return tx.change(Delete("ensue_receipts"), ids)

    def _clean_rates(self, tx: Transaction) -> int:
        sql = f"SELECT rate_key FROM ensue_rates WHERE expires_at < {{now}} LIMIT {_BATCH}"
        if keys := tx.column(sql):
            tx.lock("limits")
        return tx.change(_STALE_RATES, keys)

    def _clean_events(self, tx: Transaction, age: int, cleaned: Cleaned) -> int:
        """Returns how many old events it looked at. Those it passes over wait for a rescan."""
        if perf_counter() > self._rescan_at:
            self._event_cursor, self._rescan_at = 0, perf_counter() + _RESCAN_EVENTS_AFTER
        tx.lock("events")  # so that no delivery is made meanwhile
        unread = min(
            (at for sql in self.readers if (at := tx.value(sql)) is not None), default=2**62
        )
        rows = tx.rows(
            f"""SELECT id, position, deliveries, stream, created_at <= {{now}} - :age
            FROM ensue_events {{position_index}} WHERE position > :after AND position <= :unread
            ORDER BY position LIMIT {_BATCH}""",
            age=age,
            after=self._event_cursor,
            unread=unread,
        )
        old = rows[: next((index for index, row in enumerate(rows) if not row[4]), len(rows))]
        jobs = {row[0]: list(map(int, (row[2] or "").split())) for row in old if row[3] is None}
        live = {job_id for (job_id,) in tx.select(_LIVE, [j for ids in jobs.values() for j in ids])}
        unneeded = [event_id for event_id, ids in jobs.items() if live.isdisjoint(ids)]
        cleaned.events = tx.change(Delete("ensue_events"), unneeded)
        self._event_cursor = old[-1][1] if old else self._event_cursor
        return len(old)


def _older(tx: Transaction, source: str, age: int, column: str = "finished_at") -> list[int]:
    sql = f"SELECT {source} {column} <= {{now}} - :age ORDER BY {column} LIMIT {_BATCH}"
    return tx.column(sql, age=age)
