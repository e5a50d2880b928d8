"""Running a job alone, to learn whether it is what keeps crashing workers."""

import math
from time import perf_counter

SUSPECT_AFTER = 2
"""A job becomes a suspect once it has been in this many crashes."""

ANY_CRASHES = 2**31 - 1

_FIRST_SPELL = 5.0


class Quarantine:
    """Claims stop until a suspect can be alone. Lest one long job hold everything up, that
    alternates with passing suspects over, in ever longer spells.
    """

    def __init__(self) -> None:
        self.occupied = False
        self._waiting_since: float | None = None

    def admits(self, worker_is_empty: bool) -> bool:
        self._waiting_since = None if worker_is_empty else self._waiting_since or perf_counter()
        return worker_is_empty

    def crash_limit(self, worker_is_empty: bool) -> int:
        """Jobs with this many crashes are passed over for now."""
        if self._waiting_since is not None and not worker_is_empty:
            spells = (perf_counter() - self._waiting_since) / _FIRST_SPELL
            if int(math.log2(1 + spells)) % 2:
                return SUSPECT_AFTER
        return ANY_CRASHES
