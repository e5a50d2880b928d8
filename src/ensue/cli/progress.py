"""The progress bar of a burst or a rebuild."""

import sys
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ensue.jobs.core import Core
    from ensue.worker.settings import Settings

_WIDTH = 20


class ProgressBar:
    """Not Rich's, whose display breaks when other processes write to the terminal too. The cursor
    rests at the start of this short line, so their log lines simply replace it.
    """

    def __init__(self, total: int = 0) -> None:
        self._total, self._line = total, ""

    def show(self, done: int, total: int = 0) -> None:
        total = max(self._total, total, done)  # jobs may make more jobs
        filled = "#" * (_WIDTH * done // max(total, 1))
        self._line = f"\x1b[K[{filled:.<{_WIDTH}}] {done:,}/{total:,}"
        print(self._line, end="\r", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._line:
            print(self._line, file=sys.stderr)


def for_burst(core: "Core", settings: "Settings") -> ProgressBar:
    return ProgressBar(min(_due(core, settings), settings.max_jobs or sys.maxsize))


def _due(core: "Core", settings: "Settings") -> int:
    from ensue.jobs.namespace import Jobs

    scope = settings.scope
    count = partial(
        Jobs(core).count,
        state=("ready", "scheduled", "blocked"),
        until=datetime.now(UTC),
        queue=scope.queues,
        name=scope.names or list(core.handlers) or None,
    )
    excluded = scope.exclude_groups or frozenset()
    if scope.groups:
        return count(group=wanted) if (wanted := scope.groups - excluded) else 0
    return count() - (count(group=excluded) if excluded else 0)
