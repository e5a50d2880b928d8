"""Taking ready jobs for one worker."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from time import perf_counter

from msgspec import Struct, structs

from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.jobs.keying import assign_keys
from ensue.jobs.lanes import TURN, Candidate, Lane, Lanes, Scope
from ensue.jobs.limits import START_LAG, Budgets
from ensue.jobs.run import CLAIMED_COLUMNS, Claim, Run
from ensue.jobs.suspects import ANY_CRASHES, SUSPECT_AFTER, Quarantine
from ensue.storage.statements import Take
from ensue.storage.transaction import Transaction

_READ_ON = 16
_LONGEST_HOLD = 1.0
_USUAL_BATCH, _BATCH_PER_LANE = 2000, 50
"""A claim from many lanes is larger, since each costs a probe and pages of its own."""
_FAST_RATE = 1000
"""Below this limit, a rate's jobs are claimed only for free slots, so that each starts at once."""

_TAKE = Take(
    "ensue_jobs",
    CLAIMED_COLUMNS,
    "state = 'running', worker_id = :worker_id, claim = :token, started_at = :now",
    where="(state = 'ready') IS TRUE",
)


class Room(Struct, frozen=True):
    """How much more a worker should take on."""

    free_slots: int
    seconds: float
    """Expected handler time that may wait for a slot."""
    jobs: int
    size: int
    costs: Mapping[Handler, float]
    """Measured seconds a job. Of an unmeasured handler, at most one turn is claimed."""
    holds_nothing: bool
    usual_cost: float = math.inf
    """The guess for that turn. Without one, it waits for free slots."""
    keys_first: bool = True
    """Whether jobs that lack keys get them now, and so can be part of this claim."""


