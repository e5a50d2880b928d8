"""Running counts of attempts, so that no chart or metric has to read history.

Workers count in memory and add to these rows every few seconds. One that is killed loses its
last few counts, and no job.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import attrgetter

from msgspec import Struct, structs

from ensue.jobs.run import Run, Verdict
from ensue.storage.statements import Delete, Insert, Select, Update
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS

STEP, HOUR, DAY = 10 * MICROSECONDS, 3600 * MICROSECONDS, 86_400 * MICROSECONDS
"""The total is kept in steps for a day. Each handler's is kept in minutes for an hour."""

_MINUTE = 60 * MICROSECONDS
_TIMED_PER_BATCH = 16
_FAILURES = (Verdict.FAILED, Verdict.REFUSED)
_SUMS = "SUM(succeeded), SUM(failed), SUM(waited), MAX(longest)"

_KNOWN = Select("ensue_tallies", "tally_key", key="tally_key")
_OPEN = Insert("ensue_tallies", (), ("tally_key", "slot", "name"), returns_ids=False)
_ADD = Update(
    "ensue_tallies",
    """succeeded = succeeded + given_succeeded, failed = failed + given_failed,
    waited = waited + given_waited,
    longest = CASE WHEN given_longest > longest THEN given_longest ELSE longest END""",
    key="tally_key",
    given=("succeeded", "failed", "waited", "longest"),
)
_DROP = Delete("ensue_tallies", key="tally_key")


class Tally(Struct):
    succeeded: int = 0
    failed: int = 0
    waited: int = 0
    """Milliseconds from due to started, summed. Only the total has this, from a sample."""
    longest: int = 0

    @property
    def attempts(self) -> int:
        return self.succeeded + self.failed

    @property
    def mean_wait(self) -> float:
        return self.waited / self.attempts if self.attempts else 0


class Tallies:
    """What one worker has yet to add."""

    def __init__(self) -> None:
        self._pending: defaultdict[tuple[int, str], Tally] = defaultdict(Tally)

    def count(self, outcomes: Sequence[Run]) -> None:
        succeeded = [run for run in outcomes if not run.setback]
        failed = [run for run in outcomes if run.setback and run.setback.verdict in _FAILURES]
        if not (ran := succeeded + failed):
            return
        now = ran[-1].claim.time_of(ran[-1].finished or ran[-1].claim.local_time)
        total = self._pending[now - now % STEP, ""]
        for field, runs in (("succeeded", succeeded), ("failed", failed)):
            for handler, count in Counter(map(attrgetter("handler"), runs)).items():
                own = (self._pending[slot, handler.name] for slot in (0, now - now % _MINUTE))
                for tally in (total, *own):
                    setattr(tally, field, getattr(tally, field) + count)
        waits = list(map(_wait, ran[:: len(ran) // _TIMED_PER_BATCH + 1]))
        total.waited += round(sum(waits) * len(ran) / len(waits))
        total.longest = max(total.longest, round(max(waits)))

    def store(self, tx: Transaction) -> None:
        """The caller holds the reports' lock."""
        rows = {f"{slot} {name}": (slot, name) for slot, name in self._pending}
        known = {key for (key,) in tx.select(_KNOWN, list(rows))}
        if new := [(key, *place) for key, place in rows.items() if key not in known]:
            tx.insert(_OPEN, {}, *zip(*new, strict=True))
        amounts = (structs.astuple(self._pending[place]) for place in rows.values())
        tx.change(_ADD, list(rows), *zip(*amounts, strict=True))


def _wait(run: Run) -> float:
    started = run.claim.time_of(run.started or run.claim.local_time)
    return max(started - max(run.run_at, run.created_at), 0) / 1000


def series(tx: Transaction, since: int, width: int) -> dict[int, Tally]:
    """The total in stretches of `width`, each under its start."""
    sql = f"""SELECT began, {_SUMS} FROM (
        SELECT slot - slot {{modulo}} {width} AS began, succeeded, failed, waited, longest
        FROM ensue_tallies WHERE slot >= :since AND name = ''
    ) AS steps GROUP BY began"""
    return {int(start): Tally(*map(int, sums)) for start, *sums in tx.rows(sql, since=since)}


def by_name(tx: Transaction, *, ever: bool = False) -> dict[str, Tally]:
    """Each handler's attempts in the last hour, or `ever`."""
    when = "slot = 0" if ever else f"slot > {{now}} - {HOUR}"
    sql = f"SELECT name, {_SUMS} FROM ensue_tallies WHERE {when} AND name <> '' GROUP BY name"
    return {name: Tally(*map(int, sums)) for name, *sums in tx.rows(sql)}


def prune(tx: Transaction, most: int) -> int:
    sql = f"""SELECT tally_key FROM ensue_tallies WHERE slot > 0 AND slot < {{now}} - {HOUR}
        AND (name <> '' OR slot < {{now}} - {DAY}) LIMIT {most}"""
    return tx.change(_DROP, tx.column(sql))
