"""Making Python's cycle collector wait for longer while a worker holds a large batch.

A batch keeps tens of thousands of objects alive for a moment. At the default threshold they reach
the oldest generation, and set off scans of the whole heap that took a quarter of a worker's time.
Only very quick jobs come in large batches, so little garbage can pile up meanwhile.
"""

import gc

_LARGE_BATCH, _THRESHOLD = 200, 100_000


class Collector:
    def __init__(self) -> None:
        self._usual = 0

    def adapt(self, jobs_held: int) -> None:
        now, *older = gc.get_threshold()
        if jobs_held >= _LARGE_BATCH:
            if 0 < now < _THRESHOLD:  # or it is off, or has been seen to
                self._usual = now
                gc.set_threshold(_THRESHOLD, *older)
        elif self._usual:
            gc.set_threshold(self._usual if now == _THRESHOLD else now, *older)
            self._usual = 0

    def close(self) -> None:
        self.adapt(0)
