"""How much to claim: thousands of quick jobs at once, slow ones only as slots come free."""

import math
from collections.abc import Sequence

from ensue.jobs.claim import Room
from ensue.jobs.handler import Handler
from ensue.jobs.run import Run
from ensue.worker.slots import LARGEST_BATCH_BYTES, Slots

_SECONDS_PER_SLOT = 0.025
"""The work that may wait for each slot: enough to outlast the next claim."""
_SAMPLE, _ENOUGH_TO_GUESS = 64, 5


class Pacing:
    def __init__(self, concurrency: int, batch_size: int) -> None:
        self._concurrency, self._batch_size = concurrency, batch_size
        self._costs: dict[Handler, float] = {}

    def learn(self, finished: Sequence[Run]) -> None:
        """A heavy outcome counts as slow, so that few of its kind are claimed at once."""
        per_byte = self._concurrency * _SECONDS_PER_SLOT / LARGEST_BATCH_BYTES
        times: dict[Handler, list[float]] = {}
        step = len(finished) // max(_SAMPLE, 8 * len(self._costs)) | 1
        for run in finished[::step] if self._knows(finished) else finished:
            if run.started:
                cost = run.finished - run.started + run.weight * per_byte
                times.setdefault(run.handler, []).append(cost)
        for handler, taken in times.items():
            mean = max(sum(taken) / len(taken), 1e-6)
            self._costs[handler] = (mean + self._costs.get(handler, mean)) / 2

    def _knows(self, runs: Sequence[Run]) -> bool:
        return self._costs.keys() >= {run.handler for run in runs}

    def forget(self, stalled: Sequence[Run]) -> None:
        """These waited too long for a slot, or caused the wait, so their figures were wrong."""
        for run in stalled:
            self._costs.pop(run.handler, None)

    def room(self, slots: Slots, held: int, most: int | None) -> Room:
        waiting = list(slots.backlog.copy())
        sample = waiting[:: len(waiting) // _SAMPLE | 1]
        # An app with hundreds of quick tasks would otherwise need a claim for each.
        known = self._costs.values()
        usual = 10 * sum(known) / len(known) if len(known) >= _ENOUGH_TO_GUESS else math.inf
        expected = sum(self._costs.get(run.handler, min(usual, 1)) for run in sample)
        expected *= len(waiting) / max(len(sample), 1)
        # One claim may wait while the next is made, which bounds memory at two.
        two_waiting = bool(waiting) and waiting[0].claim is not waiting[-1].claim
        return Room(
            free_slots=slots.free,
            seconds=0 if two_waiting else self._concurrency * _SECONDS_PER_SLOT - expected,
            jobs=self._batch_size if most is None else min(self._batch_size, most),
            size=2 * LARGEST_BATCH_BYTES,
            costs=self._costs,
            holds_nothing=not held,
            usual_cost=usual,
        )
