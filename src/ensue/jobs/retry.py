"""When a job runs again, and how a handler can say otherwise."""

import random
from dataclasses import dataclass

from ensue.errors import ConfigurationError
from ensue.times import Duration, seconds


@dataclass(frozen=True)
class Retry:
    """Up to `times` more attempts. The wait starts at `delay` and doubles up to `max_delay`."""

    times: int = 3
    delay: Duration = 10
    max_delay: Duration | None = None
    """By default 300 s, or `delay` if that is longer."""
    jitter: float = 0.1
    """Each wait is cut by a random share up to this, so that a burst of failures spreads out."""

    def __post_init__(self) -> None:
        if type(self.times) is not int or self.times < 0:
            raise ConfigurationError(f"Retry's times is a whole number from 0, not {self.times!r}.")
        if not isinstance(self.jitter, int | float) or not 0 <= self.jitter <= 1:
            raise ConfigurationError(f"Retry's jitter is from 0 to 1, not {self.jitter!r}.")
        self.wait_after(1)

    def wait_after(self, failures: int) -> float | None:
        """Seconds until the next attempt, or None if there is to be none."""
        first = seconds(self.delay, "Retry's delay")
        cap = max(first, 300) if self.max_delay is None else self.max_delay
        wait = min(first * 2.0 ** min(failures - 1, 64), seconds(cap, "Retry's max_delay"))
        return wait * (1 - self.jitter * random.random()) if failures <= self.times else None


class Permanent(Exception):
    """Raise this in a handler to make its job a dead letter at once."""


class Snooze(Exception):
    """Raise this in a handler to run its job again after `delay`, using no attempt."""

    def __init__(self, delay: Duration, reason: str = "") -> None:
        super().__init__(delay, reason)
        self.seconds = seconds(delay, "Snooze's delay")
        self.reason = reason
