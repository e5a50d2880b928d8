"""What a worker holds: each job from its claim until its outcome has been stored."""

from collections import Counter
from time import perf_counter

from msgspec import structs

from ensue.jobs.claim import Room
from ensue.jobs.run import Run, Setback, Verdict
from ensue.worker.pacing import Pacing
from ensue.worker.settings import Settings
from ensue.worker.slots import Slots

_LONGEST_WAIT_FOR_SLOT = 1.0
_GIVEN_BACK = Setback(Verdict.RELEASED)


class Holdings:
    def __init__(self, settings: Settings, slots: Slots) -> None:
        self.ids: Counter[int] = Counter()
        """A job is here twice if the worker lost its lease and then claimed it again."""
        self.outcomes: list[Run] = []
        """They stay until a transaction that stores them is known to have committed."""
        self.attempts = 0
        self.claimed = self._late = 0
        self._most, self._slots = settings.max_jobs, slots
        self._pacing = Pacing(settings.concurrency, settings.batch_size)

    def __bool__(self) -> bool:
        return bool(self.ids or self.outcomes or self._slots.finished)

    @property
    def has_had_enough(self) -> bool:
        return self.claimed == self._most

    def take(self, runs: list[Run]) -> None:
        if runs:
            self.claimed += len(runs)
            self.ids.update([run.id for run in runs])
            self._slots.submit(runs)

    def collect(self, *, stopping: bool) -> None:
        """Gathers what has finished, and what has waited too long to start."""
        slots = self._slots
        finished = [slots.finished.popleft() for _ in range(len(slots.finished))]
        slots.unstored = 0
        late = len([run for run in finished if run.late])  # their timeouts were counted
        self._late += late
        self.attempts += len(finished) - late
        self._pacing.learn(finished)
        patience = -1 if stopping else _LONGEST_WAIT_FOR_SLOT
        if stalled := slots.take_back(perf_counter() - patience):
            self._pacing.forget([*stalled, *slots.running.copy()])
            self.claimed -= len(stalled)
            for run in stalled:
                run.setback = _GIVEN_BACK
        self.outcomes += finished + stalled

    def delay_hung_retries(self, delay: float) -> None:
        hung = {run.id for run in self._slots.left_behind.copy()}
        for run in self.outcomes:
            if run.id in hung and run.setback and run.setback.verdict is Verdict.FAILED:
                run.setback = structs.replace(run.setback, delay=delay)

    def room(self) -> Room:
        """How much to claim in the transaction that stores the outcomes."""
        still_held = self.ids.total() - len(self.outcomes) + self._late
        return self._pacing.room(self._slots, still_held, self._most and self._most - self.claimed)

    def forget_outcomes(self) -> None:
        ids = self.ids
        for run in self.outcomes:
            if not run.late and (count := ids.pop(run.id)) > 1:
                ids[run.id] = count - 1
        self.outcomes, self._late = [], 0
