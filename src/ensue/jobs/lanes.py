"""Finding the jobs to claim next, without locks and without reading past any others.

Ready jobs lie in the claim index by lane (a name in a queue) and tenant (its limits' keys), then by
precedence and id. A survey hops from one to the next, and a probe reads the first few jobs of each
that this worker can run. So unknown, future, blocked, held and finished jobs cost a claim nothing.
"""

import math
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

from msgspec import Struct

from ensue.jobs.controls import SEPARATOR
from ensue.jobs.core import Core
from ensue.jobs.enqueue import KEYED, LANE_SEPARATOR, split_lane
from ensue.jobs.handler import Handler
from ensue.storage.transaction import Row, Transaction

TURN = 8
"""Equal priorities go oldest first, but no lane gets more than this many ahead of another."""

_HEAD = (-(2**31), 0)
_FIRST_HOPS, _MOST_HOPS = 16, 1000
_TENANTS_PER_SURVEY, _TENANTS_PER_CLAIM = 2000, 200
_CHEAP_SURVEY = 0.01
_READY_BEFORE = "state = 'ready' AND lane < :end"
_PROBE = """SELECT precedence, id, size, crashes FROM ensue_jobs {claim_index}
    WHERE state = 'ready' AND lane = :lane AND tenant = :tenant AND {from_floor}
    AND crashes < :crashes %s ORDER BY precedence, id LIMIT :most"""


class Scope(Struct, frozen=True):
    """Which jobs a worker takes. None is all of them."""

    queues: frozenset[str] | None = None
    names: frozenset[str] | None = None
    groups: frozenset[str] | None = None
    exclude_groups: frozenset[str] | None = None
    job_id: int | None = None

    def takes(self, name: str, handler: Handler) -> bool:
        return self.names is None or not self.names.isdisjoint((name, handler.name))

    def condition(self) -> tuple[str, dict[str, object]]:
        """SQL for the part that the claim index cannot serve."""
        sql, params = " AND FALSE" * (self.groups == frozenset()), dict[str, object]()
        for test, groups in (("IN", self.groups), ("NOT IN", self.exclude_groups)):
            if groups:
                named = {f"group_{len(params) + i}": g for i, g in enumerate(sorted(groups))}
                sql += f" AND COALESCE(group_name, '') {test} (:{', :'.join(named)})"
                params |= named
        if self.job_id is not None:
            return f"{sql} AND id = :job_id", {**params, "job_id": self.job_id}
        return sql, params


@dataclass(eq=False, slots=True)
class Lane:
    key: str
    tenant: str
    handler: Handler
    floor: tuple[int, int] = _HEAD
    """Where the last claim stopped. Deleted index entries pile up before it."""
    from_head: bool = False
    """Whether the next probe looks before the floor too, for late commits and higher priorities."""
    lead: int = 0
    """How many jobs of its current turn it has had."""
    last_taken: int = 0
    held_until: float = 0
    """By its rate, on `perf_counter`."""

    @property
    def lacks_keys(self) -> bool:
        controls = self.handler.controls
        return bool(controls) and not (self.tenant and controls.covered_by(self.tenant))

    @property
    def slot_key(self) -> str:
        return self.tenant.partition(SEPARATOR)[0]

    @property
    def rate_key(self) -> str:
        return self.tenant.partition(SEPARATOR)[2].removesuffix(SEPARATOR)


Candidate = tuple[int, int, int, int, int, Lane]
"""Precedence, turn, id, size, crashes and lane: they sort in the order to run."""


