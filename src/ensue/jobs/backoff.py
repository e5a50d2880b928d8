"""The pace at which a caller polls for what it is waiting on."""

from collections.abc import Iterator
from time import perf_counter

from ensue.times import Duration, seconds


def backoff(timeout: Duration | None, longest: float) -> Iterator[float]:
    """The pause before each look: none, then longer and longer. It ends when the time is up."""
    limit = float("inf") if timeout is None else seconds(timeout, "timeout")
    deadline, pause = perf_counter() + limit, 0.001
    yield 0
    while (left := deadline - perf_counter()) > 0:
        yield min(pause, left)
        pause = min(pause * 2, longest)
