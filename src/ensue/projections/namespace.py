"""`app.projections`: how far each has got, waiting for one, and rebuilding it."""

import asyncio
import builtins
from collections.abc import Callable, Iterator
from datetime import datetime
from time import perf_counter, sleep

from msgspec import Struct

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.events import router
from ensue.jobs import repairs
from ensue.jobs.core import Core
from ensue.projections.projection import HEAD, Projection, Projector
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import Duration, instant, seconds

Which = type[Projection] | Projection | str

_ALL = f"""SELECT p.name, p.position, ({HEAD}) - p.position
        + (SELECT COUNT(*) FROM ensue_events WHERE position IS NULL),
    j.state, j.error, j.id, p.updated_at
    FROM ensue_projections AS p LEFT JOIN ensue_jobs AS j ON j.id = p.job_id ORDER BY p.name"""
_LAST_UNROUTED = "SELECT MAX(id) FROM ensue_events {position_index} WHERE position IS NULL"
_REACHED = f"""SELECT ({HEAD}), (SELECT MIN(id) FROM ensue_events {{position_index}}
    WHERE position IS NULL)"""


class ProjectionRecord(Struct, frozen=True):
    name: str
    status: str
    """current, behind, failing (it will be retried) or stopped (it needs `resume`)."""
    position: int
    lag: int
    """How many events it has yet to read."""
    error: str | None
    job_id: int | None
    updated_at: datetime


class Projections:
    """Wherever one is asked for, its class, its instance or its stored name will do."""

    def __init__(self, core: Core) -> None:
        self._core, self._database = core, core.database

    def list(self) -> builtins.list[ProjectionRecord]:
        return [
            ProjectionRecord(name, _status(lag, state, error), at, int(lag), error, job, instant(t))
            for name, at, lag, state, error, job, t in self._database.read(lambda tx: tx.rows(_ALL))
        ]

    def get(self, projection: Which) -> ProjectionRecord:
        name = projection.strip() if isinstance(projection, str) else self._own(projection).name
        for record in self.list():
            if record.name == name:
                return record
        raise NotFound(f"There is no projection {name!r}. See: ensue projections")

    def wait(self, projection: Which, timeout: Duration | None = None) -> None:
        """Until it has read every event committed before this call. Raises TimeoutError."""
        for pause in self._pauses(projection, timeout):
            sleep(pause)

    async def await_(self, projection: Which, timeout: Duration | None = None) -> None:
        pauses = self._pauses(projection, timeout)
        while (pause := await asyncio.to_thread(next, pauses, None)) is not None:
            await asyncio.sleep(pause)

    def resume(self, projection: Which) -> ProjectionRecord:
        """Has a stopped or failing one try again now, at the event where it failed."""
        found = self.get(projection)
        if found.job_id:
            ids = [found.job_id]
            self._database.run(lambda tx: repairs.retry(tx, self._core, ids, "on request"))
        return self.get(projection)

    def rebuild(
        self,
        projection: Which,
        *,
        progress: Callable[[int, int], object] | None = None,
        partial: bool = False,
    ) -> None:
        """Resets it and reads every event again, here and now. If this is cut short, workers go
        on from there. `progress` gets the position reached and the last one.
        """
        projector, database = self._own(projection), self._database
        head = router.route_all(self._core)
        kept = database.read(_count_routed(head))
        if kept < head and not partial:
            raise InvalidState(
                f"Retention has deleted {head - kept:,} events, so {projector.name} may come out "
                "incomplete. If that is acceptable, pass partial=True."
            )
        with database.transaction() as tx:
            projector.rewind(tx)
        self.resume(projection)
        reached = 0
        while reached < head:
            with database.transaction() as tx:
                reached = projector.advance(tx)
            if progress:
                progress(min(reached, head), head)

    def remove(self, name: str) -> None:
        """Forgets the checkpoint of one that is no longer in the code. Its rows are yours."""
        found = self.get(name)

        def work(tx: Transaction) -> None:
            repairs.cancel(tx, self._core, [found.job_id or 0], "with its projection")
            tx.execute("DELETE FROM ensue_projections WHERE name = :name", name=found.name)

        if isinstance(self._core.handlers.get(found.name), Projector):
            raise InvalidState(f"{found.name} is still in this app, and would read it all again.")
        self._database.run(work)

    alist, aget, aresume = twin(list), twin(get), twin(resume)
    arebuild, aremove = twin(rebuild), twin(remove)

    def _own(self, given: Which) -> Projector:
        for handler in self._core.handlers.values():
            if isinstance(handler, Projector) and (
                given in (handler.name, type(handler.projection)) or given is handler.projection
            ):
                return handler
        name = getattr(given, "__name__", given)
        raise ConfigurationError(f"{name!r} is not a projection of this app. Add @app.projection.")

    def _pauses(self, projection: Which, timeout: Duration | None) -> Iterator[float]:
        if self._database.ambient:
            raise InvalidState("A projection cannot see this open transaction. Wait after it.")
        began, pause, goal = perf_counter(), 0.001, None
        limit = float("inf") if timeout is None else seconds(timeout, "timeout")
        last_unrouted = self._database.read(lambda tx: tx.value(_LAST_UNROUTED)) or 0
        while True:
            head, first_unrouted = self._database.read(lambda tx: tx.rows(_REACHED))[0]
            if goal is None and (first_unrouted is None or first_unrouted > last_unrouted):
                goal = head
            found = self.get(projection)
            if goal is not None and found.position >= goal:
                return
            if found.status == "stopped":
                raise InvalidState(f"{found.name} has stopped: {found.error} Fix and resume it.")
            if (left := limit - (perf_counter() - began)) <= 0:
                raise TimeoutError(f"{found.name} is {found.lag:,} behind. Is a worker running?")
            yield min(pause, left)
            pause = min(pause * 2, 0.05)


def _count_routed(head: int) -> Callable[[Transaction], int]:
    sql = "SELECT COUNT(*) FROM ensue_events WHERE position <= :head"
    return lambda tx: int(tx.value(sql, head=head))


def _status(lag: int, job_state: str | None, error: str | None) -> str:
    if error and lag:
        return "stopped" if job_state == "dead" else "failing"
    return "behind" if lag else "current"