class Lanes:
    def __init__(self, core: Core, scope: Scope) -> None:
        self._core, self._scope = core, scope
        condition, self._params = scope.condition()
        self._probe = _PROBE % condition
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._probes_left = self._taken_this_round = 0
        self._tenant_cursors: dict[str, str] = {}
        self._fresh_until = self._survey_cost = 0.0
        self._paused: Collection[str] = ()
        self.unkeyed: list[Lane] = []
        """Their jobs lack keys that their handlers need."""

    def handler_for(self, key: str) -> Handler | None:
        """Who would run a lane's jobs here."""
        name, queue = split_lane(key)
        handler, scope = self._core.handlers.get(name), self._scope
        if handler is None or (scope.queues is not None and queue not in scope.queues):
            return None
        if queue in self._paused and scope.job_id is None:
            return None
        return handler if scope.takes(name, handler) else None

    def all_of(self, tx: Transaction, key: str, handler: Handler) -> Iterator[list[Lane]]:
        """A lane's tenants as they are now, a few at a time, whatever the last survey saw."""
        tenants = _tenants_after(tx, key, "", _TENANTS_PER_CLAIM)
        while tenants:
            yield [Lane(key, tenant, handler) for tenant in tenants]
            tenants = (
                _tenants_after(tx, key, tenants[-1], _TENANTS_PER_CLAIM) if tenants[-1] else []
            )

    def pass_over(self, queues: Collection[str]) -> None:
        self._paused, self._lanes, self.unkeyed = queues, {}, []

    def expire(self) -> None:
        self._fresh_until = 0

    def survey(self, tx: Transaction, *, eager: bool) -> bool:
        """Looks for lanes, and for jobs behind their floors. A costly survey is repeated only so
        often that it takes a tenth of the time.
        """
        began = perf_counter()
        cheap = eager and self._survey_cost < _CHEAP_SURVEY
        if began < self._fresh_until and self._lanes and not cheap:
            return False
        found: dict[tuple[str, str], Lane] = {}
        self.unkeyed = []
        for key in self._known_keys(tx):
            if (handler := self.handler_for(key)) is None:
                continue
            for tenant in self._tenants(tx, key):
                lane = self._lanes.get((key, tenant)) or Lane(key, tenant, handler)
                lane.from_head = True
                if lane.lacks_keys:
                    self.unkeyed.append(lane)
                else:
                    found[key, tenant] = lane
        self._survey_cost = perf_counter() - began
        self._fresh_until = began + 10 * self._survey_cost
        if self._survey_cost > _CHEAP_SURVEY:
            # As behind an old snapshot. From its floor, an empty lane shows a new job at once.
            found |= {place: lane for place, lane in self._lanes.items() if self._stays(lane)}
        # Those already known keep their order, which is whose turn it is.
        self._lanes = {place: found[place] for place in self._lanes if place in found} | found
        self._probes_left = math.ceil(len(found) / _TENANTS_PER_CLAIM)
        return True

    def _stays(self, lane: Lane) -> bool:
        return not lane.tenant and self.handler_for(lane.key) is lane.handler

    def _known_keys(self, tx: Transaction) -> Iterator[str]:
        """Every lane with a ready job whose name is known here, and perhaps some others."""
        if not (starts := sorted(name + LANE_SEPARATOR for name in self._core.handlers)):
            return
        # "!" is the character after the separator.
        after, end, hops = starts[0], starts[-1].removesuffix(LANE_SEPARATOR) + "!", _FIRST_HOPS
        while True:
            page = tx.dialect.distinct(tx, "lane", _READY_BEFORE, after, hops, end=end)
            yield from page
            if len(page) < hops:
                return
            # If the page ended among unknown names, the next begins at a known one.
            following = starts[bisect_left(starts, split_lane(page[-1])[0] + LANE_SEPARATOR)]
            after, hops = max(page[-1], following), min(2 * hops, _MOST_HOPS)

    def _tenants(self, tx: Transaction, key: str) -> list[str]:
        """Reads one page of them. Those known from other pages stay, so as to keep their turns."""
        after = self._tenant_cursors.pop(key, "")
        page = _tenants_after(tx, key, after, _TENANTS_PER_SURVEY)
        if more := len(page) == _TENANTS_PER_SURVEY:
            self._tenant_cursors[key] = page[-1]
        elif not after:
            return page
        known = (tenant for lane, tenant in self._lanes if lane == key)
        return page + [
            tenant for tenant in known if tenant <= after or (more and tenant > page[-1])
        ]

    def next_up(self) -> list[Lane]:
        """Those worth a probe. If there are many tenants, they take turns at being considered."""
        now = perf_counter()
        lanes = [lane for lane in self._lanes.values() if lane.held_until <= now]
        tenants = [lane for lane in lanes if lane.tenant]
        self._probes_left -= 1
        if len(tenants) <= _TENANTS_PER_CLAIM:
            self._probes_left = 0
            return lanes
        for lane in tenants[:_TENANTS_PER_CLAIM]:
            self._lanes[lane.key, lane.tenant] = self._lanes.pop((lane.key, lane.tenant))
        return [lane for lane in lanes if not lane.tenant] + tenants[:_TENANTS_PER_CLAIM]

    @property
    def has_unprobed(self) -> bool:
        """Whether some tenants have not been considered since the last survey."""
        return self._probes_left > 0

    @property
    def next_release(self) -> float | None:
        """When a rate next lets a lane go on."""
        now = perf_counter()
        return min((e.held_until for e in self._lanes.values() if e.held_until > now), default=None)

    def probe(self, tx: Transaction, wants: dict[Lane, int], crashes: int) -> list[Candidate]:
        """The next jobs, in order: up to `wants` of each lane, with fewer than `crashes`."""
        if not wants:
            return []
        each = [
            (lane.key, lane.tenant, *(_HEAD if lane.from_head else lane.floor), most)
            for lane, most in wants.items()
        ]
        names = ("lane", "tenant", "precedence", "id", "most")
        found = tx.dialect.probe(tx, self._probe, names, each, {"crashes": crashes, **self._params})
        candidates: list[Candidate] = []
        for lane, rows in zip(wants, found, strict=True):
            if not rows and lane.tenant and not lane.from_head:  # drained; a survey may revive it
                self._lanes.pop((lane.key, lane.tenant), None)
            lane.from_head &= bool(rows)
            candidates += [
                (precedence, place // TURN, job_id, size, crashed, lane)
                for place, (precedence, job_id, size, crashed) in enumerate(rows, lane.lead)
            ]
        if len(wants) == 1:
            return candidates
        # A lane that was cut short may hold more jobs that outrank what the others offer.
        cut = _least_urgent_allowed(found, wants.values())
        return sorted(each for each in candidates if each[0] <= cut)

    def advance(self, lanes: Collection[Lane], taken: Sequence[Candidate]) -> None:
        """Moves past these candidates, whether they were won or another worker had them."""
        for lane in lanes:
            lane.last_taken = 0
        for precedence, _, job_id, _, _, lane in taken:
            lane.last_taken += 1
            lane.floor, lane.from_head = (precedence, job_id + 1), False
        finished_turns = taken[-1][1] * TURN
        self._taken_this_round += len(taken)
        # A lane that empties comes back with no lead, and could keep a round from ever ending.
        if finished_turns or self._taken_this_round >= TURN * len(lanes):
            finished_turns, self._taken_this_round = finished_turns or TURN, 0
        for lane in lanes:
            lane.lead = min(max(lane.lead + lane.last_taken - finished_turns, 0), TURN)


def keys_in(tx: Transaction, state: str) -> list[str]:
    """Every lane that has a job in this state."""
    keys: list[str] = []
    while not len(keys) % _MOST_HOPS:
        after = keys[-1] if keys else ""
        page = tx.dialect.distinct(tx, "lane", f"state = '{state}'", after, _MOST_HOPS)
        if not page:
            break
        keys += page
    return keys


def _tenants_after(tx: Transaction, key: str, after: str, most: int) -> list[str]:
    if not key.endswith(KEYED):
        return [""]
    return tx.dialect.distinct(
        tx, "tenant", "state = 'ready' AND lane = :lane", after, most, lane=key
    )


def _least_urgent_allowed(found: Sequence[Sequence[Row]], limits: Collection[int]) -> int:
    ends = [rows[-1][0] for rows, most in zip(found, limits, strict=True) if len(rows) == most]
    return min(ends, default=2**31)
