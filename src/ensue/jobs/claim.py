"""Taking ready jobs for one worker."""

import math
from collections.abc import Collection, Mapping, Sequence
from time import perf_counter

from msgspec import Struct

from ensue.jobs.core import Core
from ensue.jobs.handler import Handler
from ensue.jobs.lanes import TURN, Candidate, Lane, Lanes
from ensue.jobs.run import Claim, Run
from ensue.storage.statements import Select, Update
from ensue.storage.transaction import Transaction

SUSPECT_AFTER = 2
"""A job that was in this many crashes runs alone, to learn whether it is the cause."""

_READ_ON = 16
_FIRST_WAIT_TO_BE_ALONE = 5.0

_LOCK = Select(
    "ensue_jobs",
    "id, {raw_payload}, attempts, context, event_id",
    lock="{skip_locked}",
    where="(state = 'ready') IS TRUE",
)
_TAKE = Update(
    "ensue_jobs",
    "state = 'running', worker_id = :worker_id, claim = :token, started_at = :now",
)


class Room(Struct, frozen=True):
    """How much more a worker should take on."""

    free_slots: int
    seconds: float
    """Expected handler time that may wait for a slot."""
    jobs: int
    size: int
    costs: Mapping[Handler, float]
    """Measured seconds a job. An unmeasured handler is taken to be slow."""
    holds_nothing: bool


class Claimer:
    def __init__(self, core: Core, queues: Collection[str] | None) -> None:
        self.lanes = Lanes(core, queues)
        self.alone = False
        """Whether the last claim was of a suspect, which nothing may join."""
        self._suspect_seen_at: float | None = None

    def claim(self, tx: Transaction, claim: Claim, room: Room) -> list[Run]:
        if room.holds_nothing:
            self.alone = False
        if self.alone or room.jobs <= 0 or (room.free_slots <= 0 and room.seconds <= 0):
            return []
        surveyed = self.lanes.survey(tx, force=False)
        for _ in range(_READ_ON):
            candidates = self.lanes.probe(tx, self._wants(room), self._crashes_allowed(room))
            if chosen := self._choose(candidates, room):
                self.lanes.advance(chosen)
                if runs := _take(tx, claim, chosen):
                    self.alone = chosen[0][4] >= SUSPECT_AFTER
                    return runs
            elif candidates or surveyed:
                break
            else:
                surveyed = self.lanes.survey(tx, force=True)
        return []

    def _wants(self, room: Room) -> dict[Lane, int]:
        """How far to read into each lane: an even share, or more if it has been winning."""
        lanes = self.lanes.active
        wants = {}
        for lane in lanes:
            cost = room.costs.get(lane.handler, math.inf)
            most = min(room.free_slots + int(max(room.seconds, 0) / cost), room.jobs)
            share = max(math.ceil(most / len(lanes)), lane.last_taken * 5 // 4 + 1)
            wants[lane] = max(min(share, most), TURN)
        return wants

    def _choose(self, candidates: list[Candidate], room: Room) -> list[Candidate]:
        seconds, size, costs = room.seconds, room.size, room.costs
        for index, (_, _, _, job_size, crashes, lane) in enumerate(candidates[: room.jobs]):
            if crashes >= SUSPECT_AFTER:
                return candidates[: index or self._suspect_may_run(room)]
            if index >= room.free_slots:
                seconds -= costs.get(lane.handler, math.inf)
                size -= job_size
                if seconds < 0 or size < 0:
                    return candidates[:index]
        return candidates[: room.jobs]

    def _suspect_may_run(self, room: Room) -> bool:
        if room.holds_nothing:
            self._suspect_seen_at = None
        elif self._suspect_seen_at is None:
            self._suspect_seen_at = perf_counter()
        return room.holds_nothing

    def _crashes_allowed(self, room: Room) -> int:
        """Claims stop until a suspect can be alone. Lest one long job hold everything up, that
        alternates with passing suspects over, in ever longer spells.
        """
        if self._suspect_seen_at is not None and not room.holds_nothing:
            spells = (perf_counter() - self._suspect_seen_at) / _FIRST_WAIT_TO_BE_ALONE
            if int(math.log2(1 + spells)) % 2:
                return SUSPECT_AFTER
        return 2**31 - 1


def _take(tx: Transaction, claim: Claim, chosen: Sequence[Candidate]) -> list[Run]:
    won = {row[0]: row for row in tx.select(_LOCK, [each[2] for each in chosen])}
    tx.change(
        _TAKE, list(won), worker_id=claim.worker_id, token=claim.token, now=claim.database_time
    )
    runs = [Run(each[5].handler, claim, *won[each[2]]) for each in chosen if each[2] in won]
    by_kind: dict[type[Handler], list[Run]] = {}
    for run in runs:
        by_kind.setdefault(type(run.handler), []).append(run)
    for kind, alike in by_kind.items():
        kind.load(tx, alike)
    return runs
