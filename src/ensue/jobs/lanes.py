"""Finding the jobs to claim next, without locks and without reading past any others.

Ready jobs lie in the claim index by lane (a name in a queue), then by precedence and id. A survey
hops from lane to lane, and a probe reads the first few jobs of each one that this worker can run.
So unknown, future, blocked and finished jobs cost a claim nothing.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from time import perf_counter

from ensue.jobs.core import Core
from ensue.jobs.enqueue import LANE_SEPARATOR
from ensue.jobs.handler import Handler
from ensue.storage.transaction import Row, Transaction

TURN = 8
"""Equal priorities go oldest first, but no lane gets more than this many ahead of another."""

_HEAD = (-(2**31), 0)
_PAGE = 1000
_PROBE = """SELECT precedence, id, size, crashes FROM ensue_jobs {claim_index}
    WHERE state = 'ready' AND lane = :lane AND {from_floor} AND crashes < :crashes
    ORDER BY precedence, id LIMIT :most"""


@dataclass(eq=False, slots=True)
class Lane:
    key: str
    handler: Handler
    floor: tuple[int, int] = _HEAD
    """Where the last claim stopped. Deleted index entries pile up before it."""
    lead: int = 0
    """How many jobs of its current turn it has had."""
    last_taken: int = 0


Candidate = tuple[int, int, int, int, int, Lane]
"""Precedence, turn, id, size, crashes and lane: they sort in the order to run."""


class Lanes:
    def __init__(self, core: Core, queues: Collection[str] | None) -> None:
        self._core, self._queues = core, queues
        self._lanes: dict[str, Lane] = {}
        self._fresh_until = 0.0

    def handler_for(self, key: str) -> Handler | None:
        """Who would run a lane's jobs here."""
        name, _, queue = key.partition(LANE_SEPARATOR)
        served = self._queues is None or queue in self._queues
        return self._core.handlers.get(name) if served else None

    def survey(self, tx: Transaction, *, force: bool) -> bool:
        """Looks for lanes, and for jobs behind their floors. Takes at most a tenth of the time."""
        began = perf_counter()
        if began < self._fresh_until and self._lanes and not force:
            return False
        known, self._lanes = self._lanes, {}
        for key in keys_in(tx, "ready"):
            if handler := self.handler_for(key):
                lane = self._lanes[key] = known.get(key) or Lane(key, handler)
                lane.floor = _HEAD
        self._fresh_until = began + 10 * (perf_counter() - began)
        return True

    @property
    def active(self) -> Collection[Lane]:
        return self._lanes.values()

    def probe(self, tx: Transaction, wants: dict[Lane, int], crashes: int) -> list[Candidate]:
        """The next jobs, in order: up to `wants` of each lane, with fewer than `crashes`."""
        if not wants:
            return []
        each = [(lane.key, *lane.floor, most) for lane, most in wants.items()]
        names = ("lane", "precedence", "id", "most")
        found = tx.dialect.probe(tx, _PROBE, names, each, {"crashes": crashes})
        candidates: list[Candidate] = []
        for lane, rows in zip(wants, found, strict=True):
            candidates += [
                (precedence, place // TURN, job_id, size, crashed, lane)
                for place, (precedence, job_id, size, crashed) in enumerate(rows, lane.lead)
            ]
        if len(wants) == 1:
            return candidates
        # A lane that was cut short may hold more jobs that outrank what the others offer.
        cut = _least_urgent_allowed(found, wants.values())
        return sorted(each for each in candidates if each[0] <= cut)

    def advance(self, taken: Sequence[Candidate]) -> None:
        """Moves past these candidates, whether they were won or another worker had them."""
        lanes = self.active
        for lane in lanes:
            lane.last_taken = 0
        for precedence, _, job_id, _, _, lane in taken:
            lane.last_taken += 1
            lane.floor = precedence, job_id + 1
        finished_turns = taken[-1][1] * TURN
        for lane in lanes:
            lane.lead = min(max(lane.lead + lane.last_taken - finished_turns, 0), TURN)


def keys_in(tx: Transaction, state: str) -> list[str]:
    """Every lane that has a job in this state."""
    keys: list[str] = []
    while not len(keys) % _PAGE:
        page = tx.dialect.distinct(
            tx, "lane", f"state = '{state}'", keys[-1] if keys else "", _PAGE
        )
        if not page:
            break
        keys += page
    return keys


def _least_urgent_allowed(found: Sequence[Sequence[Row]], limits: Collection[int]) -> int:
    ends = [rows[-1][0] for rows, most in zip(found, limits, strict=True) if len(rows) == most]
    return min(ends, default=2**31)
