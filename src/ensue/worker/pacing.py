"""How much to claim: thousands of quick jobs at once, slow ones only as slots come free."""

from collections.abc import Sequence

from ensue.jobs.claim import Room
from ensue.jobs.handler import Handler
from ensue.jobs.run import Run
from ensue.worker.slots import Slots

_SECONDS_PER_SLOT = 0.025
"""The work that may wait for each slot: enough to outlast the next claim."""
_LARGEST_CLAIM_BYTES = 8 * 2**20
_SAMPLE = 64


class Pacing:
    def __init__(self, concurrency: int, batch_size: int) -> None:
        self._concurrency, self._batch_size = concurrency, batch_size
        self._costs: dict[Handler, float] = {}

    def learn(self, finished: Sequence[Run]) -> None:
        times: dict[Handler, list[float]] = {}
        for run in finished:
            if run.started:
                times.setdefault(run.handler, []).append(run.finished - run.started)
        for handler, taken in times.items():
            mean = max(sum(taken) / len(taken), 1e-6)
            self._costs[handler] = (mean + self._costs.get(handler, mean)) / 2

    def forget(self, stalled: Sequence[Run]) -> None:
        """These waited too long for a slot, or caused the wait, so their figures were wrong."""
        for run in stalled:
            self._costs.pop(run.handler, None)

    def room(self, slots: Slots, held: int, most: int | None) -> Room:
        waiting = list(slots.backlog.copy())
        sample = waiting[:: len(waiting) // _SAMPLE | 1]
        expected = sum(self._costs.get(run.handler, 1.0) for run in sample)
        expected *= len(waiting) / max(len(sample), 1)
        # One claim may wait while the next is made, which bounds memory at two.
        two_waiting = bool(waiting) and waiting[0].claim is not waiting[-1].claim
        return Room(
            free_slots=slots.free,
            seconds=0 if two_waiting else self._concurrency * _SECONDS_PER_SLOT - expected,
            jobs=self._batch_size if most is None else min(self._batch_size, most),
            size=_LARGEST_CLAIM_BYTES,
            costs=self._costs,
            holds_nothing=not held,
        )
