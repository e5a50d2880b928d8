"""How many more jobs each tenant may start, by what all workers have committed."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from time import perf_counter

import msgspec

from ensue.jobs.controls import SEPARATOR, Concurrency
from ensue.jobs.lanes import Lane
from ensue.jobs.run import Claim
from ensue.storage.statements import Insert, Select, Update, to_json
from ensue.storage.transaction import Transaction
from ensue.times import MICROSECONDS, microseconds, seconds

START_LAG = 0.02
"""A start is counted for this much longer, as a handler begins a moment after its claim."""

_MOST_ENTRIES = 64
_RUNNING = """SELECT tenant, worker_id, COUNT(*),
        (SELECT w.concurrency FROM ensue_workers AS w WHERE w.id = worker_id)
    FROM ensue_jobs {claim_index} WHERE state = 'running' AND tenant <> ''
    GROUP BY tenant, worker_id"""
_STARTS = Select("ensue_rates", "rate_key, starts", key="rate_key")
_ADD = Insert("ensue_rates", (), ("rate_key", "starts", "expires_at"), returns_ids=False)
_AMEND = Update(
    "ensue_rates",
    "starts = given_starts, expires_at = given_expires_at",
    key="rate_key",
    given=("starts", "expires_at"),
)
_decode_starts = msgspec.json.Decoder(list[tuple[int, int]]).decode


class Budgets:
    """A reading of the limits. It can be spent only if it was taken under the limits' lock."""

    def __init__(self, tx: Transaction, claim: Claim, lanes: Collection[Lane], slots: int) -> None:
        self._slots, self._now = slots, claim.time_of(perf_counter())
        self._mine: Counter[str] = Counter()
        self._theirs: Counter[str] = Counter()
        if any(lane.handler.controls.concurrency for lane in lanes):
            self._count_running(tx, claim.worker_id)
        keys = {lane.rate_key for lane in lanes if lane.handler.controls.rate}
        self._starts = {
            key: [entry for entry in _decode_starts(starts) if entry[0] > self._now]
            for key, starts in tx.select(_STARTS, list(keys))
        }
        self._started = Counter({k: sum(n for _, n in log) for k, log in self._starts.items()})

    def _count_running(self, tx: Transaction, me: int) -> None:
        held: Counter[tuple[str, int, int]] = Counter()
        for tenant, worker_id, count, slots in tx.rows(_RUNNING):
            held[tenant.partition(SEPARATOR)[0], worker_id, slots or count] += count
        for (key, worker_id, slots), count in held.items():
            # However many jobs a worker has claimed, it runs no more at once than it has slots.
            (self._mine if worker_id == me else self._theirs)[key] += min(count, slots)

    def left(self, lane: Lane) -> float:
        concurrency, rate = lane.handler.controls.concurrency, lane.handler.controls.rate
        slots = self._slots_left(lane.slot_key, concurrency) if concurrency else math.inf
        return min(slots, rate.limit - self._started[lane.rate_key]) if rate else slots

    def _slots_left(self, key: str, concurrency: Concurrency) -> float:
        free = concurrency.limit - self._theirs[key]
        return math.inf if free >= self._slots else free - self._mine[key]

    def seconds_held(self, lane: Lane) -> float:
        """How long its rate will allow nothing more."""
        rate, starts = lane.handler.controls.rate, self._starts.get(lane.rate_key)
        if rate and starts and self._started[lane.rate_key] >= rate.limit:
            return (starts[0][0] - self._now) / MICROSECONDS
        return 0

    def spend(self, lane: Lane) -> None:
        controls = lane.handler.controls
        if controls.concurrency:
            self._mine[lane.slot_key] += 1
        if controls.rate:
            self._started[lane.rate_key] += 1

    def store(self, tx: Transaction, won: Iterable[Lane]) -> None:
        """Keeps each rate as a log of (expiry, count). A token bucket would allow double bursts.

        Only the jobs that were `won` count: another worker may have paid for the rest.
        """
        logs: dict[str, list[tuple[int, int]]] = {}
        for lane, count in Counter(won).items():
            if (rate := lane.handler.controls.rate) is None:
                continue
            key = lane.rate_key
            log = logs.setdefault(key, list(self._starts.get(key, ())))
            log.append((self._now + microseconds(seconds(rate.per, "per") + START_LAG), count))
            log.sort()
            if len(log) > _MOST_ENTRIES:  # the closest two become one, which errs on the safe side
                at = min(range(1, len(log)), key=lambda i: log[i][0] - log[i - 1][0])
                log[at - 1 : at + 1] = [(log[at][0], log[at - 1][1] + log[at][1])]
        for known in (True, False):
            keys = [key for key in logs if (key in self._starts) == known]
            columns = [to_json(logs[key]) for key in keys], [logs[key][-1][0] for key in keys]
            tx.change(_AMEND, keys, *columns) if known else tx.insert(_ADD, {}, keys, *columns)