class Claimer:
    def __init__(self, core: Core, scope: Scope, slots: int) -> None:
        self.lanes = Lanes(core, scope)
        self.made_progress = False
        """Whether the last claim got anywhere, even if it returned nothing."""
        self._core, self._slots = core, slots
        self._quarantine = Quarantine()
        self._filtered = bool(scope.condition()[0])

    def claim(self, tx: Transaction, claim: Claim, room: Room) -> list[Run]:
        self._quarantine.occupied &= not room.holds_nothing
        if self._quarantine.occupied or room.jobs <= 0 or max(room.free_slots, room.seconds) <= 0:
            return []
        surveyed = self._survey(tx, claim, room, eager=False)
        for _ in range(_READ_ON):
            lanes = self.lanes.next_up()
            room = _fitted(room, lanes)
            wants = self._wants(tx, claim, lanes, room)
            limit = self._quarantine.crash_limit(room.holds_nothing)
            candidates = self.lanes.probe(tx, wants, limit)
            costs = {
                lane: _cost(lane, room, room.usual_cost)
                for lane in {each[5] for each in candidates}
            }
            budgets = self._lock_budgets(tx, claim, costs)
            if chosen := self._choose(candidates, costs, budgets, room):
                self.lanes.advance(lanes, chosen)
                if runs := _take(tx, claim, chosen, budgets):
                    self._quarantine.occupied = chosen[0][4] >= SUSPECT_AFTER
                    return runs
            elif candidates:
                break
            elif self.lanes.has_unprobed:
                continue
            elif surveyed or not (surveyed := self._survey(tx, claim, room, eager=True)):
                break
        else:
            self.made_progress = True
        return []

    def awaits(self, tx: Transaction, claim: Claim, patient: bool, key: str, state: str) -> bool:
        """Whether a drain should stay for a lane that has jobs in this state. If `patient`, it
        stays for those that wait only for other workers' jobs to end.
        """
        handler = self.lanes.handler_for(key)
        if handler is None or state == "running":
            return handler is not None and not self._filtered
        if not (handler.controls.limits or self._filtered):
            return True
        # They may all be held, or not be this worker's. The last survey is too old to tell.
        for lanes in self.lanes.all_of(tx, key, handler):
            budgets = Budgets(tx, claim, lanes, self._slots)
            soon = [lane for lane in lanes if budgets.seconds_held(lane) < 3 * START_LAG]
            if not patient:
                soon = [
                    lane for lane in soon if budgets.seconds_held(lane) or budgets.left(lane) > 0
                ]
            if self.lanes.probe(tx, dict.fromkeys(soon, 1), ANY_CRASHES):
                return True
        return False

    def _survey(self, tx: Transaction, claim: Claim, room: Room, *, eager: bool) -> bool:
        surveyed = self.lanes.survey(tx, eager=eager)
        if room.keys_first and self.work_out_keys(tx, claim):
            self.lanes.survey(tx, eager=True)
        return surveyed

    def work_out_keys(self, tx: Transaction, claim: Claim) -> bool:
        if keyed := bool(assign_keys(tx, self._core, claim, self.lanes.unkeyed)):
            self.made_progress = True
            self.lanes.expire()
        return keyed

    def _wants(
        self, tx: Transaction, claim: Claim, lanes: list[Lane], room: Room
    ) -> dict[Lane, int]:
        """How far to read into each lane: an even share, or more if it has been winning."""
        limited = [lane for lane in lanes if lane.handler.controls.limits]
        budgets = Budgets(tx, claim, limited, self._slots)
        for lane in limited:
            lane.held_until = perf_counter() + min(budgets.seconds_held(lane), _LONGEST_HOLD)
        allowed = {lane: left for lane in lanes if (left := budgets.left(lane)) > 0}
        costs = {lane: _cost(lane, room, math.inf) for lane in allowed}
        # The lanes take turns, so the slower ones use up the room of the quicker.
        usual = fmean([cost for cost in costs.values() if cost < math.inf] or [0])
        wants = {}
        for lane, left in allowed.items():
            even = _jobs_in(room, max(costs[lane], usual)) / len(allowed)
            share = max(math.ceil(even), lane.last_taken * 5 // 4 + 1)
            wants[lane] = int(min(max(min(share, _jobs_in(room, costs[lane])), TURN), left + 1))
        return wants

    def _lock_budgets(
        self, tx: Transaction, claim: Claim, lanes: Collection[Lane]
    ) -> Budgets | None:
        if not (limited := [lane for lane in lanes if lane.handler.controls.limits]):
            return None
        tx.lock("limits")  # until our claim commits, and so counts for the next worker
        return Budgets(tx, claim, limited, self._slots)

    def _choose(
        self,
        candidates: list[Candidate],
        costs: Mapping[Lane, float],
        budgets: Budgets | None,
        room: Room,
    ) -> list[Candidate]:
        seconds, size, chosen = room.seconds, room.size, list[Candidate]()
        for candidate in candidates:
            _, _, _, job_size, crashes, lane = candidate
            if budgets and budgets.left(lane) < 1:
                continue
            suspect = crashes >= SUSPECT_AFTER
            if suspect and (chosen or not self._quarantine.admits(room.holds_nothing)):
                break
            if len(chosen) >= room.free_slots:
                seconds, size = seconds - costs[lane], size - job_size
                if seconds < 0 or size < 0:
                    break
            if budgets:
                budgets.spend(lane)
            chosen.append(candidate)
            if suspect or len(chosen) == room.jobs:
                break
        return chosen


def _fitted(room: Room, lanes: Collection[Lane]) -> Room:
    spread = _BATCH_PER_LANE * len({lane.key for lane in lanes})
    return structs.replace(room, jobs=min(room.jobs, max(_USUAL_BATCH, spread, room.free_slots)))


def _jobs_in(room: Room, cost: float) -> int:
    return min(room.free_slots + int(max(room.seconds, 0) / cost), room.jobs)


def _cost(lane: Lane, room: Room, unmeasured: float) -> float:
    rate = lane.handler.controls.rate
    return (
        math.inf if rate and rate.limit < _FAST_RATE else room.costs.get(lane.handler, unmeasured)
    )


def _take(
    tx: Transaction, claim: Claim, chosen: Sequence[Candidate], budgets: Budgets | None
) -> list[Run]:
    owner = {"worker_id": claim.worker_id, "token": claim.token, "now": claim.database_time}
    won = {row[0]: row for row in tx.take(_TAKE, sorted([each[2] for each in chosen]), **owner)}
    if budgets:
        budgets.store(tx, [each[5] for each in chosen if each[2] in won])
    runs = [Run(each[5].handler, claim, *won[each[2]]) for each in chosen if each[2] in won]
    for kind in {type(each[5].handler) for each in chosen}:
        kind.load(tx, [run for run in runs if type(run.handler) is kind])
    return runs
