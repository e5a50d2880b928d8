"""`app.projections`: how far each has got, waiting for one, and rebuilding it."""

import asyncio
import builtins
from collections.abc import Callable, Iterator
from time import sleep

from ensue.errors import ConfigurationError, InvalidState, NotFound
from ensue.events import router
from ensue.jobs import repairs
from ensue.jobs.backoff import backoff
from ensue.jobs.core import Core
from ensue.projections import records
from ensue.projections.projection import HEAD, Projection, Projector
from ensue.projections.records import ProjectionRecord
from ensue.storage.transaction import Transaction
from ensue.storage.twins import twin
from ensue.times import Duration

Which = type[Projection] | Projection | str

_DELETED = f"SELECT ({HEAD}) - (SELECT COUNT(position) FROM ensue_events)"
_JOB = "SELECT job_id FROM ensue_projections WHERE name = :name {for_update}"
_LAST_UNROUTED = "SELECT MAX(id) FROM ensue_events {position_index} WHERE position IS NULL"
_REACHED = f"""SELECT ({HEAD}), (SELECT MIN(id) FROM ensue_events {{position_index}}
    WHERE position IS NULL)"""


class Projections:
    """Wherever one is asked for, its class, its instance or its stored name will do."""

    def __init__(self, core: Core) -> None:
        self._core, self._database = core, core.database

    def list(self) -> builtins.list[ProjectionRecord]:
        return self._database.read(records.read)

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
        if database.ambient:
            raise InvalidState("A rebuild commits as it goes. Call it outside this transaction.")
        head = router.route_all(self._core)
        with database.transaction() as tx:
            tx.lock("cleaned")  # so that retention deletes nothing until it can see the rewind
            if not partial and (deleted := int(tx.value(_DELETED))):
                raise InvalidState(
                    f"Retention has deleted {deleted:,} of the events, so {projector.name} may "
                    "come out incomplete. If that is acceptable, pass partial=True (--partial)."
                )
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
            # The checkpoint before the job, as a worker locks them.
            job_ids = tx.column(_JOB, name=found.name)
            tx.execute("DELETE FROM ensue_projections WHERE name = :name", name=found.name)
            repairs.cancel(tx, self._core, job_ids, "with its projection")

        if isinstance(self._core.handlers.get(found.name), Projector):
            raise InvalidState(f"{found.name} is still in this app, and would read it all again.")
        self._database.run(work)

    alist, aget, aresume = twin(list), twin(get), twin(resume)
    arebuild, aremove = twin(rebuild), twin(remove)

    def _own(self, given: Which) -> Projector:
        given = given.strip() if isinstance(given, str) else given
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
        goal = None
        last_unrouted = self._database.read(lambda tx: tx.value(_LAST_UNROUTED)) or 0
        for pause in backoff(timeout, longest=0.05):
            yield pause
            head, first_unrouted = self._database.read(lambda tx: tx.rows(_REACHED))[0]
            if goal is None and (first_unrouted is None or first_unrouted > last_unrouted):
                goal = head
            found = self.get(projection)
            if goal is not None and found.position >= goal:
                return
            if found.status == "stopped":
                raise InvalidState(f"{found.name} has stopped until it is resumed: {found.error}")
        raise TimeoutError(f"{found.name} is {found.lag:,} behind. Is a worker running?")
